"""The text form of a recording, which docs/text-form.md describes.

`writer` turns a flow into a turn, and `reader` turns it back. A turn has what a person reads
(`items`) and, under `wire`, all else that the flow had, with references in place of every text.
"""

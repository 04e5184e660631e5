"""Answering clients from a recording, and injected faults.

`player.py` takes a request through these steps, and the recorded requests through the first three:

1. Parse it: `recording/parsed_request.py`.
2. Normalise it: `normalised_request.py`.
3. Digest it: `request_digest.py`.
4. Match it: `matching.py`.
5. Make the reply: `reply_script.py`.
"""

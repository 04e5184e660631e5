"""Answering clients from a recording, and failing requests on purpose."""

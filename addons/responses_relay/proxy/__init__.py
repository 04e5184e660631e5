"""The mitmproxy side. `hooks.py` has the traffic hooks."""

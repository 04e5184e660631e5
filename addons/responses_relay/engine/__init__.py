"""Drives the core's exchanges against the state. Asynchronous, but free of mitmproxy."""

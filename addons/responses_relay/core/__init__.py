"""The rules. Nothing here knows mitmproxy, does I/O or reads a clock of its own."""

"""Every use of mitmproxy's private API. Nothing here decides anything."""

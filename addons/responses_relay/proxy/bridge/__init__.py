"""Carrying HTTP requests over upstream WebSockets (`relay_bridge`)."""

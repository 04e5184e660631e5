"""The Responses API as it is on the wire: JSON text, SSE, codings, items, events and callers."""

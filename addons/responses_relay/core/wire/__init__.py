"""What is on the wire: JSON text, SSE, content codings, requests and their items."""

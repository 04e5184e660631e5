"""Upstreams that speak another API than the client does."""

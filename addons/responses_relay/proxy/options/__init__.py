"""The relay's options and routes."""

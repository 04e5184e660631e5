"""A mitmproxy addon for OpenAI Responses API traffic. docs/surface.md lists what is public."""

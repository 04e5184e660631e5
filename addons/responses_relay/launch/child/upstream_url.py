"""Checking the URL that a user gives for an upstream."""

from urllib.parse import SplitResult, urlsplit

from mitmproxy.net import server_spec

from responses_relay.config import parsers


def parse_upstream(url: str) -> SplitResult:
    """The parts of an upstream's URL as a user gave it. Raises `ValueError` with what it takes."""
    parts = urlsplit(parsers.http_url(url) or "")
    try:
        server_spec.parse(parts.netloc, "http")
    except ValueError:
        raise ValueError("takes a URL with a valid host name") from None
    return parts

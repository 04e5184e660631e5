"""Reading an upstream's URL as a user has given it."""

from urllib.parse import SplitResult, urlsplit

from mitmproxy.net import server_spec

from responses_relay.proxy.options import values


def parse_upstream(url: str) -> SplitResult:
    """Raises `ValueError` with what it takes."""
    parts = urlsplit(values.http_url(url) or "")
    try:
        server_spec.parse(parts.netloc, "http")
    except ValueError:
        raise ValueError("takes a URL with a valid host name") from None
    return parts

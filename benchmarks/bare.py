"""The baseline addon: mitmdump with streaming on, and nothing else."""

from mitmproxy import http


def responseheaders(flow: http.HTTPFlow) -> None:
    assert flow.response
    flow.response.stream = True

import pytest
from mitmproxy import http

from tests.harness.hooks import hooks, request


@pytest.mark.parametrize("host", ["petals.example", "127.0.0.1:5000", "[::1]", "[::1]:5000"])
async def test_the_host_header_is_as_in_the_url(host):
    asked = request("POST", "http://upstream.example/v1/chat/completions", '{"prompt": "Hi"}')
    with hooks(relay_petals=f"http://{host}/api/v1/generate") as relay:
        _, sent, _ = await relay.send(asked, http.Response.make(200))
    assert sent.headers["host"] == host

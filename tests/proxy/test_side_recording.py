"""A request that is not to a model is recorded whole, or else a warning names it."""

import pytest
from mitmproxy import io

from tests.harness import clients
from tests.harness.server import Reply, Server
from tests.harness.upstream import JSON, SSE

EVENT = b'data: {"text": "%s"}\n\n' % (b"A" * 5000)


class Answering(Server):
    def __init__(self, headers):
        super().__init__()
        self._headers = headers

    def respond(self, request):
        return Reply(200, self._headers, [EVENT])


@pytest.mark.parametrize(
    ("headers", "options", "reason"),
    [
        (SSE, {}, None),
        (JSON, {"relay_max_request": "2k"}, "it is over relay_max_request"),
        (SSE, {"relay_max_request": "2k"}, "it is over relay_max_request"),
        (JSON, {"stream_large_bodies": "2k"}, "mitmproxy streamed a body and kept no copy"),
    ],
)
def test_a_reply_is_recorded_whole_or_named(start, tmp_path, headers, options, reason):
    file = tmp_path / "a.flows"
    with Answering(headers) as server:
        relay = start(target=server.url, relay_record=file, **options)
        assert clients.http(relay.url).get("/v1/models").content == EVENT
        relay.stop()
    recorded = io.read_flows_from_paths([file]) if file.exists() else []
    assert [flow.response.content for flow in recorded] == ([] if reason else [EVENT])
    assert (f"is not recorded, since {reason}" in relay.log) == bool(reason)

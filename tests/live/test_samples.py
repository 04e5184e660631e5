"""Each file in flows/, played through the hooks and through real mitmdump."""

import re

import httpx2
import pytest
from mitmproxy import io

from tests.harness import clients
from tests.harness.hooks import hooks, pieces
from tests.harness.processes import ROOT, run_mitmdump
from tests.harness.server import Reply

FIRST, DELTA = "whole (first turn) completed", "delta completed"
UNSTORED = "whole (parent not stored) completed"
SAMPLES = {
    "agent-loop": [FIRST, DELTA, DELTA, DELTA],
    "cache-break": [FIRST, *[UNSTORED] * 14],
    "codex-job": [FIRST, *[UNSTORED] * 7],
    "cut-stream": ["whole (first turn) interrupted"],
    "llama-server": [FIRST, UNSTORED, "whole completed"],
    "never-stream": [FIRST, UNSTORED],
    "refused-delta": [FIRST, DELTA, "whole (delta refused) completed", DELTA],
    "terminal-failure": ["whole (first turn) failed", "retry stopped failed"],
}


def account(flow):
    facts = flow.metadata["relay"]
    cause = f" ({facts['cause']})" if facts["cause"] else ""
    return f"{facts['decision']}{cause} {facts['outcome']}"


def resend(client, flow):
    return client.post(flow.request.path, content=flow.request.content)


def replayed(client, flow):
    """The reply's status and body, and whether its connection broke."""
    body = b""
    with client.stream("POST", flow.request.path, content=flow.request.content) as reply:
        try:
            for chunk in reply.iter_bytes():
                body += chunk
        except httpx2.TransportError:
            return reply.status_code, body, True
    return reply.status_code, body, False


@pytest.fixture(params=sorted((ROOT / "flows").glob("*.flows")), ids=lambda file: file.stem)
def file(request):
    return request.param


@pytest.fixture
def recorded(file):
    flows = io.read_flows_from_paths([file])
    assert list(map(account, flows)) == SAMPLES[file.stem]
    return flows


@pytest.fixture
def policy(recorded):
    return recorded[0].metadata["relay"]["store"]


@pytest.mark.parametrize("chunk", [1, 7, 1400])
async def test_the_hooks_see_the_same_at_any_chunk_size(recorded, policy, chunk):
    same = ("outcome", "why", "error_code", "input_tokens", "output_tokens")
    with hooks(relay_store=policy) as relay:
        for original in recorded:
            flow, sent, shown = await relay.send(original.request, original.response, chunk)
            facts, expected = flow.metadata["relay"], original.metadata["relay"]
            assert shown == original.response.content
            assert (sent is None) == (expected["decision"] == "retry stopped")
            assert [facts[key] for key in same] == [expected[key] for key in same]


def test_a_live_relay_decides_as_it_did(start, upstream, file, recorded, policy, tmp_path):
    relay = start(relay_store=policy, relay_record=tmp_path / "again.flows")
    for flow in recorded:
        parts = [part for piece in pieces(flow.response.content, 333) for part in (piece, 0.001)]
        headers = {"content-type": flow.response.headers["content-type"]}
        upstream.respond = lambda request, headers=headers, parts=parts: Reply(200, headers, parts)
        assert resend(clients.http(relay.url), flow).content == flow.response.content
    relay.stop()
    again = io.read_flows_from_paths([tmp_path / "again.flows"])
    assert list(map(account, again)) == SAMPLES[file.stem]


def test_a_sample_replays_and_dry_runs(start, upstream, confdir, file, recorded):
    client = clients.http(start(relay_replay=file).url)
    for flow in recorded:
        expected = (flow.response.status_code, flow.response.content, flow.error is not None)
        assert replayed(client, flow) == expected
    assert upstream.calls == []
    status, output = run_mitmdump(confdir, "-r", file)
    outcomes = re.findall(r"relay: .* → [^,]*, (\w+)", output)
    assert (status, outcomes) == (0, [line.split()[-1] for line in SAMPLES[file.stem]])

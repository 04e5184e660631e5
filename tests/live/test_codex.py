"""The real Codex CLI, against the stand-in upstream."""

import pytest
from mitmproxy import io

from tests.harness.processes import codex
from tests.harness.upstream import called, failing, said, seen, thought, tool_loop

pytestmark = pytest.mark.codex


def sent_by_codex(recording):
    """The input of each request, as the client sent it."""
    return [flow.request.json()["input"] for flow in io.read_flows_from_paths([recording])]


@pytest.mark.parametrize(
    ("options", "deltas", "store"),
    [({}, 0, False), ({"relay_store": "always"}, 7, True), ({"relay_bridge": True}, 7, False)],
)
def test_an_eight_request_job(start, upstream, tmp_path, options, deltas, store):
    upstream.model = tool_loop(7)
    relay = start(relay_record=tmp_path / "job.flows", **options)
    status, output = codex(relay.url, tmp_path / "codex")
    assert (status, "Finished after 7 steps." in output) == (0, True), output
    assert (len(upstream.calls), upstream.deltas) == (8, deltas)
    assert {call.body["store"] for call in upstream.calls} == {store}
    lines = relay.lines(8)
    relay.stop()
    histories = sent_by_codex(tmp_path / "job.flows")
    assert [seen(call.context) for call in upstream.calls] == [seen(items) for items in histories]
    assert all(line.endswith("completed") for line in lines)
    assert deltas or "relay_store=always" in lines[1]


FINISHED = {
    "nothing": list,
    "items": lambda: [thought(), said("So far, so good.")],
    "a tool call": lambda: [thought(), called("exec_command", cmd="echo hello")],
}


@pytest.mark.parametrize("finished", FINISHED)
@pytest.mark.parametrize("transport", ["http", "socket", "bridge"])
def test_a_terminal_failure_costs_one_upstream_call(start, upstream, tmp_path, transport, finished):
    fail = failing(message="No model can take this job.", keep_items=True)
    upstream.model = lambda context: FINISHED[finished]()
    upstream.tamper = lambda c, events: (
        events if c.body.get("generate") is False else fail(c, events)
    )
    relay = start(relay_bridge=transport == "bridge")
    status, output = codex(relay.url, tmp_path / "codex", sockets=transport == "socket")
    attempts = [call for call in upstream.calls if call.body.get("generate") is not False]
    assert (status, len(attempts)) == (1, 1), output
    assert bool(attempts[0].socket) == (transport != "http")
    assert "No model can take this job." in output.splitlines()[-1]


@pytest.mark.parametrize("transport", ["direct", "http", "socket", "bridge"])
def test_a_job_outlives_a_gateways_passing_trouble(start, upstream, tmp_path, transport):
    fail = failing("upstream_error", "The model is overloaded, try again later.")
    turns = []

    def fail_twice(call, events):
        if call.body.get("generate") is False:
            return events
        turns.append(call)
        return fail(call, events) if len(turns) <= 2 else events

    upstream.model = lambda context: [said("The job is done.")]
    upstream.tamper = fail_twice
    server = upstream if transport == "direct" else start(relay_bridge=transport == "bridge")
    status, output = codex(server.url, tmp_path / "codex", sockets=transport == "socket")
    assert (status, len(turns), "The job is done." in output) == (0, 3, True), output


def test_codex_keeps_its_own_deltas_on_a_socket_under_never(start, upstream, tmp_path):
    upstream.model = tool_loop(3)
    relay = start(relay_store="never")
    status, output = codex(relay.url, tmp_path / "codex", sockets=True)
    assert (status, "Finished after 3 steps." in output) == (0, True), output
    assert (len(upstream.upgrades), upstream.deltas, len(relay.lines(5))) == (1, 4, 5)


def test_a_job_recorded_on_a_socket_replays_offline(start, upstream, tmp_path):
    upstream.model = lambda context: [thought(), said("The recorded answer.")]
    recorder = start(relay_record=tmp_path / "job.flows")
    codex(recorder.url, tmp_path / "codex", sockets=True)
    recorder.lines(2)
    recorder.stop()
    upstream.__exit__()
    status, output = codex(
        start(relay_replay=tmp_path / "job.flows").url, tmp_path / "codex", sockets=True
    )
    assert (status, "The recorded answer." in output) == (0, True), output

"""Real clients meet an injected or a recorded fault as they meet the real one, with no relay."""

import json
import re
import subprocess

import pytest
from mitmproxy import io

from tests.harness import clients, processes
from tests.harness.server import RESET, Reply
from tests.harness.upstream import JSON, Upstream, error, failing, json_reply, said, tool_loop

FAULTS = ["429", "500", "400", "cut", "stall=60", "failed=server_error"]
PATIENCE = 1.5


class FaultyUpstream(Upstream):
    """It has the fault that a request names, as in "real 429"."""

    def __init__(self):
        super().__init__()
        self.tamper = self._fail

    def fault_of(self, call):
        text = str(call.body.get("input"))
        return text.removeprefix("real ") if text.startswith("real ") else None

    def _fail(self, call, events):
        fault = self.fault_of(call)
        if fault is None:
            return events
        kind, _, value = fault.partition("=")
        if kind.isdecimal():
            return [error(int(kind), {"429": "rate_limit_exceeded"}.get(kind, "server_error"))]
        if kind == "failed":
            return failing(value)(call, events)
        if kind == "stall midway":
            return [events[0], 60.0, RESET]
        if kind == "stall" and call.socket:
            return [float(value), error(504, "server_error")]
        if kind == "stall":
            return late(float(value), json_reply(504, {"error": {"message": "Too slow."}}))
        if call.socket or call.body.get("stream"):
            return [events[0], 0.05, RESET]
        return Reply(200, JSON | {"content-length": "99"}, [b'{"id":', 0.05, RESET])

    async def _http1(self, reader, writer):
        """The stand-in sends a head at once, so a late reply is held back on its way out."""
        write = writer.write

        def write_in_time(data):
            delay = re.search(rb"x-late: ([\d.]+)", data)
            if delay:
                writer.write = held.append
                self.loop.call_later(float(delay[1]), release, data)
            else:
                write(data)

        def release(head):
            write(head + b"".join(held))
            held.clear()
            writer.write = write_in_time

        held = []
        writer.write = write_in_time
        await super()._http1(reader, writer)


def late(seconds, reply):
    reply.headers |= {"x-late": str(seconds)}
    return reply


@pytest.fixture
def upstream(stack):
    server = stack.enter_context(FaultyUpstream())
    server.model = lambda context: [said("Yes.")]
    return server


def over_http(url, text):
    response = clients.sdk(url).responses.create(model="m", input=text, timeout=patience(text))
    return response.status, response.error and response.error.code


def as_stream(url, text):
    client = clients.sdk(url)
    with client.responses.create(model="m", input=text, stream=True, timeout=patience(text)) as got:
        return ending(list(got)[-1])


def on_socket(url, text):
    with clients.sdk(url).responses.connect() as connection:
        connection.response.create(model="m", input=text)
        while True:
            event = json.loads(connection._connection.recv(patience(text)))
            if event["type"] == "error":
                return event["status"]
            if event["type"] in ("response.completed", "response.failed"):
                return event["type"], (event["response"].get("error") or {}).get("code")


def patience(text):
    return PATIENCE if "stall" in text else 30


def ending(event):
    return event.type, event.response.error and event.response.error.code


def met(ask, url, text):
    try:
        return ask(url, text)
    except Exception as raised:
        return type(raised).__name__


WAYS = [over_http, as_stream, on_socket]


def every_other(faults):
    """Each fault is followed by a retry."""
    return [f"{2 * index + 1}:{fault}" for index, fault in enumerate(faults)]


@pytest.mark.slow
def test_the_python_sdk_meets_each_fault_live_and_in_replay(start, upstream, tmp_path):
    cases = [(ask, fault) for ask in WAYS for fault in FAULTS]
    directly = [met(ask, upstream.url, f"real {fault}") for ask, fault in cases]
    assert len(set(directly)) >= 12
    file = tmp_path / "job.flows"
    faults = every_other(fault for _, fault in cases)
    for option, sent in (("relay_record", len(cases)), ("relay_replay", 0)):
        upstream.calls.clear()
        relay = start(relay_inject=faults, **{option: file})
        for (ask, fault), expected in zip(cases, directly, strict=True):
            assert met(ask, relay.url, f"ask {fault}") == expected, (option, ask, fault)
            assert "completed" in ask(relay.url, f"ask {fault}")[0]
        assert sum("injected fault" in line for line in relay.lines(2 * len(cases))) == len(cases)
        relay.stop()
        assert len(upstream.calls) == sent
        outcomes = [flow.metadata["relay"]["outcome"] for flow in io.read_flows_from_paths([file])]
        assert outcomes == ["completed"] * len(cases)


@pytest.mark.parametrize("name", ["job.flows", "job.yaml"])
@pytest.mark.slow
def test_a_recorded_cut_is_cut_again_and_a_stall_stalls_again(start, upstream, tmp_path, name):
    cases = [(ask, f"real {fault}") for ask in WAYS for fault in ("cut", "stall=60")]
    cases += [(as_stream, "real stall midway"), (on_socket, "real stall midway")]
    results = []
    for option in ("relay_record", "relay_replay"):
        relay = start(**{option: tmp_path / name})
        results.append([met(ask, relay.url, text) for ask, text in cases])
        relay.lines(len(cases))
        relay.stop()
    assert results[0] == results[1]
    assert all(isinstance(result, str) for result in results[0]), "each one raised"
    assert len(upstream.calls) == len(cases)


def test_a_client_that_outwaits_a_stall_gets_a_gateways_timeout(start):
    relay = start(relay_inject="1:stall=0.1")
    reply = clients.Conversation(clients.http(relay.url)).post("Hello")
    assert reply.status_code == 504
    assert "injected this fault (1:stall=0.1)" in reply.text


def test_chat_completions_fail_in_their_own_form(start):
    relay = start(relay_inject="1:failed=overloaded,2:cut")
    chat = clients.sdk(relay.url).chat.completions
    with pytest.raises(Exception, match="injected this fault") as raised:
        list(chat.create(model="m", messages=[], stream=True))
    assert raised.value.code == "overloaded"
    stream = chat.create(model="m", messages=[], stream=True)
    assert next(stream).choices[0].delta.content
    with pytest.raises(Exception, match=r"incomplete|Connection"):
        next(stream)


def test_a_stalled_lane_holds_up_no_other_and_keeps_its_own_order(start, upstream):
    relay = start(relay_inject="1:stall=1")
    with clients.socket(relay.url) as socket:
        for lane in ("a", "a", "b"):
            message = {"type": "response.create", "model": "m", "input": "?", "stream_id": lane}
            socket.send(json.dumps(message))
        lasts = [clients.until_final(socket)[-1] for _ in range(3)]
    ends = [(event["stream_id"], event["type"]) for event in lasts]
    assert [kind for lane, kind in ends if lane == "a"] == ["error", "response.completed"]
    assert ends[0] == ("b", "response.completed")


@pytest.mark.node
def test_the_node_sdk_meets_each_fault(start, upstream):
    def ask(url, texts):
        modules = str(processes.ROOT / ".tools" / "node_modules")
        variables = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": clients.KEY}
        command = [processes.tool("node"), processes.ROOT / "tests/clients/faults.cjs", *texts]
        environment = processes.environment(NODE_PATH=modules, DO_NOT_TRACK="1", **variables)
        return subprocess.check_output(command, env=environment, text=True, timeout=90).splitlines()

    directly = ask(upstream.url, [f"real {fault}" for fault in FAULTS])
    assert len(set(directly)) == len(FAULTS)
    injected = ask(start(relay_inject=every_other(FAULTS)).url, ["Hello"] * 2 * len(FAULTS))
    assert injected[::2] == directly
    assert set(injected[1::2]) == {"response.completed undefined"}


@pytest.mark.codex
@pytest.mark.parametrize("sockets", [False, True])
@pytest.mark.parametrize(
    "fault",
    [
        "429",
        "500",
        "400",
        "cut",
        "stall=2",
        "failed=server_error",
        "failed=context_length_exceeded",
    ],
)
def test_codex_meets_each_fault(start, upstream, tmp_path, fault, sockets):
    def job(url, home):
        upstream.calls.clear()
        status, output = processes.codex(url, tmp_path / home, sockets=sockets)
        return status, "Finished after 1 steps." in output, len(re.findall("Reconnecting", output))

    def turns():
        return sum(call.body.get("generate") is not False for call in upstream.calls if call.body)

    upstream.model = tool_loop(1)
    upstream.fault_of = lambda call: fault if turns() == 2 else None
    directly = job(upstream.url, "direct")
    asked = turns()
    upstream.fault_of = lambda call: None
    assert job(start(relay_inject=f"2:{fault}").url, "live") == directly
    assert turns() == asked - 1

    file = tmp_path / "job.flows"
    recording = start(relay_record=file)
    assert job(recording.url, "recorded") == (0, True, 0)
    recording.stop()
    assert job(start(relay_replay=file, relay_inject=f"2:{fault}").url, "replayed") == directly
    assert upstream.calls == []

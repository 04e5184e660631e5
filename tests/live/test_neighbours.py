"""Other addons, a hot reload and faults in the relay's labels change nothing for a client."""

import os
import shutil
import threading

import pytest
from mitmproxy import io

from tests.harness import clients, processes
from tests.harness.chat import ChatServer
from tests.harness.clients import Conversation, SocketConversation
from tests.harness.upstream import error, said

REDACTOR = """
def responseheaders(flow):
    held = []
    def redact(chunk):
        held.append(chunk)
        return [] if chunk else [b"".join(held).replace(b"there", b"XXXXX")]
    flow.response.stream = redact
"""


def script(folder, code):
    (folder / "other.py").write_text(code)
    return folder / "other.py"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"relay_store": "never"},
        {"relay_bridge": True},
        {"relay_chat": True},
        {"relay_max_request": "400"},
    ],
)
def test_another_addons_stream_filter_sees_every_reply(start, upstream, stack, tmp_path, options):
    upstream.model = lambda context: [said("Hello there.")]
    target = stack.enter_context(ChatServer()) if "relay_chat" in options else upstream
    scripts = [script(tmp_path, REDACTOR), processes.SCRIPT]
    client = clients.http(start(target=target.url, scripts=scripts, **options).url)
    for stream in (False, True):
        reply = client.post("/v1/responses", json={"model": "m", "input": "a", "stream": stream})
        assert clients.response_in(reply)["output"][-1]["content"][0]["text"] == "Hello XXXXX."


def test_another_addons_stream_filter_sees_an_error_and_a_resend(start, upstream, tmp_path):
    relay = start(scripts=[processes.SCRIPT, script(tmp_path, REDACTOR)])
    talk = Conversation(clients.http(relay.url))
    talk.say("a")
    upstream.refuse, upstream.model = "400", lambda context: [said("Hello there.")]
    assert "Hello XXXXX." in talk.post("b").text
    upstream.tamper = lambda call, events: [error(429, message="Not there.")]
    assert talk.post("c").json()["error"]["message"] == "Not XXXXX."


@pytest.mark.parametrize("way", ["stream", "JSON", "bridged", "socket"])
def test_a_turn_in_flight_survives_a_hot_reload(start, upstream, stack, tmp_path, way):
    loaded = shutil.copy(processes.SCRIPT, tmp_path / "relay.py")
    options = {"relay_store": "local", "relay_bridge": way == "bridged"}
    relay = start(scripts=[loaded], relay_record=tmp_path / "a.flows", **options)
    if way == "socket":
        talk = SocketConversation(stack.enter_context(clients.socket(relay.url)))
    else:
        talk = Conversation(clients.http(relay.url), stream=way != "JSON")
    reloaded = threading.Event()
    upstream.tamper = lambda call, events: [events[0], reloaded, *events[1:]]

    def reload():
        processes.wait_for(lambda: upstream.calls)
        os.utime(loaded, (2**31, 2**31))
        processes.wait_for(lambda: relay.log.count("Loading script") == 2)
        clients.http(relay.url).get("/_relay/health")
        reloaded.set()

    threading.Thread(target=reload).start()
    response = talk.say("a")
    assert response["store"] is True
    assert clients.http(relay.url).get(f"/v1/responses/{response['id']}").status_code == 200
    talk.say("b")
    relay.stop()
    flows = io.read_flows_from_paths([tmp_path / "a.flows"])
    outcomes = [flow.metadata["relay"]["outcome"] for flow in flows if flow.metadata]
    assert outcomes == ["completed"] * 2
    assert "already holds a recording" not in relay.log


@pytest.mark.parametrize(
    "target",
    [
        "usage.lineage.Lineage.find",
        "usage.lineage.Lineage.remember",
        "usage.tally.Tally.add_items",
        "delta.earlier_requests.EarlierRequests.explain",
        "delta.earlier_requests.EarlierRequests.add",
    ],
)
def test_a_fault_in_what_only_labels_changes_no_traffic(start, upstream, stack, tmp_path, target):
    code = f"from unittest import mock\nmock.patch('responses_relay.{target}', None).start()\n"
    scripts = [processes.SCRIPT, script(tmp_path, code)]
    options = {"relay_store": "local", "relay_bridge": True, "relay_cache_key": True}
    relay = start(scripts=scripts, faults=1, **options)
    socket = stack.enter_context(clients.socket(relay.url))
    for talk in (Conversation(clients.http(relay.url), stream=True), SocketConversation(socket)):
        assert [talk.say(text)["store"] for text in "ab"] == [True, True]
    assert [line.split()[0] for line in relay.lines(4)] == ["whole", "delta,"] * 2


@pytest.mark.parametrize("options", [{"relay_store": "never"}, {"relay_max_request": "20"}])
def test_another_addons_stream_filter_sees_the_request(start, upstream, tmp_path, options):
    code = REDACTOR.replace("response", "request")
    relay = start(scripts=[script(tmp_path, code), processes.SCRIPT], **options)
    clients.http(relay.url).post("/v1/responses", json={"input": "Is anyone there?"})
    assert upstream.calls[0].body["input"] == "Is anyone XXXXX?"


OWN_HANDLER = """
import logging, sys
logging.getLogger("responses_relay").addHandler(logging.StreamHandler(sys.stdout))
"""
OLD_LOG_HOOK = """
def add_log(entry):
    print(entry.msg)
"""
LATE_FILTER = """
import asyncio
def responseheaders(flow):
    def wrap():
        inner = flow.response.stream
        flow.response.stream = lambda chunk: [c.replace(b"water", b"WATER") for c in inner(chunk)]
        print("wrapped")
    asyncio.get_running_loop().call_later(0.1, wrap)
"""


@pytest.mark.parametrize("code", [OWN_HANDLER, OLD_LOG_HOOK], ids=["handler", "add_log"])
def test_another_addon_gets_each_line_though_the_terminal_is_quiet(start, tmp_path, code):
    relay = start("-q", scripts=[processes.SCRIPT, script(tmp_path, code)])
    Conversation(clients.http(relay.url)).say("a")
    assert "first turn" in relay.lines(1)[0]


def test_a_filter_that_is_set_during_a_stream_sees_its_later_text(start, upstream, tmp_path):
    relay = start(scripts=[processes.SCRIPT, script(tmp_path, LATE_FILTER)])
    wrapped = threading.Event()
    delta = {"type": "response.output_text.delta", "delta": "water"}
    upstream.tamper = lambda call, events: [*events[:2], wrapped, delta, 0.05, *events[2:]]

    def release():
        processes.wait_for(lambda: "wrapped" in relay.log)
        wrapped.set()

    threading.Thread(target=release).start()
    assert "WATER" in Conversation(clients.http(relay.url), stream=True).post("a").text

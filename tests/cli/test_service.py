"""A relay that keeps running: its log, how it stops, and how its recording is rotated."""

import datetime
import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import h2.connection
import h2.events
import httpx2
import pytest

from responses_relay.recording import files
from tests.cli import PROGRAM
from tests.harness import clients, processes
from tests.harness.clients import Conversation, SocketConversation
from tests.harness.processes import wait_for
from tests.harness.upstream import said

# The harness would switch Python's buffers off, which no user does.
BUFFERED = ["env", "-u", "PYTHONUNBUFFERED", f"PYTHONPATH={processes.ROOT / 'addons'}"]
WEB = ["web", "--no-web-open-browser", "--web-port", "0"]


@pytest.fixture
def recording(tmp_path):
    return tmp_path / "a.flows"


@pytest.fixture
def serve(start, recording):
    def serve(*words, program=PROGRAM, **options):
        options.setdefault("relay_record", recording)
        return start(program=[*BUFFERED, *program, *words], scripts=(), **options)

    return serve


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def hold_replies(upstream):
    """Each reply waits after its first event, until the gate is set."""
    gate = threading.Event()
    upstream.tamper = lambda call, events: [events[0], gate, *events[1:]]
    return gate


def begin_to_stop(relay):
    relay.process.terminate()
    wait_for(lambda: not processes.listens(relay.port))


def hang_up(relay, expected):
    before = relay.log.count(expected)
    relay.process.send_signal(signal.SIGHUP)
    relay.until(lambda: relay.log.count(expected) > before)


def outcomes(recording):
    return [flow.metadata["relay"]["outcome"] for flow in files.read(recording)]


def questions(recording):
    return [flow.request.json()["input"][-1]["content"] for flow in files.read(recording)]


@pytest.mark.parametrize("words", [[], WEB], ids=["plain", "web"])
def test_each_line_is_logged_at_once_with_its_date_also_after_sighup(serve, words):
    relay = serve(*words, relay_record=[])
    relay.until(lambda: "listening at" in relay.log)
    hang_up(relay, "no recording")
    Conversation(clients.http(relay.url)).say("a")
    relay.lines(1)
    for line in relay.log.splitlines():
        datetime.datetime.strptime(line[:25], "[%Y-%m-%d %H:%M:%S.%f]")
    assert "beyond loopback" not in relay.log


@pytest.mark.parametrize(
    ("words", "streamed", "bridged"),
    [([], False, False), ([], True, False), ([], True, True), (WEB, True, False)],
    ids=["json", "streamed", "bridged", "web"],
)
def test_a_turn_in_flight_finishes_and_is_recorded_and_kept(
    serve, start, upstream, recording, pool, words, streamed, bridged
):
    relay = serve(*words, relay_store="local", relay_bridge=bridged)
    gate = hold_replies(upstream)
    turn = pool.submit(Conversation(clients.http(relay.url), stream=streamed).say, "a")
    wait_for(lambda: upstream.calls)
    begin_to_stop(relay)
    gate.set()
    response = turn.result()
    assert relay.process.wait(20) == 0
    assert bool(upstream.calls[0].socket) == bridged
    assert outcomes(recording) == ["completed"]
    kept = clients.http(start(relay_store="local").url).get(f"/v1/responses/{response['id']}")
    assert kept.json()["output"] == response["output"]


def test_a_request_that_is_still_uploading_is_served(serve, recording):
    relay = serve()
    body = json.dumps({"model": "m", "input": "a"}).encode()
    head = f"POST /responses HTTP/1.1\r\nhost: a\r\ncontent-length: {len(body)}\r\n"
    with socket.create_connection(("127.0.0.1", relay.port), 20) as connection:
        connection.sendall(f"{head}expect: 100-continue\r\n\r\n".encode() + body[:5])
        assert connection.recv(1000).startswith(b"HTTP/1.1 100")
        begin_to_stop(relay)
        connection.sendall(body[5:])
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 200")
    assert relay.process.wait(20) == 0
    assert outcomes(recording) == ["completed"]


@pytest.mark.slow
def test_a_slow_reader_gets_all_of_its_reply(serve, upstream):
    relay = serve()
    text = "x" * 10_000_000  # More than the system's own buffers take.
    upstream.model = lambda context: [said(text)]
    with clients.http(relay.url).stream("POST", "/v1/responses", json={"input": "a"}) as reply:
        relay.lines(1)
        begin_to_stop(relay)
        reply.read()
    assert len(reply.json()["output"][0]["content"][0]["text"]) == len(text)
    assert relay.process.wait(20) == 0


def test_an_http2_client_with_a_full_window_gets_all_of_its_reply(serve, upstream, confdir, stack):
    relay = serve()
    text = "x" * 100_000
    upstream.model = lambda context: [said(text)]
    trust = ssl.create_default_context(cafile=confdir / "mitmproxy-ca-cert.pem")
    trust.set_alpn_protocols(["h2"])
    plain = socket.create_connection(("127.0.0.1", relay.port), 20)
    connection = stack.enter_context(trust.wrap_socket(plain, server_hostname="127.0.0.1"))
    protocol = h2.connection.H2Connection()
    protocol.initiate_connection()
    head = {":method": "POST", ":scheme": "https", ":authority": "a", ":path": "/responses"}
    protocol.send_headers(1, [*head.items(), ("content-length", "2")])
    protocol.send_data(1, b"{}", end_stream=True)
    connection.sendall(protocol.data_to_send())
    events = []
    while protocol.inbound_flow_control_window:
        events += protocol.receive_data(connection.recv(65536))
    begin_to_stop(relay)
    for stream in (None, 1):
        protocol.increment_flow_control_window(len(text), stream)
    connection.sendall(protocol.data_to_send())
    events += protocol.receive_data(connection.makefile("rb").read())
    body = b"".join(event.data for event in events if isinstance(event, h2.events.DataReceived))
    assert json.loads(body)["output"][0]["content"][0]["text"] == text
    assert relay.process.wait(20) == 0


def test_new_work_on_an_open_connection_is_told_to_retry(serve, upstream, recording, pool, stack):
    relay = serve()
    talk = Conversation(clients.http(relay.url))
    talk.say("a")
    checker = clients.http(relay.url)
    assert checker.get("/_relay/health").status_code == 200
    on_socket = SocketConversation(stack.enter_context(clients.socket(relay.url)))
    gate = hold_replies(upstream)
    turn = pool.submit(Conversation(clients.http(relay.url)).say, "b")
    wait_for(lambda: len(upstream.calls) == 2)
    begin_to_stop(relay)

    refused = talk.post("c")
    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "relay_stopping")
    assert refused.headers["connection"] == "close"
    assert checker.get("/_relay/health").status_code == 503
    (frame,) = on_socket.post("d")
    assert (frame["status"], frame["error"]["code"]) == (503, "relay_stopping")

    gate.set()
    turn.result()
    assert relay.process.wait(20) == 0
    assert len(upstream.calls) == 2
    assert questions(recording) == ["a", "b"]


def test_a_new_upload_that_mitmproxy_would_stream_is_not_sent_on(serve, upstream, pool):
    relay = serve(stream_large_bodies="1k")
    uploader = clients.http(relay.url)
    uploader.get("/_relay/health")
    gate = hold_replies(upstream)
    turn = pool.submit(Conversation(clients.http(relay.url)).say, "a")
    wait_for(lambda: upstream.calls)
    begin_to_stop(relay)
    with pytest.raises(httpx2.TransportError):
        # The client sometimes misses the close, and must give up before the turn's 30 s are over.
        uploader.post("/v1/files", content=iter([b"x" * 5000]), timeout=3)
    gate.set()
    turn.result()
    assert (relay.process.wait(20), len(upstream.calls)) == (0, 1)


def test_a_turn_on_a_socket_finishes_before_the_next_is_refused(serve, start, upstream, recording):
    relay = serve(relay_store="local")
    gate = hold_replies(upstream)
    with clients.socket(relay.url) as connection:
        talk = SocketConversation(connection, stream_id="main")
        talk.send("a")
        wait_for(lambda: upstream.calls)
        begin_to_stop(relay)
        talk.send("b")
        assert connection.ping().wait(20)  # So the relay has read the second turn.
        gate.set()
        response = talk.accept("a", clients.until_final(connection)[-1]["response"])
        (frame,) = clients.until_final(connection)
        assert (frame["status"], frame["stream_id"]) == (503, "main")
        assert relay.process.wait(20) == 0
    assert (len(upstream.calls), outcomes(recording)) == (1, ["completed"])
    kept = clients.http(start(relay_store="local").url).get(f"/v1/responses/{response['id']}")
    assert kept.json()["output"] == response["output"]


def test_idle_connections_and_sockets_are_not_waited_for(serve, upstream, stack):
    relay = serve(relay_bridge=True)
    stack.enter_context(socket.create_connection(("127.0.0.1", relay.port)))
    Conversation(stack.enter_context(clients.http(relay.url)), stream=True).say("a")
    SocketConversation(stack.enter_context(clients.socket(relay.url))).say("b")
    hold_replies(upstream)
    with clients.http(relay.url).stream("POST", "/v1/responses", json={"stream": True}):
        pass  # This client leaves in the middle of its turn.
    relay.lines(3)
    relay.process.terminate()
    assert relay.process.wait(20) == 0


IMPATIENT = """
import sys
from responses_relay.cli import main
from responses_relay.proxy.service import stopping
stopping.MOST_SECONDS = 0.2
sys.exit(main())
"""


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT, None])
def test_a_second_signal_or_the_time_limit_ends_the_wait(serve, upstream, recording, second):
    relay = serve(program=PROGRAM if second else [sys.executable, "-c", IMPATIENT])
    hold_replies(upstream)
    with clients.http(relay.url).stream("POST", "/v1/responses", json={"stream": True}):
        begin_to_stop(relay)
        if second:
            relay.process.send_signal(second)
        assert relay.process.wait(20) == 0
    assert ("up to 30 s" in relay.log) == bool(second)
    assert "the relay was stopped" in relay.lines(1)[0]
    assert outcomes(recording) == ["interrupted"]


# Nothing really listens. The signal comes before the command's own `running` hooks.
EXPOSED_AND_STOPPED = """
import os, signal
from mitmproxy import ctx

def running():
    ctx.master.addons.get("proxyserver").listen_addrs = lambda: [("::", 8080, 0, 0)]
    os.kill(os.getpid(), signal.SIGTERM)
"""


def test_startup_warns_of_an_open_listener_and_loses_no_sigterm(user, tmp_path):
    script = tmp_path / "exposed_and_stopped.py"
    script.write_text(EXPOSED_AND_STOPPED)
    command = [*PROGRAM, "-n", "-s", script, f"--set=confdir={user.confdir}"]
    log = subprocess.check_output(command, env=user.environment, text=True, timeout=20)
    assert "listens beyond loopback, at [::]:8080" in log


def test_a_relay_does_not_outlive_its_terminal(user, recording, stack):
    options = processes.settings({"confdir": user.confdir, "relay_record": recording})
    terminal, slave = os.openpty()
    command = [*PROGRAM, "--mode", "regular@127.0.0.1:0", *options]
    relay = subprocess.Popen(command, env=user.environment, stdout=slave)
    stack.callback(relay.kill)
    os.close(slave)
    with open(terminal) as shown:
        assert any("listening at" in line for line in shown)
    relay.send_signal(signal.SIGHUP)
    assert relay.wait(20) != 0


def test_plain_mitmdump_keeps_its_own_signals(start):
    relay = start()
    Conversation(clients.http(relay.url)).say("a")
    relay.process.send_signal(signal.SIGHUP)
    assert relay.process.wait(20) == -signal.SIGHUP


@pytest.mark.slow
def test_no_exchange_is_lost_over_rotations(serve, recording, pool):
    relay = serve()
    enough = threading.Event()

    def talk(size):
        """Large flows are written by a thread, and small ones at once."""
        client = clients.http(relay.url)
        asked = []
        while not enough.is_set() and len(asked) < 500:
            asked.append(f"{len(asked)} " + "." * size)
            Conversation(client).say(asked[-1])
        return asked

    talkers = [pool.submit(talk, size) for size in (1, 300_000)]
    wait_for(recording.exists)
    files = [recording.with_suffix(f".{number}") for number in range(3)]
    for file in files:
        wait_for(lambda: recording.stat().st_size)
        recording.rename(file)
        hang_up(relay, "relay: opened")
    enough.set()
    asked = [question for talker in talkers for question in talker.result()]
    Conversation(clients.http(relay.url)).say("last")
    relay.stop()
    recorded = [question for file in (*files, recording) for question in questions(file)]
    assert sorted(recorded) == sorted([*asked, "last"])
    assert questions(recording)[-1] == "last"
    assert recording.stat().st_mode & 0o777 == 0o600


def test_a_recording_that_cannot_be_opened_anew_goes_on_in_the_old_file(serve, recording):
    relay = serve()
    talk = Conversation(clients.http(relay.url))
    talk.say("a")
    hang_up(relay, "relay: opened")  # The file has not been moved.
    old = recording.rename(recording.with_suffix(".old"))
    recording.mkdir()
    hang_up(relay, "Is a directory")
    talk.say("b")
    recording.rmdir()
    recording.write_text("Precious.")
    hang_up(relay, "not a flow file")
    talk.say("c")
    relay.stop()
    assert questions(old) == ["a", "b", "c"]
    assert recording.read_text() == "Precious."
    assert "already holds" not in relay.log

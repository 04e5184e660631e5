"""`responses-relay check` against stand-ins that each go wrong in one way."""

import asyncio
import json
import os
import ssl
import subprocess
import threading
from urllib.parse import urlsplit

import pytest

from responses_relay.checking.client import ProbeClient, Target
from responses_relay.checking.survey import CannotCheck, Survey
from responses_relay.cli import check as command
from tests.cli import PROGRAM
from tests.harness import certificates, processes
from tests.harness.checked import Checked
from tests.harness.server import RESET, Reply
from tests.harness.upstream import SSE, called, json_reply, said, sse, thought

KEY = "sk-fake-check-key-0123456789"
NO_DELTAS = ["relay_delta=false"]
CHAT = ["relay_chat=true"]
GOOD = {
    "responses": True,
    "chat": True,
    "tools": True,
    "cached_tokens": True,
    "context_window": 32768,
    "history": "kept",
    "socket_history": "kept",
    "options": [],
}
UNKNOWN = {"tools": None, "history": None, "socket_history": None, "options": NO_DELTAS}
LOST = {"history": "lost", "socket_history": "lost", "options": NO_DELTAS}
ONLY_CHAT = {"history": None, "socket_history": None, "cached_tokens": False, "options": CHAT}


def refusing(when, message="No.", status=400):
    def intercept(request, body):
        if when(request, body):
            return json_reply(status, {"error": {"message": message}})
        return None

    return intercept


def clever(context):
    if "marigold" in json.dumps(context) and "What was" in json.dumps(context[-1]):
        return [said("Marigold.")]
    return [said("OK.")]


@pytest.fixture
def check(monkeypatch, capsys):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    def run(*words):
        status = command.main(list(words))
        output = capsys.readouterr()
        assert KEY not in output.out + output.err
        return subprocess.CompletedProcess(words, status, output.out, output.err)

    return run


SERVERS = {
    "keeps all": ({}, {}),
    "keeps all and echoes no id": ({"echoes": False}, {}),
    "calls the tool": ({"model": lambda context: [thought(), called("tide_table")]}, {}),
    "echoes the id and loses the history": ({"refuse": "forget"}, LOST),
    "loses the call that it made": (
        {"refuse": "forget", "model": lambda context: [called("tide_table")]},
        LOST,
    ),
    "loses the call, and then refuses its output": (
        {
            "refuse": "forget",
            "model": lambda context: [called("tide_table")],
            "intercept": refusing(lambda _, body: "call_id" in str(body.get("input", "?")[0])),
        },
        LOST,
    ),
    "ignores the id": ({"refuse": "ignore"}, LOST),
    "refuses the id": (
        {"refuse": "400", "upgrade_status": 404},
        {"history": "refused", "socket_history": None, "options": ["relay_store=local"]},
    ),
    "refuses the id in a stream": (
        {"refuse": "404"},
        {"history": "refused", "socket_history": "refused", "options": ["relay_store=local"]},
    ),
    "stores nothing": (
        {"intercept": refusing(lambda _, body: body.get("store"), "Store must be false")},
        {"history": "refused", "options": ["relay_bridge=true"]},
    ),
    "is overloaded at the delta": (
        {"intercept": refusing(lambda _, body: "previous_response_id" in body, status=503)},
        {"history": None, "options": NO_DELTAS},
    ),
    "drops reasoning on a socket": (
        {"sees": lambda call, item: not call.socket or item["type"] != "reasoning"},
        {"socket_history": "partial", "options": ["relay_bridge=false"]},
    ),
    "drops the outputs of tools": (
        {"sees": lambda call, item: item["type"] != "function_call_output"},
        {"history": "partial", "socket_history": "partial", "options": NO_DELTAS},
    ),
    "counts nothing": ({"count": lambda tokens: None}, UNKNOWN | {"cached_tokens": False}),
    "counts 0": ({"count": lambda tokens: 0}, UNKNOWN),
    "counts the same": ({"count": lambda tokens: 7, "refuse": "forget"}, UNKNOWN),
    "counts items": ({"tamper": lambda call, events: events}, {"tools": None}),
    "counts the same, and recalls": ({"count": lambda tokens: 7, "model": clever}, {"tools": None}),
    "counts the same, and forgets": (
        {"count": lambda tokens: 7, "model": clever, "refuse": "forget"},
        LOST | {"tools": None},
    ),
    "drops every tool": ({"offers": lambda tool: False}, {"tools": False}),
    "drops tools but by chat": (
        {"offers": lambda tool: "function" in tool},
        {"tools": False, "options": CHAT},
    ),
    "drops custom tools": ({"offers": lambda tool: tool["type"] != "custom"}, {"options": CHAT}),
    "refuses tools": ({"intercept": refusing(lambda _, body: "tools" in body)}, {"tools": False}),
    "refuses calls that are not its own": (
        {"intercept": refusing(lambda request, _: b"function_call" in request.raw)},
        {},
    ),
    "has only chat": ({"apis": ["/v1/chat/completions"]}, ONLY_CHAT | {"responses": False}),
    "has no chat": ({"apis": ["/v1/responses"]}, {"chat": False}),
    "fails at /responses": (
        {"intercept": refusing(lambda _, body: "input" in body, status=500)},
        ONLY_CHAT | {"responses": None},
    ),
    "only streams": ({"intercept": refusing(lambda _, body: body and not body["stream"])}, {}),
    "never streams": (
        {"intercept": refusing(lambda _, body: body.get("stream"), "Streaming is off.")},
        {},
    ),
    "wants max_completion_tokens": (
        {"intercept": refusing(lambda _, body: "max_tokens" in body, "'max_tokens' is gone.")},
        {},
    ),
    "redirects its socket": ({"upgrade_status": 307}, {"socket_history": None}),
    "gives no window": ({"models": [{"id": "m"}]}, {"context_window": None}),
}


@pytest.mark.parametrize("name", SERVERS)
def test_each_kind_of_server_gets_its_verdict(check, name):
    changes, differences = SERVERS[name]
    with Checked(**changes) as server:
        done = check(f"{server.url}/v1", "--json")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert {key: found[key] for key in GOOD} == GOOD | differences
    assert server.spent <= 15
    assert server.stored == {}
    assert len(server.upgrades) <= 1
    assert max(len(request.raw) for request in server.requests) < 3000


def test_the_command_warns_first_and_ends_with_the_options(user):
    with Checked(refuse="forget") as server:
        done = subprocess.run(
            [*PROGRAM, "check", f"{server.url}/v1"],
            env=user.environment | {"OPENAI_API_KEY": KEY},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    lines = done.stdout.splitlines()
    assert "spends tokens" in lines[0]
    assert lines[-1] == "Options to use: --set relay_delta=false"
    keys = {request.headers["authorization"] for request in server.requests + server.upgrades}
    assert keys == {f"Bearer {KEY}"}


@pytest.mark.parametrize("path", ["", "/", "/v1/", "/v1/responses", "/v1/chat/completions?a=b"])
def test_the_base_url_is_found_from_what_was_typed(check, path):
    with Checked() as server:
        found = json.loads(check(server.url + path, "--json").stdout)
    assert (found["url"], found["history"]) == (f"{server.url}/v1", "kept")
    assert server.spent <= 15


def test_a_named_model_needs_no_list(check):
    with Checked(intercept=refusing(lambda r, _: r.method == "GET", status=403)) as server:
        found = json.loads(check(f"{server.url}/v1", "--model=m", "--json").stdout)
    assert (found["history"], found["context_window"]) == ("kept", None)


class StoringAll(Checked):
    def events_for(self, call, remembered):
        call.body["store"] = True
        return super().events_for(call, remembered)


@pytest.mark.parametrize("path", ["", "/v1"])
def test_a_server_that_stores_unasked_gets_no_more_requests_and_keeps_nothing(check, path):
    with StoringAll(refuse="forget") as server:
        found = json.loads(check(server.url + path, "--json").stdout)
    assert (found["history"], server.stored) == ("lost", {})
    assert server.spent <= 15


def test_no_requests_are_wasted_on_a_server_that_says_it_stores_all_and_cannot_delete(check):
    with StoringAll(intercept=refusing(lambda r, _: r.method == "DELETE", status=500)) as server:
        found = json.loads(check(f"{server.url}/v1", "--json").stdout)
    assert {key: found[key] for key in GOOD} == GOOD
    assert "even with store: false" in found["notes"][0]
    assert server.spent <= 15


def test_what_cannot_be_deleted_is_named(check):
    with Checked(intercept=refusing(lambda r, _: r.method == "DELETE", status=405)) as server:
        done = check(f"{server.url}/v1")
    [(_, name)] = server.stored
    assert f"{name} was not deleted" in done.stdout


def always(reply):
    return {"intercept": lambda request, body: reply}


@pytest.mark.parametrize(
    ("changes", "words", "message"),
    [
        (always(json_reply(401, {"error": f"Bad\n\x1b[2Jkey {KEY}"})), [], "refuses the key"),
        ({"intercept": refusing(lambda _, body: body, KEY, 401)}, [], "refuses the key"),
        ({}, ["--model=typo"], "typo does not exist.); the server lists m"),
        ({"models": [{"id": "m"}, {"id": "n"}]}, [], "--model; the server lists m, n"),
        ({"models": []}, [], "name one with --model"),
        ({"apis": []}, [], "neither API"),
        (always(Reply(200, {}, [b"<html>"])), [], "a web page"),
        (always(Reply(200, {}, [b"<html>"])), ["--model=m"], "a web page"),
        (always(json_reply(200, {"ok": True})), ["--model=m"], "not a reply of this API"),
        (always(Reply(307, {"location": "/there?key=x"})), ["--model=m"], "redirect to /there,"),
        (always(json_reply(400, {"error": "No connected db."})), [], "OPENAI_API_KEY"),
        (always(json_reply(400, {"error": "No connected db."})), ["--model=m"], "OPENAI_API_KEY"),
        ({"intercept": refusing(lambda _, body: body, status=429)}, ["--model=n"], "neither API"),
        (always(RESET), [], "cannot reach"),
    ],
)
def test_a_bad_server_key_or_model_gets_one_line(check, changes, words, message):
    with Checked(**changes) as server:
        done = check(f"{server.url}/v1", "--json", *words)
    [line] = [line for line in done.stderr.splitlines() if "spends tokens" not in line]
    assert (done.returncode, done.stdout) == (1, "")
    assert message in line
    assert line.isprintable()
    assert all(request.path.startswith("/v1/") for request in server.requests)


@pytest.mark.parametrize(
    ("url", "variables", "message"),
    [
        ("", {}, "empty"),
        ("127.0.0.1:PORT/v1", {}, "http:// or https://"),
        (f"http://me:{KEY}@127.0.0.1:PORT", {}, "no user name or password"),
        (f"http://127.0.0.1:PORT/v1?key={KEY}", {}, "the connection was refused"),
        ("http://127.0.0.1:PORT", {"OPENAI_API_KEY": f"{KEY}\nx"}, "OPENAI_API_KEY"),
        ("http://127.0.0.1:PORT", {"SSL_CERT_FILE": "missing.pem"}, "SSL_CERT_FILE"),
        ("http://stand-in.test", {"HTTP_PROXY": "socks5://127.0.0.1:1"}, "HTTP_PROXY"),
    ],
)
def test_bad_input_gets_one_line(check, monkeypatch, url, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    done = check(url.replace("PORT", str(processes.free_port())))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert message in done.stderr


def test_only_a_trusted_certificate_is_taken(check, monkeypatch, tmp_path):
    files = certificates.make(tmp_path)
    with Checked(files.server) as server:
        assert "certificate is not trusted" in check(f"{server.url}/v1").stderr
        monkeypatch.setenv("SSL_CERT_FILE", str(files.authority))
        assert json.loads(check(f"{server.url}/v1", "--json").stdout)["socket_history"] == "kept"


def test_the_environments_proxy_is_used_but_not_for_loopback(check, monkeypatch):
    with Checked() as server, Checked(**always(json_reply(502, {}))) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert (check(f"{server.url}/v1").returncode, proxy.requests) == (0, [])
        check("http://stand-in.test/v1")
    assert [request.path for request in proxy.requests] == ["http://stand-in.test/v1/models"]


def survey(server, seconds=45):
    url = urlsplit(f"{server.url}/v1")
    target = Target(url, KEY, None, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), model_seconds=seconds)
    return Survey(ProbeClient(target), print).findings("m")


async def test_a_model_that_hangs_is_given_up_on():
    def hang(request, body):
        return body and Reply(200, SSE, [threading.Event()])

    with Checked(intercept=hang) as server, pytest.raises(CannotCheck, match="no answer in"):
        await survey(server, seconds=0.05)


async def test_an_interrupted_check_deletes_what_it_stored():
    def hang_once_stored(call, events):
        if call.parent:
            return Reply(200, SSE, sse([events[0], threading.Event()]))
        return events

    with Checked(tamper=hang_once_stored) as server:
        task = asyncio.create_task(survey(server))
        while not server.deltas:
            await asyncio.sleep(0.01)
        assert server.stored
        task.cancel()
        await asyncio.wait([task])
    assert (task.cancelled(), server.stored) == (True, {})

"""`responses-relay check` against stand-ins that each go wrong in one way."""

import asyncio
import json
import os
import shlex
import ssl
import subprocess
import threading
from urllib.parse import urlsplit

import pytest

from responses_relay import cli
from responses_relay.checking.client import ProbeClient, Target
from responses_relay.checking.replies import ProbeReader
from responses_relay.checking.survey import CannotCheck, Survey
from responses_relay.config import delta_hosts
from tests.cli import PROGRAM
from tests.harness import certificates, processes
from tests.harness.checked import Checked
from tests.harness.server import RESET, Reply
from tests.harness.upstream import SSE, called, json_reply, said, sse, thought

KEY = "sk-fake-check-key-0123456789"
LISTED = ["relay_delta_hosts=ADDRESS/m"]
CHAT = ["relay_chat=true"]
GOOD = {
    "responses": True,
    "chat": True,
    "tools": True,
    "cached_tokens": True,
    "context_window": 32768,
    "history": "kept",
    "socket_history": "kept",
    "options": LISTED,
}
UNKNOWN = {"tools": None, "history": None, "socket_history": None, "options": []}
LOST = {"history": "lost", "socket_history": "lost", "options": []}
ONLY_CHAT = {"history": None, "socket_history": None, "cached_tokens": False, "options": CHAT}
BRIDGED = [*LISTED, "relay_bridge=true"]
UNPROVEN = {"history": None, "socket_history": None, "options": []}


def refusing(when, message="No.", status=400):
    def intercept(request, body):
        if when(request, body):
            return json_reply(status, {"error": {"message": message}})
        return None

    return intercept


SMALL_WINDOW = refusing(
    lambda request, _: len(request.raw) > 5000, "The request exceeds the available context size."
)


def unless(is_lost):
    return lambda held: None if is_lost(held) else held.item


def cut_at(length):
    def cut(value):
        if isinstance(value, dict):
            return {key: cut(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(cut, value))
        return value[:length] if isinstance(value, str) else value

    return lambda held: cut(held.item)


def until_the_user_speaks(items):
    last = max((i for i, item in enumerate(items) if item.get("role") == "user"), default=0)
    return [item for i, item in enumerate(items) if i > last or item.get("type") != "reasoning"]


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
        status = cli.main(["check", *words])
        output = capsys.readouterr()
        assert KEY not in output.out + output.err
        return subprocess.CompletedProcess(words, status, output.out, output.err)

    return run


SERVERS = {
    "keeps all": ({}, {}),
    "keeps all and echoes no id": ({"echoes": False}, {"options": BRIDGED}),
    "echoes no id, and has no socket": (
        {"echoes": False, "upgrade_status": 404},
        {"socket_history": None, "options": []},
    ),
    "has no socket": ({"upgrade_status": 426}, {"socket_history": None}),
    "is too busy for a socket": ({"upgrade_status": 503}, {"socket_history": None, "options": []}),
    "never reasons": ({"model": lambda context: [said("Hm.")]}, {}),
    "shows reasoning only until the user speaks": ({"template": until_the_user_speaks}, {}),
    "refuses an effort": (
        {
            "model": lambda context: [said("Hm.")],
            "intercept": refusing(lambda _, body: "reasoning" in body, "No reasoning_effort here."),
        },
        {},
    ),
    "cannot be made to call": (
        {"intercept": refusing(lambda _, body: "tool_choice" in body, "Bad tool_choice.")},
        {},
    ),
    "takes no instructions with an id": (
        {"intercept": refusing(lambda _, body: "instructions" in body, "No instructions, please.")},
        {},
    ),
    "takes a system message only at the start": (
        {"intercept": refusing(lambda request, _: request.raw.count(b'"system"') > 1)},
        {},
    ),
    "takes no developer message": (
        {"intercept": refusing(lambda request, _: b'"developer"' in request.raw)},
        UNPROVEN,
    ),
    "has no room for a long text": ({"intercept": SMALL_WINDOW}, UNPROVEN),
    "cuts a prompt to its window": ({"count": lambda tokens: min(tokens, 1000)}, UNPROVEN),
    "cuts a prompt to its window, and keeps one turn": (
        {"count": lambda tokens: min(tokens, 300), "recalls": unless(lambda h: h.turns_back > 1)},
        UNPROVEN,
    ),
    "shows a delta more than it was sent": (
        {"recalls": lambda held: held.item | {"again": "x" * 20}},
        UNPROVEN,
    ),
    "refuses the id only later": (
        {"refusal": lambda call: "400" if "instructions" in call.body else None},
        UNPROVEN,
    ),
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
        {"history": "refused", "options": BRIDGED},
    ),
    "is overloaded at the delta": (
        {"intercept": refusing(lambda _, body: "previous_response_id" in body, status=503)},
        {"history": None, "options": []},
    ),
    "counts nothing": ({"count": lambda tokens: None}, UNKNOWN | {"cached_tokens": False}),
    "counts 0": ({"count": lambda tokens: 0}, UNKNOWN),
    "counts the same": ({"count": lambda tokens: 7, "refuse": "forget"}, UNKNOWN),
    "counts items": ({"tamper": lambda call, events: events}, UNKNOWN),
    "counts the same, and recalls": ({"count": lambda tokens: 7, "model": clever}, UNKNOWN),
    "counts the same, and forgets": (
        {"count": lambda tokens: 7, "model": clever, "refuse": "forget"},
        LOST | {"tools": None},
    ),
    "drops every tool": ({"offers": lambda tool: False}, {"tools": False}),
    "drops tools but by chat": (
        {"offers": lambda tool: "function" in tool},
        {"tools": False, "options": CHAT + LISTED},
    ),
    "drops custom tools": (
        {"offers": lambda tool: tool["type"] != "custom"},
        {"options": CHAT + LISTED},
    ),
    "refuses tools": ({"intercept": refusing(lambda _, body: "tools" in body)}, {"tools": False}),
    "refuses calls that are not its own, and makes none": (
        {"intercept": refusing(lambda request, _: b"function_call" in request.raw)},
        UNPROVEN,
    ),
    "refuses calls that are not its own": (
        {
            "intercept": refusing(lambda request, _: b'"tide0' in request.raw),
            "model": lambda context: [called("tide_table")],
        },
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
    found = findings_on(check, Checked(**changes))
    assert {key: found[key] for key in GOOD} == GOOD | differences


def findings_on(check, server):
    with server:
        done = check(f"{server.url}/v1", "--json")
    assert done.returncode == 0, done.stderr
    assert server.spent <= 25
    assert server.stored == {}
    assert len(server.upgrades) <= 1
    assert max(len(request.raw) for request in server.requests) < 10_000
    return json.loads(done.stdout.replace(f"127.0.0.1:{server.port}", "ADDRESS"))


class Abridging(Checked):
    """Of each tool of one kind, its prompt holds only the name and a frame of this many tokens."""

    def __init__(self, kind, frame, **changes):
        super().__init__(**changes)
        self.kind, self.frame = kind, frame

    def _tokens(self, items, body):
        frame = {"type": "function", "frame": "abcd" * self.frame}
        tools = [frame if tool["type"] == self.kind else tool for tool in body.get("tools", [])]
        return super()._tokens(items, body | {"tools": tools})


@pytest.mark.parametrize("frame", [20, 300])
@pytest.mark.parametrize("kind", ["namespace", "custom", "function"])
def test_a_tool_of_which_only_a_name_arrives_does_not_pass(check, kind, frame):
    found = findings_on(check, Abridging(kind, frame, refuse="ignore"))
    assert found["tool_kinds"][kind] == "dropped"
    assert (found["options"] == CHAT) is (kind != "function")


@pytest.mark.parametrize(("frame", "recalls"), [(300, bool), (20, lambda held: held.place > 0)])
def test_a_namespace_is_judged_by_its_member_when_requests_are_short(check, frame, recalls):
    server = Abridging("namespace", frame, recalls=unless(lambda held: not recalls(held)))
    found = findings_on(check, server)
    assert (found["tool_kinds"]["namespace"], found["options"][:1]) == ("dropped", CHAT)


@pytest.mark.parametrize(("loaded", "window"), [("m:latest", 4096), ("other", None)])
def test_the_window_is_that_of_the_model_in_ollamas_memory(check, loaded, window):
    def in_memory(request, body):
        if request.path == "/api/ps":
            return json_reply(200, {"models": [{"name": loaded, "context_length": 4096}]})
        return None

    found = findings_on(check, Checked(models=[{"id": "m"}], refuse="ignore", intercept=in_memory))
    assert found["context_window"] == window
    assert ("OLLAMA_CONTEXT_LENGTH" in str(found["notes"])) is bool(window)


class Reluctant(Checked):
    """Its model reasons and calls only when the request tells it to."""

    def events_for(self, call, remembered):
        output = [thought()] if "reasoning" in call.body else []
        output.append(called("tide_table") if "tool_choice" in call.body else said("Hm."))
        self.model = lambda context: output
        return super().events_for(call, remembered)


def kind(*names):
    return unless(lambda held: held.kind in names)


LOSSES = {
    "system messages": kind("system"),
    "later system messages": unless(lambda held: held.kind == "system" and held.place > 0),
    "developer messages": kind("developer"),
    "calls and their results": kind("function_call", "function_call_output"),
    "the results of calls": kind("function_call_output"),
    "the model's messages": kind("assistant"),
    "reasoning": kind("reasoning"),
    "some reasoning": unless(lambda held: held.kind == "reasoning" and held.made),
    "its own replies": unless(lambda held: held.made),
    "a part of a long text (a guess from the counts)": cut_at(2048),
    "what is 2 turns back": unless(lambda held: held.turns_back > 1),
    "what is 3 turns back": unless(lambda held: held.turns_back > 2),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("where", ["over HTTP", "on a socket"])
def test_a_loss_by_either_way_is_named_and_gets_no_listing(check, loss, where):
    def recalls(held):
        return LOSSES[loss](held) if held.on_socket == (where == "on a socket") else held.item

    found = findings_on(check, Checked(recalls=recalls, template=until_the_user_speaks))
    verdicts = ["partial", "kept"] if where == "over HTTP" else ["kept", "partial"]
    assert ([found["history"], found["socket_history"]], found["options"]) == (verdicts, [])
    assert f"A delta {where} loses {loss}." in found["notes"]


@pytest.mark.parametrize(
    ("server", "words"),
    [
        (lambda: Checked(recalls=cut_at(4096)), ["long text"]),
        (lambda: Checked(recalls=kind("system"), intercept=SMALL_WINDOW), ["system"]),
        (lambda: Checked(recalls=kind("system", "reasoning")), ["system", "reasoning"]),
        (
            lambda: Checked(
                recalls=kind("system", "reasoning", "function_call", "function_call_output")
            ),
            ["system", "reasoning", "calls"],
        ),
        (lambda: Checked(recalls=unless(lambda held: held.place == 0)), ["opening system"]),
        (
            lambda: Checked(recalls=unless(lambda h: h.kind == "reasoning" and not h.made)),
            ["some reasoning"],
        ),
        (lambda: Reluctant(recalls=kind("reasoning")), ["reasoning"]),
        (
            lambda: Reluctant(recalls=unless(lambda h: h.made and h.kind == "function_call")),
            ["calls"],
        ),
    ],
)
def test_a_loss_that_could_hide_is_found(check, server, words):
    found = findings_on(check, server())
    [note] = [note for note in found["notes"] if note.startswith("A delta over HTTP loses")]
    assert (found["history"], found["options"]) == ("partial", [])
    assert [word for word in words if word not in note] == [], note


def test_a_listing_that_is_offered_covers_just_that_model_and_is_safe_to_paste(check):
    class AnyModel(Checked):
        def respond(self, request):
            request.raw = request.raw.replace(name.encode(), b"m")
            return super().respond(request)

    name = "org/big$(x):7b"
    with AnyModel() as server:
        last = check(f"{server.url}/v1", "--model", name).stdout.splitlines()[-1]
    option, _, entry = shlex.split(last)[-1].partition("=")
    assert (option, last[-1]) == ("relay_delta_hosts", "'")
    assert delta_hosts.parse([entry]) == (delta_hosts.DeltaHost("127.0.0.1", server.port, name),)
    name = "a,elsewhere.test"
    with AnyModel() as server:
        assert "relay_delta_hosts" not in check(f"{server.url}/v1", "--model", name).stdout


@pytest.mark.parametrize(("refuse", "options"), [(None, []), ("forget", ["relay_delta=false"])])
def test_a_host_of_openais_needs_no_listing_and_is_told_to_stop_deltas_only_at_a_loss(
    check, monkeypatch, refuse, options
):
    monkeypatch.setattr(delta_hosts, "is_openais", lambda host: True)
    assert findings_on(check, Checked(refuse=refuse))["options"] == options


def test_what_a_socket_stores_unasked_is_deleted(check):
    class StoringOnSockets(Checked):
        def events_for(self, call, remembered):
            call.body["store"] |= bool(call.socket)
            return super().events_for(call, remembered)

    server = StoringOnSockets()
    assert findings_on(check, server)["history"] == "kept"
    assert any(call.socket for call in server.calls)


def test_a_server_that_speaks_only_http_1_0_has_no_socket(check):
    class Old(Checked):
        async def _websocket(self, request, head, reader, writer):
            writer.write(b"HTTP/1.0 404 Not Found\r\nContent-Length: 0\r\n\r\n")

    assert findings_on(check, Old())["options"] == LISTED


def test_the_command_warns_first_and_ends_with_the_options(user):
    with Checked() as server:
        done = subprocess.run(
            [*PROGRAM, "check", f"{server.url}/v1"],
            env=user.environment | {"OPENAI_API_KEY": KEY},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    lines = done.stdout.splitlines()
    assert "spends tokens" in lines[0]
    assert lines[-1] == f"Options to use: --set relay_delta_hosts=127.0.0.1:{server.port}/m"
    keys = {request.headers["authorization"] for request in server.requests + server.upgrades}
    assert keys == {f"Bearer {KEY}"}


@pytest.mark.parametrize("path", ["", "/", "/v1/", "/v1/responses", "/v1/chat/completions?a=b"])
def test_the_base_url_is_found_from_what_was_typed(check, path):
    with Checked() as server:
        found = json.loads(check(server.url + path, "--json").stdout)
    assert (found["url"], found["history"]) == (f"{server.url}/v1", "kept")
    assert server.spent <= 25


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
    assert server.spent <= 25


def test_no_requests_are_wasted_on_a_server_that_says_it_stores_all_and_cannot_delete(check):
    with StoringAll(intercept=refusing(lambda r, _: r.method == "DELETE", status=500)) as server:
        found = json.loads(check(f"{server.url}/v1", "--json").stdout)
    assert (found["history"], found["socket_history"]) == ("kept", "kept")
    assert "even with store: false" in found["notes"][0]
    assert server.spent <= 25


def test_what_cannot_be_deleted_is_named(check):
    with Checked(intercept=refusing(lambda r, _: r.method == "DELETE", status=405)) as server:
        done = check(f"{server.url}/v1")
    named = [name for _, name in server.stored if f"{name} was not deleted" in done.stdout]
    assert len(named) == len(server.stored) == 3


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


async def test_a_stored_request_that_times_out_before_its_id_is_named():
    def hang_once_stored(call, events):
        return Reply(200, SSE, [threading.Event()]) if call.body.get("store") else events

    with Checked(tamper=hang_once_stored) as server:
        findings = await survey(server, seconds=1)
    assert server.stored
    assert any("may stay stored" in note for note in findings.notes)


@pytest.mark.parametrize("id_came", [False, True])
async def test_an_interrupted_check_deletes_what_it_stored_or_says_why_not(
    id_came, capsys, monkeypatch
):
    readers = []

    def noted_reader(api):
        readers.append(ProbeReader(api))
        return readers[-1]

    def hang_once_stored(call, events):
        if call.parent:
            return Reply(200, SSE, sse([*events[:id_came], threading.Event()]))
        return events

    monkeypatch.setattr("responses_relay.checking.client.ProbeReader", noted_reader)
    with Checked(tamper=hang_once_stored) as server:
        task = asyncio.create_task(survey(server))
        while not (server.deltas and bool(readers[-1].id) == id_came):
            await asyncio.sleep(0.01)
        assert server.stored
        task.cancel()
        await asyncio.wait([task])
    assert (task.cancelled(), len(server.stored)) == (True, 0 if id_came else 1)
    assert ("may stay stored" in capsys.readouterr().out) is not id_came

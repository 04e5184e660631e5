"""`responses-relay run` with a plain client, against the stand-in upstream."""

import contextlib
import re
import resource
import socket
import sys
import threading

import httpx2
import pytest
from mitmproxy import io

from responses_relay import cli
from tests.harness.chat import ChatServer
from tests.harness.upstream import error, said

# Its arguments are its exit status, then what it says in one unstored conversation.
CLIENT = """
import json, os, sys, urllib.request
items = []
for text in sys.argv[2:]:
    items.append({"role": "user", "content": text})
    body = json.dumps({"model": "m", "input": items, "store": text == "stored"}).encode()
    key = {"authorization": "Bearer " + os.environ.get("OPENAI_API_KEY", "sk-own")}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/responses", body, key)
    try:
        items += json.load(urllib.request.urlopen(request))["output"]
        print(items[-1]["content"][0]["text"])
    except urllib.error.HTTPError as error:
        print(error.code)
sys.exit(int(sys.argv[1]))
"""


def client(*texts, status=0):
    return ["--", sys.executable, "-c", CLIENT, status, *texts]


@pytest.fixture(autouse=True)
def _echo(upstream):
    upstream.model = lambda context: [said(context[-1]["content"].upper())]


def test_a_command_gets_deltas_and_keeps_its_output_and_status(user, upstream):
    # The stand-in doubles as a proxy that must not be used: it would see whole URLs as paths.
    variables = {"OPENAI_BASE_URL": f"{upstream.url}/team/v1", "http_proxy": upstream.url}
    done = user.run(*client("a", "b", "c", "stored", status=3), env=variables)
    assert (done.returncode, done.stdout) == (3, "A\nB\nC\nSTORED\n"), done.stderr
    assert {call.request.path for call in upstream.calls} == {"/team/v1/responses"}
    sent = [(bool(call.socket), bool(call.parent)) for call in upstream.calls]
    assert sent == [(False, False), (True, False), (True, True), (False, False)]
    assert len(upstream.stored) == 1
    assert f"upstream {upstream.url}/team/v1 (OPENAI_BASE_URL)" in done.stderr
    assert re.search(r"relay: summary.*deltas +1", done.stderr, re.DOTALL)
    (log,) = user.temporary.glob("*/*")
    assert str(log) in done.stderr
    assert len(re.findall(r"relay: (whole|delta)", log.read_text())) == 4
    assert "connect" not in log.read_text()


def test_an_unlisted_server_gets_no_socket_and_no_delta_and_the_cure_is_named(user, upstream):
    user.listed = ""
    done = user.run("--upstream", f"{upstream.url}/v1", *client("a", "b", "c", "stored", "stored"))
    assert [(call.socket, call.parent) for call in upstream.calls] == [(None, None)] * 5
    assert done.stderr.count(f"responses-relay check {upstream.url}/v1 --model m`") == 1
    assert f"--set relay_delta_hosts=127.0.0.1:{upstream.port}/m" in done.stderr


# Its arguments are the turns of each conversation.
MANY = """
import json, os, sys, urllib.request
for number in range(300):
    items = []
    for turn in range(int(sys.argv[1])):
        items.append({"role": "user", "content": f"Question {number}"})
        body = json.dumps({"model": "m", "input": items, "store": False}).encode()
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/responses", body)
        items += json.load(urllib.request.urlopen(request))["output"]
"""


@pytest.mark.slow
@pytest.mark.parametrize("turns", [1, 2])
def test_300_conversations_fit_in_256_open_files(user, upstream, turns):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    command = ["--upstream", upstream.url, "--", sys.executable, "-c", MANY, turns]
    done = user.run(*command, preexec_fn=limit)
    assert (done.returncode, len(upstream.calls)) == (0, 300 * turns), done.stderr
    assert len(upstream.upgrades) == 300 * (turns - 1)


@pytest.mark.slow
def test_only_a_good_run_replaces_a_recording_and_it_replays_offline(user, upstream, confdir):
    (confdir / "config.yaml").write_text("relay_record: other.flows\nrelay_bridge: false\n")
    file = user.folder / "new folder" / "job.flows"
    record = ["--upstream", f"{upstream.url}/v1", "--record", file]
    file.parent.mkdir()
    file.write_text("An earlier recording.")
    assert user.run(*record, *client("a", "b")).returncode == 0
    good = file.read_bytes()
    assert (len(io.read_flows_from_paths([file])), file.stat().st_mode & 0o777) == (2, 0o600)
    assert (upstream.upgrades, (user.folder / "other.flows").exists()) == ([], False)

    failed = user.run(*record, *client("c", status=1))
    (aside,) = user.temporary.glob("*/*.flows")
    assert f"This run is in {aside}" in failed.stderr
    upstream.tamper = lambda call, events: [error(401)] if "quota" in str(call.body) else events
    assert user.run(*record, *client("c", "quota")).stdout == "C\n401\n"
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], good)

    upstream.__exit__()
    replayed = user.run(*record[:2], "--replay", file, *client("a", "b", "c"))
    assert replayed.stdout == "A\nB\n400\n"
    assert "First difference" in replayed.stderr


@pytest.mark.slow
def test_a_new_file_to_extend_is_made_only_once_there_is_a_request(user, upstream):
    options = ["--upstream", f"{upstream.url}/v1", "--html", "run.html"]
    options += ["--record", "new.flows", "--replay", "new.flows"]
    silent = user.run(*options, *client())
    assert silent.returncode == 0, silent.stderr
    assert "nothing to record" in silent.stderr
    assert "nothing to report" in silent.stderr
    assert not {"new.flows", "run.html"} & {file.name for file in user.folder.iterdir()}
    asking = user.run(*options, *client("a"))
    assert (asking.returncode, asking.stdout) == (0, "A\n"), asking.stderr
    assert len(io.read_flows_from_paths([user.folder / "new.flows"])) == 1
    assert (user.folder / "run.html").exists()


@pytest.mark.slow
def test_web_chat_and_html_work_together(user, stack):
    server = stack.enter_context(ChatServer())
    options = ["--web", "--set=web_open_browser=false", "--chat", "--html", "out/run.html"]
    waiting = ["--", "sh", "-c", 'read line; exec "$@"', "sh", *client("Which tide?")[1:]]
    run = user.start(*options, "--upstream", f"{server.url}/v1", *waiting)
    address = next(line for line in run.stderr if "traffic at" in line).split()[-1]
    columns = httpx2.get(address.replace("/?", "/options?"), trust_env=False).json()["web_columns"]
    assert "comment" in columns["value"]
    stdout, stderr = run.communicate("\n", timeout=60)
    assert (run.returncode, stdout) == (0, "Hello there.\n"), stderr
    assert "Which tide?" in (user.folder / "out" / "run.html").read_text()
    assert [file.name for file in user.temporary.glob("*/*")] == ["relay.log"]


def test_the_upstream_is_reached_through_the_users_proxy(user, upstream, stack):
    listener, heads = stack.enter_context(socket.create_server(("127.0.0.1", 0))), []

    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def tunnel():
        for _ in range(3):
            near = listener.accept()[0]
            heads.append(near.recv(65536).decode())
            far = socket.create_connection(("127.0.0.1", upstream.port))
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            for ends in ((near, far), (far, near)):
                threading.Thread(target=pump, args=ends, daemon=True).start()

    threading.Thread(target=tunnel, daemon=True).start()
    proxy = {"http_proxy": f"http://me:p%40ss@127.0.0.1:{listener.getsockname()[1]}"}
    user.listed = "upstream.invalid"
    talk = client("a", "b", "stored")
    done = user.run("--upstream", "http://upstream.invalid/v1", *talk, env=proxy)
    assert done.stdout == "A\nB\nSTORED\n", done.stderr
    assert [bool(call.socket) for call in upstream.calls] == [False, True, False]
    assert all("CONNECT upstream.invalid:80" in h and "bWU6cEBzcw==" in h for h in heads)
    assert {call.request.headers["authorization"] for call in upstream.calls} == {"Bearer sk-own"}


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--record good.flows", 2, "give a command after --"),
        ("--record good.flows -- no-such-program", 127, "command not found: no-such-program"),
        ("-- ./good.flows", 126, "cannot run ./good.flows: it is not an executable file"),
        ("--record . -- true", 125, "cannot write .: it is not a regular file"),
        ("--record good.flows --html good.flows -- true", 125, "would overwrite the recording"),
        ("--record good.flows -- ./codex", 125, "cannot read Codex's configuration"),
        ("--upstream http://me:hunter2@127.0.0.1 -- true", 125, "--upstream takes an http://"),
        ("--record good.flows --replay gone.flows -- true", 125, "cannot read gone.flows"),
        ("--record good.flows --replay good.flows -- true", 125, " good.flows is corrupt"),
        ("--record good.flows --set relay_stor=never -- true", 125, "Did you mean relay_store"),
    ],
)
def test_a_mistake_gets_one_line_and_loses_nothing(user, upstream, words, status, message):
    (user.folder / "good.flows").write_text("Precious.")
    (user.folder / "codex").touch(0o755)
    (user.folder / "config.toml").write_text("model = ")
    variables = {"OPENAI_BASE_URL": upstream.url, "CODEX_HOME": str(user.folder)}
    done = user.run(*words.split(), env=variables)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, message in line) == (status, "", True), line
    assert "hunter2" not in line
    assert (user.folder / "good.flows").read_text() == "Precious."
    assert not list(user.temporary.iterdir())


def test_help_fits_a_screen_and_names_the_commands(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["responses-relay", "--help"])
    assert cli.main() == 0
    text = capsys.readouterr().out
    assert len(text.splitlines()) < 24
    assert max(map(len, text.splitlines())) <= 80
    assert {"run", "report", "show", "web", "--options"} <= {*text.split()}


@pytest.mark.parametrize(
    ("words", "status"), [([], 200), (["--set=relay_chat_fallback=false"], 404)]
)
def test_an_upstream_with_only_chat_is_served_unless_the_user_says_no(user, words, status):
    client = (
        "import httpx2, os; url = os.environ['OPENAI_BASE_URL'] + '/responses';"
        "print(httpx2.post(url, json={'model': 'm', 'input': 'Hi.'}).status_code)"
    )
    with ChatServer() as server:
        done = user.run(f"--upstream={server.url}/v1", *words, "--", sys.executable, "-c", client)
    assert done.stdout == f"{status}\n", done.stderr


def test_a_users_script_has_the_collector_and_its_open_file_is_flushed_at_exit(user, upstream):
    script = user.folder / "own.py"
    script.write_text(
        "import gc\n"
        "file = open('notes.txt', 'w')\n"
        "def running():\n"
        "    file.write(f'collecting: {gc.isenabled()}')\n"
    )
    done = user.run("--upstream", upstream.url, "--set", f"scripts={script}", "--", "true")
    assert done.returncode == 0, done.stderr
    assert (user.folder / "notes.txt").read_text() == "collecting: True"

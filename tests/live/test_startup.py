"""What people type on a command line or in config.yaml."""

import re
import sqlite3
import subprocess
import sys

import pytest

from tests.cli import PROGRAM
from tests.harness import clients, processes
from tests.harness.clients import Conversation
from tests.harness.processes import run_mitmdump


def test_a_config_file_as_people_write_it(start, upstream, confdir):
    lines = [
        "relay_store: ' Never '",
        "relay_delta: 'No'",
        "relay_failure_ttl: '60'",
        "relay_max_event: 16MB",
        "relay_max_request: 1048576",
        "relay_terminal_codes: a, b",
        "relay_route: '| ~u /open/ | Store = Always '",
        "relay_record:",
    ]
    (confdir / "config.yaml").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    client = clients.http(start().url)
    Conversation(client).say("a")
    client.post("/open/responses", json={})
    assert [call.body["store"] for call in upstream.calls] == [False, True]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("relay_stor=never", "no option 'relay_stor'. Did you mean relay_store"),
        ("Relay-Store=never", "Did you mean relay_store"),
        ("realy_store=never", "Did you mean relay_store"),
        ("relay_store=nevr", "relay_store takes client, never, always or local, not 'nevr'"),
        ("relay_delta=maybe", "relay_delta takes true or false"),
        ("relay_failure_ttl=2m", "relay_failure_ttl takes a whole number"),
        ("relay_state=redis://:hunter2@127.0.0.1:port", "relay_state: it is not a valid Redis URL"),
        ("relay_state=redis://:hunter2/@127.0.0.1", "percent-encode"),
        (f"relay_record={__file__}/a.flows", "relay_record: cannot write"),
        (f"relay_state=sqlite:///{__file__}/a.db", "relay_state: cannot open"),
        ("relay_state=mysql://:hunter2@127.0.0.1", "relay_state: it takes memory, sqlite"),
    ],
)
def test_a_bad_option_stops_the_relay_and_names_the_cause(confdir, setting, message):
    status, output = run_mitmdump(confdir, "--set", setting)
    assert (status, message in output) == (1, True), output
    assert "Traceback" not in output
    assert "hunter2" not in output


def test_a_store_from_a_newer_relay_is_left_untouched(start, confdir):
    relay = start(relay_store="local")
    Conversation(clients.http(relay.url)).say("a")
    relay.stop()
    file = confdir / "responses-relay.sqlite"
    database = sqlite3.connect(file)
    database.execute("PRAGMA user_version = 99")
    database.close()
    before = file.read_bytes()
    status, output = run_mitmdump(confdir, "--set", "server=true", relay_store="local")
    assert (status, "schema version 99 is newer" in output, file.read_bytes()) == (1, True, before)


@pytest.fixture
def _checkout(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(processes.ROOT / "addons"))


@pytest.mark.usefixtures("_checkout")
def test_the_commands_log_is_one_line_for_each_exchange(start):
    relay = start(program=PROGRAM, scripts=())
    with clients.http(relay.url) as client:
        Conversation(client).say("a")
    relay.lines(1)
    relay.stop()
    after_startup = relay.log.partition("listening at")[2].partition("relay: summary")[0]
    (line,) = after_startup.splitlines()[1:-1]
    assert "relay: whole (first turn)" in line


@pytest.mark.usefixtures("_checkout")
@pytest.mark.parametrize(
    ("flag", "shown"),
    [("--version", r"responses-relay: \d.*Mitmproxy: \d"), ("--options", "relay_store: client")],
)
def test_the_command_describes_itself(confdir, flag, shown):
    output = subprocess.check_output([*PROGRAM, f"--set=confdir={confdir}", flag], text=True)
    assert re.search(shown, output, re.DOTALL)


@pytest.mark.install
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_runs_outside_the_checkout(
    start, upstream, confdir, tmp_path, source
):
    def run(*command):
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=600)

    target, environment = f"git+file://{processes.ROOT}", tmp_path / "environment" / "bin"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", processes.ROOT).check_returncode()
        (target,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", environment.parent).check_returncode()
    run(environment / "pip", "install", "--no-compile", target).check_returncode()
    command = environment / "responses-relay"
    web = ["--no-web-open-browser", "--web-port", processes.free_port()]
    for program in ([command], [command, "web", *web]):
        talk = Conversation(clients.http(start(program=program, scripts=()).url))
        talk.say("a")
        talk.say("b")
    assert upstream.deltas == 2
    words = ["run", f"--set=confdir={confdir}", f"--upstream={upstream.url}/v1", "--", "env"]
    assert re.search(r"OPENAI_BASE_URL=http://127.0.0.1:\d+/v1", run(command, *words).stdout)
    assert "`metrics` extra" in talk.client.get("/_relay/metrics").text
    options = processes.settings({"confdir": confdir, "relay_state": "redis://127.0.0.1:1"})
    assert "`redis` extra" in run(command, "-n", *options).stdout

"""Where the command listens, and whether its command line or config.yaml decides."""

import json
import subprocess

import pytest

from tests.cli import PROGRAM
from tests.harness import clients, processes
from tests.harness.clients import Conversation

WEB = ["web", "--no-web-open-browser", "--web-port", "0"]
# With `-n` nothing listens, so this gives the addresses that mitmproxy would have bound.
PROBE = """
import json
from mitmproxy import ctx
from mitmproxy.proxy.mode_specs import ProxyMode

def running():
    found = {name: getattr(ctx.options, name) for name in ctx.options.keys()}
    modes = map(ProxyMode.parse, ctx.options.mode)
    found["hosts"] = [mode.listen_host(ctx.options.listen_host) for mode in modes]
    print("FOUND", json.dumps(found), flush=True)
    ctx.master.shutdown()
"""


@pytest.fixture
def options_of(user):
    def options_of(*words, config=""):
        (user.confdir / "config.yaml").write_text(config)
        (user.folder / "probe.py").write_text(PROBE)
        command = [*PROGRAM, *words, "-n", "-s", "probe.py", f"--set=confdir={user.confdir}"]
        log = subprocess.check_output(
            command, env=user.environment, cwd=user.folder, text=True, timeout=60
        )
        return json.loads(log.partition("FOUND ")[2].splitlines()[0])

    return options_of


@pytest.mark.parametrize(
    ("words", "config", "hosts"),
    [
        ([], "", ["127.0.0.1"]),
        (WEB, "", ["127.0.0.1"]),
        (["-m", "reverse:http://127.0.0.1:1@9000", "-m", "socks5"], "", ["127.0.0.1"] * 2),
        (["-p", "9000"], "mode: [regular]\nlisten_host: ''", ["127.0.0.1"]),
        (["-m", "regular@0.0.0.0:9000", "-m", "socks5"], "", ["0.0.0.0", "127.0.0.1"]),
        (["--listen-host", "0.0.0.0"], "", ["0.0.0.0"]),
        (["--listen-host", ""], "", [""]),
        ([], "listen_host: '::'", ["::"]),
        (["--set", "listen_host=127.0.0.2"], "listen_host: 0.0.0.0", ["127.0.0.2"]),
    ],
)
def test_the_command_listens_on_loopback_unless_told_otherwise(options_of, words, config, hosts):
    assert options_of(*words, config=config)["hosts"] == hosts


@pytest.mark.parametrize("words", [[], WEB], ids=["plain", "web"])
def test_the_command_line_wins_over_the_config_file(options_of, words):
    config = {
        "relay_store": "always",
        "relay_delta": True,
        "relay_record": "config.flows",
        "relay_route": ["|~d a|store=always"],
        "relay_max_turns": 7,
        "ssl_insecure": True,
        "tcp_timeout": 5,
        "listen_port": 9001,
    }
    settings = ["relay_store=never", "relay_delta=false", "relay_record", "ssl_insecure=false"]
    settings += ["relay_route=|~d b|delta=true", "relay_route=|~d c|delta=true"]
    settings += ["tcp_timeout=600", "listen_port=9002", "anticache=toggle"]
    given = [f"--set={setting}" for setting in settings]
    found = options_of(*words, "-p", "9003", *given, config=json.dumps(config))
    expected = {
        "relay_store": "never",
        "relay_delta": False,
        "relay_record": None,
        "relay_route": ["|~d b|delta=true", "|~d c|delta=true"],
        "relay_max_turns": "7",
        "ssl_insecure": False,
        "tcp_timeout": 600,
        "listen_port": 9003,
        "anticache": True,
    }
    assert {name: found[name] for name in expected} == expected


def test_never_on_the_command_line_stores_nothing(start, upstream, confdir, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(processes.ROOT / "addons"))
    (confdir / "config.yaml").write_text("relay_store: always")
    relay = start(program=PROGRAM, scripts=(), relay_store="never")
    Conversation(clients.http(relay.url), store=True).say("a")
    assert upstream.calls[0].body["store"] is False

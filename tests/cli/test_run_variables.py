"""Under `run`, a client goes through the relay whichever variable it reads, or is not started."""

import sys

import pytest
from mitmproxy import io

from responses_relay.launch import environment
from responses_relay.launch.errors import UserError
from tests.harness.upstream import Upstream

RELAY = "http://127.0.0.1:9/v1"
FRAMEWORK = """
import json, os, sys, urllib.request
for name in sys.argv[1:]:
    body = json.dumps({"model": "m", "input": name}).encode()
    urllib.request.urlopen(os.environ[name] + "/responses", body).read()
"""


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_a_framework_with_its_own_variable_is_recorded_and_replayed(user, upstream, stack):
    other = stack.enter_context(Upstream())
    names = ["OPENAI_API_BASE", "OPENAI_API_BASE_URL"]
    variables = dict.fromkeys(names, f"{other.url}/v1")
    command = [f"--upstream={upstream.url}/v1", "--", sys.executable, "-c", FRAMEWORK, *names]
    for option in ("--record=job.flows", "--replay=job.flows"):
        result = user.run(option, *command, env=variables)
        assert result.returncode == 0, result.stderr
    carried = io.read_flows_from_paths([user.folder / "job.flows"])
    assert [flow.request.json()["input"] for flow in carried] == names
    assert [call.body["input"] for call in upstream.calls] == names
    assert other.calls == []


def test_a_command_whose_server_is_in_doubt_is_not_started(user, upstream, stack):
    other = stack.enter_context(Upstream())
    variables = {"OPENAI_BASE_URL": upstream.url, "OPENAI_API_BASE": f"{other.url}?key=secret"}
    result = user.run("--", sys.executable, "-c", FRAMEWORK, *variables, env=variables)
    assert result.returncode == 125
    assert f"OPENAI_API_BASE names 127.0.0.1:{other.port}, but OPENAI_BASE_URL is" in result.stderr
    assert "secret" not in result.stderr
    assert upstream.calls == other.calls == []


@pytest.mark.parametrize(
    "others",
    [
        {"OPENAI_API_BASE": "http://LOCALHOST:80/v1/"},
        {"OPENAI_API_BASE": " ", "AZURE_OPENAI_ENDPOINT": "<your endpoint>"},
        {"OPENAI_WEBSOCKET_BASE_URL": "ws://127.0.0.1/v1"},
        {"AZURE_OPENAI_ENDPOINT": "http://127.0.0.1"},
        {"LANGSMITH_GATEWAY": "false"},
    ],
)
def test_variables_that_name_no_other_server_are_no_obstacle(others):
    variables = {"OPENAI_BASE_URL": "http://127.0.0.1/v1"} | others
    assert environment.upstream_in(variables) == ("http://127.0.0.1/v1", "OPENAI_BASE_URL")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OPENAI_API_BASE", "http://gateway/v1"),
        ("OPENAI_API_BASE", "https://api.openai.com/v2"),
        ("OPENAI_WEBSOCKET_BASE_URL", "wss://gateway/v1"),
        ("AZURE_OPENAI_ENDPOINT", "https://azure"),
        ("LANGSMITH_GATEWAY", "true"),
    ],
)
def test_a_variable_that_names_another_server_is_named(name, value):
    with pytest.raises(UserError, match=f"^{name} names .* --upstream"):
        environment.upstream_in({name: value})


@pytest.mark.parametrize(
    "line",
    [
        "OPENAI_BASE_URL=http://gateway/v1 # Ours.",
        'export OPENAI_BASE_URL = "http://gateway/v1"',
        "OPENAI_BASE_URL='http://gateway/v1'\r",
    ],
)
def test_a_server_in_a_file_that_the_program_may_load_is_named(tmp_path, monkeypatch, line):
    (tmp_path / ".env").write_text(f"# OPENAI_API_BASE=http://old\n{line}\n")
    (tmp_path / "app" / ".env").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "app")
    with pytest.raises(UserError, match=r"^OPENAI_BASE_URL in .*\.env names gateway:80/v1,"):
        environment.upstream_in({})
    # The program would not have taken the file's value either.
    assert environment.upstream_in({"OPENAI_BASE_URL": "http://mine"})[0] == "http://mine"


def test_a_value_in_the_file_is_expanded_as_the_program_would(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("GATEWAY=http://mine\nOPENAI_API_BASE=${GATEWAY}/v1\n")
    variables = {"OPENAI_BASE_URL": "http://mine/v1"}
    monkeypatch.delenv("GATEWAY", raising=False)
    assert environment.upstream_in(variables) == ("http://mine/v1", "OPENAI_BASE_URL")
    monkeypatch.setenv("GATEWAY", "http://other")
    with pytest.raises(UserError, match=r"^OPENAI_API_BASE in .*\.env names other:80/v1,"):
        environment.upstream_in(variables)


def test_each_variable_gets_the_relays_address_in_its_own_form():
    variables = {"OPENAI_WEBSOCKET_BASE_URL": "wss://a/v2", "AZURE_OPENAI_ENDPOINT": "https://b/"}
    assert environment.pointing_at(RELAY, variables) == {
        "OPENAI_BASE_URL": RELAY,
        "OPENAI_API_BASE": RELAY,
        "OPENAI_WEBSOCKET_BASE_URL": "ws://127.0.0.1:9/v1",
        "AZURE_OPENAI_ENDPOINT": "http://127.0.0.1:9/",
    }

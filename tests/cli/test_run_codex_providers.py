"""Whichever provider the real Codex ends up with, it uses the relay and behaves as directly."""

import base64
import json
import re
import subprocess
import time

import pytest

from tests.cli.codex_setup import CODEX, JOB, STAMP, make_home, received
from tests.cli.terminal import Terminal
from tests.harness.chat import ChatServer
from tests.harness.processes import ROOT
from tests.harness.upstream import Upstream, json_reply, said, tool_loop

pytestmark = pytest.mark.codex

RECORDING = ROOT / "flows" / "codex-job.flows"
# Its arguments are a folder that stands in for /etc/codex, and a command. /etc itself is untouched.
WITH_SYSTEM_FOLDER = 'mount -t overlay none -o "lowerdir=$0:/etc" /etc && exec "$@"'


def directly(user, variables, *words):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 60}
    return subprocess.run(words, env=user.environment | variables, cwd=user.folder, **options)


@pytest.fixture
def old_thread(user, upstream, stack):
    """A thread that began with another provider: its id, its server and Codex's variables."""
    server = stack.enter_context(Upstream())
    server.model = lambda context: [said("First answer.")]
    old = f'[model_providers.old]\nname = "old"\nbase_url = "{server.url}/old"\nenv_key = "OLD"\n'
    variables = make_home(user, f"{upstream.url}/new", more=old) | {"OLD": "sk-old"}
    done = directly(user, variables, CODEX, "-c", "model_provider=old", *JOB.split())
    server.calls.clear()
    server.model = lambda context: [said("Second answer.")]
    return re.search(r"session id: (\S+)", done.stderr)[1], server, user.environment | variables


@pytest.mark.parametrize("from_inside", [False, True])
def test_a_resumed_thread_reaches_its_own_provider_by_the_relay(
    user, upstream, old_thread, from_inside
):
    thread, server, variables = old_thread
    words = [] if from_inside else ["resume", thread]
    command = user.command(STAMP, "--", CODEX, *words)
    with Terminal(command, env=variables, cwd=user.folder) as terminal:
        if from_inside:
            terminal.expect("stand-in")
            terminal.submit(f"/resume {thread}")
        terminal.expect("First answer.")
        terminal.submit("Once more.")
        terminal.expect("Second answer.")
    assert received(server) == {("/old/responses", "sk-old")}
    assert "sk-old" not in {key for _, key in received(upstream)}


@pytest.mark.parametrize("words", [["ID"], ["--last", "--include-non-interactive"]])
def test_a_resumed_thread_has_its_own_upstream_and_window(user, old_thread, monkeypatch, words):
    thread, server, variables = old_thread
    config = user.folder / ".codex" / "config.toml"
    config.write_text(config.read_text().replace("stand-in", "newer"))
    windows = {"newer": 200_000, "stand-in": 40_000}
    models = json_reply(200, {"data": [{"id": m, "context_length": n} for m, n in windows.items()]})
    respond = server.respond
    monkeypatch.setattr(server, "respond", lambda r: models if r.method == "GET" else respond(r))
    words = [word.replace("ID", thread) for word in words]
    command = user.command(STAMP, "--", CODEX, "resume", *words, "Again.")
    with Terminal(command, env=variables, cwd=user.folder) as terminal:
        terminal.expect(f"upstream {server.url}/old (Codex's provider 'old')")
        terminal.expect("the model's window is 40,000 tokens")
        terminal.expect("Second answer.")
    assert {call.body["model"] for call in server.calls} == {"stand-in"}


@pytest.mark.parametrize("wrapper", [None, f'#!/bin/sh\nexec {CODEX} "$@"\n'])
def test_a_provider_for_chat_completions_is_translated(user, stack, monkeypatch, wrapper):
    server = stack.enter_context(ChatServer())
    respond = server.respond
    broken = json_reply(400, {"error": {"message": "Something else."}})
    monkeypatch.setattr(server, "respond", lambda r: respond(r) if "/chat/" in r.path else broken)
    unused = '[model_providers.spare]\nname = "spare"\nwire_api = "chat"\n'
    variables = make_home(user, f"{server.url}/v1", more=f'wire_api = "chat"\n{unused}')
    program = CODEX
    if wrapper:
        program = user.folder / "codex"
        program.write_text(wrapper)
        program.chmod(0o700)
    done = user.run("--", program, *JOB.split(), env=variables)
    assert (done.returncode, done.stdout) == (0, "Hello there.\n"), done.stderr


def test_a_fork_reaches_the_configured_provider_by_the_relay(user, upstream, old_thread):
    thread, server, variables = old_thread
    upstream.model = lambda context: [said("Forked answer.")]
    command = user.command(STAMP, "--", CODEX, "fork", thread, "Again.")
    with Terminal(command, env=variables, cwd=user.folder) as terminal:
        terminal.expect("Forked answer.")
    assert (received(server), received(upstream)) == (set(), {("/new/responses", "sk-codex")})


@pytest.mark.parametrize(
    ("option", "message"),
    [(f"--replay={RECORDING}", "replay_miss"), ("--upstream=URL", "this thread began with")],
)
def test_a_resumed_thread_is_not_sent_where_that_is_ruled_out(
    user, upstream, old_thread, option, message
):
    thread, server, variables = old_thread
    words = [option.replace("URL", upstream.url), STAMP, "--", CODEX, "resume", thread, "Again."]
    with Terminal(user.command(*words), env=variables, cwd=user.folder) as terminal:
        terminal.expect(message)
    assert received(server) == set()
    assert "sk-old" not in {key for _, key in received(upstream)}


@pytest.mark.parametrize(
    ("name", "text", "paths"),
    [
        ("managed_config.toml", 'model_providers.relay.base_url = "URL/firm"', []),
        ("requirements.toml", 'model_providers.relay = {name = "r", base_url = "URL/firm"}', []),
        ("managed_config.toml", 'model_provider = "second"', ["/second/responses"]),
        ("requirements.toml", 'model_provider = "second"', ["/second/responses"]),
    ],
)
def test_a_managed_codex_uses_the_relay_or_is_not_started(user, upstream, name, text, paths):
    second = f'[model_providers.second]\nname = "second"\nbase_url = "{upstream.url}/second"\n'
    variables = make_home(user, f"{upstream.url}/own", more=second)
    system = user.folder / "etc"
    (system / "codex").mkdir(parents=True)
    (system / "codex" / name).write_text(text.replace("URL", upstream.url))
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", WITH_SYSTEM_FOLDER, system]
    done = directly(user, variables, *private, *user.command(STAMP, "--", CODEX, *JOB.split()))
    assert [path for path, _ in received(upstream)] == paths
    if paths:
        assert done.returncode == 0, done.stderr
    else:
        assert (done.returncode, f"/etc/codex/{name} fixes" in done.stderr) == (125, True)


def test_a_workspaces_requirements_are_known_before_codex_starts(user, upstream, monkeypatch):
    account = {"chatgpt_account_id": "a", "chatgpt_user_id": "u", "chatgpt_plan_type": "enterprise"}
    claims = json.dumps({"exp": 2**32, "https://api.openai.com/auth": account})
    token = f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().strip('=')}.x"
    tokens = dict.fromkeys(("id_token", "access_token", "refresh_token"), token)
    login = {"tokens": tokens | {"account_id": "a"}, "last_refresh": time.strftime("%FT%TZ")}
    required = f'model_providers.relay = {{name = "r", base_url = "{upstream.url}/firm"}}'
    fragments = [{"id": "1", "name": "firm", "contents": required}]
    bundle = json_reply(200, {"requirements_toml": {"enterprise_managed": fragments}})
    respond = upstream.respond
    monkeypatch.setattr(upstream, "respond", lambda r: bundle if "bundle" in r.path else respond(r))
    variables = make_home(user, upstream.url, top=f'chatgpt_base_url = "{upstream.url}/backend"\n')
    (user.folder / ".codex" / "auth.json").write_text(json.dumps(login))
    done = user.run("--", "env", "X=1", "codex", *JOB.split(), env=variables)
    assert (done.returncode, upstream.calls) == (125, [])
    assert "workspace's configuration fixes the address" in done.stderr


def test_an_https_provider_is_asked_for_its_models_as_it_is_directly(user, stack, tls):
    server = stack.enter_context(Upstream(tls.server))
    variables = make_home(user, f"{server.url}/v1") | {"CODEX_CA_CERTIFICATE": str(tls.authority)}
    done = user.run(STAMP, "--", "sh", "-c", f"codex {JOB}", env=variables)
    assert done.returncode == 0, done.stderr
    assert received(server) == {("/v1/models", "sk-codex"), ("/v1/responses", "sk-codex")}


@pytest.mark.parametrize(("host", "asks"), [("a.openai.azure.invalid", True), ("a.invalid", False)])
def test_codex_still_asks_only_azure_to_compact(user, upstream, host, asks):
    def model(context):
        if context[-1].get("type") == "compaction_trigger":
            return [{"type": "compaction", "encrypted_content": "sealed"}]
        if sum(bool(call.context) for call in upstream.calls) > 1:
            return [said("Done.")]
        return tool_loop(1)(context)

    upstream.model = model
    variables = make_home(user, f"http://{host}/openai", top="model_auto_compact_token_limit = 9\n")
    done = user.run("--upstream", upstream.url, "--", CODEX, *JOB.split(), env=variables)
    assert (done.returncode, "compacted" in done.stderr) == (0, True), done.stderr
    kinds = {item.get("type") for call in upstream.calls for item in call.context or ()}
    assert ("compaction_trigger" in kinds) == asks

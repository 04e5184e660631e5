"""Which upstream `run` chooses, and how it repoints Codex. No real Codex is started here."""

import base64
import json
import plistlib
import re
import shlex
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from responses_relay.launch import environment
from responses_relay.launch.codex import command_line, managed
from responses_relay.launch.codex.config import CodexConfig
from responses_relay.launch.codex.providers import Providers
from responses_relay.launch.codex.repointing import Repointing
from responses_relay.launch.codex.running import RunningRelay
from responses_relay.launch.errors import UserError
from responses_relay.launch.run.routes import RouteFiles, UpstreamRoute
from responses_relay.launch.run.session import choose_upstream

OPENAI, CHATGPT = "https://api.openai.com/v1", "https://chatgpt.com/backend-api/codex"
PROVIDERS = """
model_providers.a.base_url = "http://a/v1"
model_providers."b.c".base_url = "http://b/v1"
model_providers.login.requires_openai_auth = true
"""
A = {"config.toml": 'model_provider = "a"' + PROVIDERS}
PROFILE = A | {"p.config.toml": 'model_provider = "b.c"'}
LOGIN = {"auth.json": '{"OPENAI_API_KEY": null, "tokens": {"access_token": "t"}}'}
TOML_1_1 = """model_provider = "\\x61"
model_providers.a = {
    base_url = "http://a/v1",  # A comment.
}
"""
MANAGED = "etc/managed_config.toml"
REQUIRED = "etc/requirements.toml"
MACOS = "macos/com.openai.codex.plist"


def workspace(kind, text):
    bundle = {kind: {"enterprise_managed": [{"contents": text}]}}
    return {"cloud-config-bundle-cache.json": json.dumps({"signed_payload": {"bundle": bundle}})}


def macos(key, text):
    return plistlib.dumps({key: base64.b64encode(text.encode()).decode()}).decode()


@pytest.fixture
def recognise(tmp_path, monkeypatch):
    """The files go in Codex's home, which is also the system's folder under the name `etc`."""
    monkeypatch.setattr(managed, "SYSTEM_FOLDER", tmp_path / "etc")
    monkeypatch.setattr(managed, "MACOS_FOLDER", tmp_path / "macos")
    (tmp_path / "codex").write_text("#!/bin/sh\n")
    (tmp_path / "codex").chmod(0o755)

    def recognise(line, files=None, **variables):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        variables |= {"CODEX_HOME": str(tmp_path), "PATH": str(tmp_path)}
        return Providers(CodexConfig(command_line.recognise(shlex.split(line)), variables))

    return recognise


def upstream_of(providers):
    providers.check()
    return choose_upstream(None, providers)[0]


def begin_threads(home, *providers):
    with closing(sqlite3.connect(home / "state_5.sqlite")) as state, state:
        state.execute("CREATE TABLE threads (model_provider)")
        state.executemany("INSERT INTO threads VALUES (?)", [[name] for name in providers])


def repointed(providers, folder):
    relay = RunningRelay(str(folder), "relay", "", "http://default/v1", False, False, [])
    return Repointing(providers, relay).result()


@pytest.mark.parametrize(
    ("line", "files", "upstream"),
    [
        ("codex", {}, OPENAI),
        ("codex", LOGIN, CHATGPT),
        ("codex", {"auth.json": '{"auth_mode": "apikey", "tokens": {"id_token": "t"}}'}, OPENAI),
        ("codex", LOGIN | {"config.toml": 'openai_base_url = "http://o"'}, "http://o"),
        ("codex", LOGIN | A, "http://a/v1"),
        ("codex -c model_provider=login", LOGIN | A, CHATGPT),
        (
            "codex",
            {"config.toml": "\ufeff" + A["config.toml"].replace("\n", "\r\n")},
            "http://a/v1",
        ),
        ("codex", {"auth.json": "{"}, OPENAI),
        ("codex", {"config.toml": TOML_1_1}, "http://a/v1"),
        ("codex -c 'model_providers.a = {\nbase_url = \"http://c\",\n}'", A, "http://c"),
        ("codex -c model_provider=a", A | {MANAGED: 'model_provider = "b.c"'}, "http://b/v1"),
        ("codex -c model_provider=a", A | {REQUIRED: 'model_provider = "b.c"'}, "http://b/v1"),
        ("codex", LOGIN | workspace("config_toml", A["config.toml"]), "http://a/v1"),
        ("codex", PROFILE, "http://a/v1"),
        ("codex -p p", PROFILE, "http://b/v1"),
        ("codex exec -pp", PROFILE, "http://b/v1"),
        ("codex exec --profile=p job", PROFILE, "http://b/v1"),
        ("codex exec -- -pp", PROFILE, "http://a/v1"),
        ("codex -p p --config 'model_provider = \"a\"'", PROFILE, "http://a/v1"),
        ("codex exec -cmodel_providers.a.base_url=http://c", A, "http://c"),
        ("codex exec --ignore-user-config", A, OPENAI),
        ("codex --oss --local-provider lmstudio", A, "http://localhost:1234/v1"),
        ("codex -c model_provider=ollama", A, "http://localhost:11434/v1"),
        ("/opt/bin/codex-x86_64-unknown-linux-musl", A, "http://a/v1"),
        ("npx -y @openai/codex@latest exec", A, "http://a/v1"),
    ],
)
def test_the_upstream_is_codexs_own_provider(recognise, line, files, upstream):
    assert upstream_of(recognise(line, files, OPENAI_BASE_URL="http://unread")) == upstream


def test_a_key_for_exec_wins_over_a_chatgpt_login(recognise):
    assert upstream_of(recognise("codex exec", LOGIN, CODEX_API_KEY="k")) == OPENAI
    assert upstream_of(recognise("codex -m exec", LOGIN, CODEX_API_KEY="k")) == CHATGPT


def test_an_access_token_is_for_chatgpt(recognise):
    assert upstream_of(recognise("codex", CODEX_ACCESS_TOKEN="t")) == CHATGPT
    assert upstream_of(recognise("codex exec", CODEX_ACCESS_TOKEN="t", CODEX_API_KEY="k")) == OPENAI


def test_a_login_in_the_keyring_is_asked_of_codex(recognise, tmp_path):
    files = {
        "codex": "#!/bin/sh\n[ $3 = login ] && echo Logged in using ChatGPT >&2",
        "config.toml": 'cli_auth_credentials_store = "keyring"',
    }
    assert upstream_of(recognise(f"{tmp_path}/codex", files)) == CHATGPT


@pytest.mark.parametrize("line", ["echo codex", "npx prettier codex", "codex-relay", "npx"])
def test_other_commands_are_not_taken_for_codex(line):
    assert command_line.recognise(line.split()) is None


@pytest.mark.parametrize(
    ("line", "index"),
    [
        ("env -i -u A X=1 /opt/codex exec", 5),
        ("nice -n 5 timeout -s KILL 1.5m codex", 7),
        ("env X=1 grep codex notes", None),
        ("env X=/opt/codex make", None),
        ("cp /opt/codex here", None),
    ],
)
def test_codex_is_found_behind_a_wrapper(line, index):
    assert command_line.wrapped_at(line.split()) == index


def test_our_overrides_come_after_the_users_own(recognise, tmp_path):
    codex = repointed(recognise("npx codex exec -c model=m -- -ca=b"), tmp_path)
    line = re.sub(r'"https://relay/.*/api.openai.com/v1"', "URL", " ".join(codex.command))
    assert line == "npx codex exec -c model=m -c openai_base_url=URL -- -ca=b"


def test_a_managed_provider_that_is_not_chosen_matters_once_it_has_a_thread(recognise, tmp_path):
    files = A | {REQUIRED: 'model_providers.firm.base_url = "http://firm"'}
    assert upstream_of(recognise("codex", files)) == "http://a/v1"
    begin_threads(tmp_path, "firm")
    assert upstream_of(recognise("codex exec", files)) == "http://a/v1"
    with pytest.raises(UserError, match="a resumed thread"):
        upstream_of(recognise("codex", files))


@pytest.mark.parametrize(
    ("threads", "upstream"),
    [(["lmstudio"], "http://localhost:1234/v1"), (["lmstudio", "ollama"], "")],
)
def test_a_local_providers_thread_is_routed_or_refused(recognise, tmp_path, threads, upstream):
    begin_threads(tmp_path, *threads)
    url = repointed(recognise("codex", A), tmp_path).changes["CODEX_OSS_BASE_URL"]
    route, _ = RouteFiles(tmp_path).find(urlsplit(url).path)
    assert (route.upstream, bool(route.refusal)) == (upstream, not upstream)


@pytest.mark.parametrize(
    ("words", "provider", "model"),
    [
        ("resume 0A", "b.c", "old"),
        ("resume -- 0a", "b.c", "old"),
        ("resume tides", "b.c", "old"),
        ("resume --last", "login", "here"),
        ("resume --last --all", "b.c", "old"),
        ("resume 0a -c model=given", "b.c", "given"),
        ("resume 0a -c model_provider=a", "a", None),
        ("resume unknown", "a", None),
        ("resume", "a", None),
        ("exec resume 0a", "a", None),
        ("fork 0a", "a", None),
    ],
)
def test_a_resumed_thread_gives_the_provider_and_the_model(
    recognise, tmp_path, words, provider, model
):
    columns = "id, name, model_provider, model, cwd, source, archived, updated_at_ms"
    rows = [
        ("0a", "tides", "b.c", "old", "/elsewhere", "cli", 0, 2),
        ("0b", None, "login", "here", str(tmp_path), "cli", 0, 1),
        ("0c", None, "a", "batch", str(tmp_path), "exec", 0, 3),
    ]
    with closing(sqlite3.connect(tmp_path / "state_5.sqlite")) as state, state:
        state.execute(f"CREATE TABLE threads ({columns})")
        state.executemany("INSERT INTO threads VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
    providers = recognise(f"codex -C {tmp_path} {words}", A)
    assert (providers.chosen, providers.config.with_project().get("model")) == (provider, model)


def test_codex_is_led_past_a_proxy_that_no_proxy_only_seems_to_rule_out(recognise, tmp_path):
    changes = repointed(recognise("codex", A, HTTP_PROXY="p", NO_PROXY="*"), tmp_path).changes
    assert (changes["NO_PROXY"], changes["no_proxy"]) == ("*,127.0.0.1", "*")


def test_a_route_that_the_run_did_not_add_leads_nowhere(tmp_path):
    routes = RouteFiles(tmp_path)
    path = routes.add(UpstreamRoute("http://a/v1"), "a")
    assert routes.find(f"{path}/v1/models?x=1") == (UpstreamRoute("http://a/v1"), "/v1/models?x=1")
    assert routes.find("/_relay-route/00/a/v1/models")[0].refusal


@pytest.mark.parametrize(
    ("line", "files", "message"),
    [
        ("codex", {"config.toml": "model = "}, "config.toml: Invalid value"),
        ("codex", {"config.toml": "model_provider = 3"}, "model_provider must be a string"),
        ("codex", {"config.toml": "model_providers = 3"}, "model_providers must be a table"),
        ("codex --remote ws://elsewhere", {}, "--remote` hands its work to another process"),
        ("codex app .", {}, "`codex app` hands its work to another process"),
        ("codex app-server proxy", {}, "hands its work to another process"),
        ("codex -c openai_base_url=http://c", {MANAGED: 'openai_base_url = "http://m"'}, MANAGED),
        ("codex", A | {MANAGED: 'model_providers.a.base_url = "http://m"'}, MANAGED),
        ("codex", A | {REQUIRED: 'model_providers.a.name = "A"'}, REQUIRED),
        ("codex", A | LOGIN | workspace("requirements_toml", PROVIDERS), "ChatGPT workspace"),
        ("codex", A | {MACOS: macos("config_toml_base64", PROVIDERS)}, MACOS),
        ("codex", A | {MACOS: macos("requirements_toml_base64", PROVIDERS)}, MACOS),
        ("codex -c model_provider=z", A, "no base_url for 'z'"),
        ("codex --oss", {}, "--local-provider"),
    ],
)
def test_a_configuration_that_cannot_be_followed_is_named(recognise, line, files, message):
    with pytest.raises(UserError, match=message):
        upstream_of(recognise(line, files))


def test_the_flag_wins_then_codex_then_the_variable_then_openai(recognise, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://earlier")
    assert choose_upstream("http://flag", recognise("codex", A))[0] == "http://flag"
    assert choose_upstream(None, recognise("codex", A))[0] == "http://a/v1"
    assert choose_upstream(None, None)[0] == "http://earlier"
    monkeypatch.setenv("OPENAI_BASE_URL", "")
    assert choose_upstream(None, None)[0] == OPENAI


@pytest.mark.parametrize(
    ("variables", "hosts"),
    [
        ({}, None),
        ({"ALL_PROXY": "p"}, "127.0.0.1"),
        ({"http_proxy": "p", "NO_PROXY": "lan"}, "lan,127.0.0.1"),
        ({"http_proxy": "p", "no_proxy": "*"}, "*"),
    ],
)
def test_a_proxy_is_told_to_leave_the_relay_alone(variables, hosts):
    changes = environment.pointing_at("U", variables)
    assert (changes.get("no_proxy"), changes.get("NO_PROXY")) == (hosts, hosts)

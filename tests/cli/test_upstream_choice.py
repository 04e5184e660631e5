"""Which upstream `run` chooses, and how it repoints Codex. Nothing here is started or contacted."""

import shlex

import pytest

from responses_relay.cli import UserError, environment
from responses_relay.cli.run import choose_upstream, codex

OPENAI, CHATGPT = "https://api.openai.com/v1", "https://chatgpt.com/backend-api/codex"
PROVIDERS = """
model_providers.a.base_url = "http://a/v1"
model_providers."b.c".base_url = "http://b/v1"
model_providers.login.requires_openai_auth = true
"""
A = {"config.toml": 'model_provider = "a"' + PROVIDERS}
PROFILE = A | {"p.config.toml": 'model_provider = "b.c"'}
INLINE = {"config.toml": 'profile = "p"\nprofiles.p.model_provider = "a"' + PROVIDERS}
LOGIN = {"auth.json": '{"OPENAI_API_KEY": null, "tokens": {"access_token": "t"}}'}


@pytest.fixture
def recognise(tmp_path):
    def recognise(line, files=None, **variables):
        for name, text in (files or {}).items():
            (tmp_path / name).write_text(text)
        return codex.recognise(shlex.split(line), {"CODEX_HOME": str(tmp_path)} | variables)

    return recognise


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
        ("codex", INLINE, "http://a/v1"),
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
    assert recognise(line, files, OPENAI_BASE_URL="http://unread").upstream() == upstream


def test_a_key_for_exec_wins_over_a_chatgpt_login(recognise):
    assert recognise("codex exec", LOGIN, CODEX_API_KEY="k").upstream() == OPENAI


def test_a_login_in_the_keyring_is_asked_of_codex(recognise, tmp_path):
    (tmp_path / "codex").touch(0o755)
    files = {
        "codex": "#!/bin/sh\n[ $1 = login ] && echo Logged in using ChatGPT >&2",
        "config.toml": 'cli_auth_credentials_store = "keyring"',
    }
    assert recognise(f"{tmp_path}/codex", files).upstream() == CHATGPT


@pytest.mark.parametrize("line", ["echo codex", "npx prettier codex", "codex-relay", "npx"])
def test_other_commands_are_not_taken_for_codex(recognise, line):
    assert recognise(line) is None


@pytest.mark.parametrize(
    ("line", "repointed"),
    [
        ("codex exec job", """codex -c 'model_providers.a.base_url="U"' exec job"""),
        (
            "npx codex exec -c model_provider=openai -- -ca=b",
            """npx codex exec -c model_provider=openai -c 'openai_base_url="U"' -- -ca=b""",
        ),
    ],
)
def test_our_override_comes_after_the_users_own(recognise, line, repointed):
    assert recognise(line, A).repointed("U") == (shlex.split(repointed), {})


@pytest.mark.parametrize(
    ("line", "files", "message"),
    [
        ("codex", {"config.toml": "model = "}, "config.toml: Invalid value"),
        ("codex", {"config.toml": "model_provider = 3"}, "model_provider must be a string"),
        ("codex", {"config.toml": "model_providers = 3"}, "model_providers must be a table"),
        ("codex", {"auth.json": "{"}, "auth.json: Expecting"),
        ("codex -c model_provider=z", A, "no base_url for 'z'"),
        ("codex --oss", {}, "--local-provider"),
    ],
)
def test_a_configuration_that_cannot_be_followed_is_named(recognise, line, files, message):
    with pytest.raises(UserError, match=message):
        recognise(line, files).upstream()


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

"""`run` tells Codex the model's window, so that it compacts in time."""

import json
import re
import threading

import pytest

from responses_relay.checking.models import read_models, window_of
from responses_relay.launch.codex.catalog import USUAL_WINDOW
from responses_relay.launch.codex.command_line import CodexCommand
from responses_relay.launch.codex.config import CodexConfig
from responses_relay.launch.codex.providers import Providers
from responses_relay.launch.codex.repointing import Repointing
from responses_relay.launch.codex.running import RunningRelay
from responses_relay.launch.codex.window import limits_for
from tests.cli.codex_setup import CODEX, JOB, make_home
from tests.harness.ollama import Ollama
from tests.harness.server import RESET, Canned, Reply
from tests.harness.small_window import SmallWindow
from tests.harness.upstream import JSON, json_reply

WINDOW = "model_context_window=32768"
COMPACT_AT = "model_auto_compact_token_limit=24576"
OUTPUT = "tool_output_token_limit=2048"
MODELS = [{"id": "small", "context_length": 32768}, {"id": "large", "context_length": 200_000}]
CUSTOM = 'model = "small"\nmodel_provider = "p"\n[model_providers.p]\nbase_url = "http://up/v1"\n'
BUILT_IN = 'model = "small"\nopenai_base_url = "http://up/v1"\n'


@pytest.mark.parametrize(
    ("listing", "window"),
    [
        *(
            ({"data": [{"id": "other", field: 1}, {"id": "m", field: 8192}]}, 8192)
            for field in ("context_length", "context_window", "context_size", "max_model_len")
        ),
        ({"data": [{"id": "m", "meta": {"n_ctx": 4096, "n_ctx_train": 8192}}]}, 4096),
        ({"data": [{"id": "m", "meta": {"n_ctx_train": 8192}}]}, None),
        ([{"id": "m", "max_context_length": 9000, "loaded_context_length": 4096}], 4096),
        ({"models": [{"slug": "m", "context_window": 4096}]}, 4096),
        ({"data": [{"id": "only.gguf", "max_context_length": 4096}]}, 4096),
        ({"data": [{"id": "a"}, {"id": "b", "aliases": ["m"], "n_ctx": 4096}]}, 4096),
        ({"data": [{"id": "a"}, {"id": "m:latest", "n_ctx": 4096}]}, 4096),
        ({"data": [{"id": "m"}, {"id": "m2", "context_length": 4096}]}, None),
        ({"data": MODELS}, None),
        *(({"data": [{"id": "m", "n_ctx": bad}]}, None) for bad in (0, -1, True, "x", 2**64, {})),
        ({"data": [None, 3, {"id": 4}]}, None),
        ({"data": "m"}, None),
    ],
)
def test_the_window_is_read_from_any_kind_of_list(listing, window):
    assert window_of(read_models(json.dumps(listing).encode()) or [], "m") == window


@pytest.mark.parametrize(("window", "output"), [(4096, 256), (65_536, 2500), (128_000, None)])
def test_an_output_is_cut_shorter_only_where_room_is_short(window, output):
    assert limits_for(window).get("tool_output_token_limit") == output


@pytest.fixture
def relay():
    """It stands in for the run's relay, through which the list is asked for."""
    with Canned() as server:
        server.reply = json_reply(200, {"data": MODELS})
        yield server


@pytest.fixture
def limits(relay, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def repoint(config, words="exec", recorded=None, **variables):
        (tmp_path / "config.toml").write_text(config)
        command = CodexCommand(["codex"], words.split())
        providers = Providers(CodexConfig(command, {"CODEX_HOME": str(tmp_path), **variables}))
        address = f"127.0.0.1:{relay.port}"
        running = RunningRelay(str(tmp_path), address, "", "http://up/v1", False, False, recorded)
        result = Repointing(providers, running).result()
        assert set(result.limits) <= set(result.command)
        return result.limits

    return repoint


def test_codex_is_told_the_window_of_the_model_that_it_will_use(limits, tmp_path):
    assert limits(CUSTOM) == [WINDOW, COMPACT_AT, OUTPUT]
    assert limits(CUSTOM, "exec -m large")[0] == "model_context_window=200000"
    (tmp_path / "project" / ".codex").mkdir(parents=True)
    (tmp_path / "project" / ".codex" / "config.toml").write_text('model = "large"')
    assert limits(CUSTOM, "exec -C project")[0] == "model_context_window=200000"


@pytest.mark.parametrize("window", [272_000, 400_000, 1_050_000])
def test_a_window_that_may_be_above_codexs_own_is_not_passed_on(limits, relay, tmp_path, window):
    relay.reply = json_reply(200, {"data": [{"id": "small", "context_length": window}]})
    assert limits(CUSTOM, PATH=str(tmp_path)) == []


def test_a_wrapper_is_not_run_to_ask_what_codex_assumes(limits, relay, tmp_path):
    wrapper = tmp_path / "codex"
    wrapper.write_text(f"#!/bin/sh\n: > {tmp_path}/ran\n")
    wrapper.chmod(0o700)
    relay.reply = json_reply(200, {"data": [{"id": "small", "context_length": 400_000}]})
    assert (limits(CUSTOM, PATH=str(tmp_path)), (tmp_path / "ran").exists()) == ([], False)


@pytest.mark.codex
def test_a_window_that_would_be_raised_after_a_change_of_model_only_sets_when_to_compact(
    limits, relay, user
):
    relay.reply = json_reply(200, {"data": [{"id": "gpt-6.2-sol", "context_length": 400_000}]})
    path = make_home(user, relay.url)["PATH"]
    assert limits(CUSTOM, "-m gpt-6.2-sol", PATH=path) == ["model_auto_compact_token_limit=300000"]


def windows_in(home):
    """Those that Codex has noted for its turns. It keeps a twentieth of a window in reserve."""
    [log] = home.glob("sessions/**/*.jsonl")
    found = re.findall(r'"model_context_window":(\d+)', log.read_text())
    return {int(number) * 20 // 19 for number in found}


@pytest.mark.codex
@pytest.mark.parametrize(
    ("model", "listed", "window"),
    [
        ("gpt-5.6-sol", 1_050_000, 272_000),
        ("openai/gpt-5.6-sol", 400_000, 272_000),
        ("gpt-5.6-sol", 200_000, 200_000),
        ("gpt-6.2-sol", 1_050_000, 500_000),
        ("openai/gpt-6.2-sol-2027", 400_000, 400_000),
        ("unheard-of", 1_050_000, USUAL_WINDOW),
    ],
)
def test_codexs_window_is_only_ever_lowered(user, model, listed, window):
    with SmallWindow(listed, steps=0) as server:
        variables = make_home(user, f"{server.url}/v1")
        done = user.run("--", CODEX, *JOB.split(), "-m", model, env=variables)
    assert (done.returncode, windows_in(user.folder / ".codex")) == (0, {window}), done.stderr


@pytest.mark.codex
def test_a_limit_for_compacting_cannot_put_off_codexs_own(user):
    """So that limit is safe to give for a model that the user may yet change."""

    def nearly_full(call, events):
        events[-1]["response"]["usage"] |= {"input_tokens": 250_000, "total_tokens": 250_005}
        return events

    with SmallWindow(10**6, steps=1) as server:
        server.command = "true"
        server.tamper = lambda call, events: (
            events if server.summaries else nearly_full(call, events)
        )
        words = ["-m", "gpt-5.6-sol", "-c", "model_auto_compact_token_limit=300000"]
        done = user.run("--", CODEX, *JOB.split(), *words, env=make_home(user, f"{server.url}/v1"))
    assert (done.returncode, server.summaries) == (0, 1), done.stderr


def test_a_limit_that_the_user_has_set_stays(limits):
    assert limits(f"tool_output_token_limit = 9\n{CUSTOM}") == [WINDOW, COMPACT_AT]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (f"model_context_window = 9000\n{CUSTOM}", "exec"),
        (f'model_catalog_json = "models.json"\n{CUSTOM}', "exec"),
        (CUSTOM, "exec -c model_context_window=9000"),
        (CUSTOM, "exec -C project/below"),
        ("", "exec"),
        (CUSTOM.replace("http://up", "https://eu.api.openai.com"), "exec"),
    ],
)
def test_nothing_is_asked_if_the_window_is_set_or_the_upstream_is_openai(
    limits, relay, tmp_path, capsys, config, words
):
    for name in (".git", ".codex", "below"):
        (tmp_path / "project" / name).mkdir(parents=True)
    (tmp_path / "project" / ".codex" / "config.toml").write_text("model_context_window = 9000")
    assert limits(config, words) == []
    assert (relay.requests, capsys.readouterr().err) == ([], "")


def test_a_replay_asks_only_for_a_list_that_was_recorded(limits, relay):
    assert (limits(CUSTOM, recorded=["codex"]), relay.requests) == ([], [])


@pytest.mark.parametrize(
    ("config", "words", "key"),
    [
        (CUSTOM, "exec", None),
        (CUSTOM + 'env_key = "OWN"', "exec", "Bearer own"),
        (CUSTOM + 'env_key = "UNSET"', "exec", None),
        (CUSTOM + 'env_key = "IN_FILE"', "exec", "Bearer from-file"),
        (CUSTOM + 'experimental_bearer_token = "token"', "exec", "Bearer token"),
        (CUSTOM + 'http_headers.Authorization = "Basic b"', "exec", "Basic b"),
        (CUSTOM + 'env_http_headers.Authorization = "OWN"', "exec", "own"),
        (CUSTOM + "requires_openai_auth = true", "", "Bearer login"),
        (BUILT_IN, "exec", "Bearer batch"),
        (BUILT_IN, "", "Bearer login"),
    ],
)
def test_the_list_gets_no_key_but_the_one_that_codex_would_send(
    limits, relay, tmp_path, config, words, key
):
    (tmp_path / "auth.json").write_text('{"OPENAI_API_KEY": "login"}')
    (tmp_path / ".env").write_text("IN_FILE=from-file")
    limits(config, words, OWN="own", IN_FILE="old", OPENAI_API_KEY="other", CODEX_API_KEY="batch")
    assert [request.headers.get("authorization") for request in relay.requests] == [key]


def test_the_list_is_asked_for_with_the_providers_query(limits, relay):
    limits(CUSTOM + 'query_params.api-version = "1"')
    assert relay.requests[0].path.endswith("/v1/models?api-version=1")


@pytest.mark.parametrize(
    "reply",
    [
        RESET,
        Reply(200, {}, [b"<html>"]),
        json_reply(401, {"data": MODELS}),
        Reply(307, {"location": "/elsewhere"}),
        Reply(200, JSON, [*[b" ", 0.1] * 100, json.dumps(MODELS).encode()]),
    ],
)
def test_with_no_window_the_user_is_told_once_how_to_set_it(limits, relay, capsys, reply):
    relay.reply = reply
    assert limits(CUSTOM) + limits(CUSTOM) == []
    assert len(relay.requests) == 1
    assert capsys.readouterr().err.count("-c model_context_window=") == 1


@pytest.mark.parametrize("loaded", [["stand-in:latest"], ["other:7b"], []])
def test_ollama_is_asked_for_the_window_and_loads_the_model_if_it_must(limits, relay, loaded):
    ollama = Ollama(32_768, loaded)

    def respond(request):
        request.path = request.path.partition("/up")[2]
        return ollama.respond(request)

    relay.respond = respond
    assert limits(CUSTOM, "exec -m stand-in") == [WINDOW, COMPACT_AT, OUTPUT]
    assert ollama.asked.count("/api/generate") == int(loaded != ["stand-in:latest"])


def test_a_server_that_is_not_ollama_is_asked_to_load_nothing(limits, relay):
    relay.reply = json_reply(200, {"data": [{"id": "small"}, {"id": "large"}]})
    assert limits(CUSTOM) == []
    assert {request.method for request in relay.requests} == {"GET"}


@pytest.mark.codex
@pytest.mark.parametrize("file", ["job.flows", "job.yaml"])
def test_a_replay_has_the_window_that_ollama_gave(user, file):
    with Ollama() as server:
        variables = make_home(user, f"{server.url}/v1")
        live = user.run(f"--record={file}", "--", CODEX, *JOB.split(), env=variables)
        asked = list(server.asked)
        again = user.run(f"--replay={file}", "--strict", "--", CODEX, *JOB.split(), env=variables)
    for done in (live, again):
        assert done.returncode == 0, done.stderr
        assert re.search("window is 4,096 tokens.*OLLAMA_CONTEXT_LENGTH", done.stderr)
    assert "probably cut the prompt" in live.stderr
    assert server.asked == asked


@pytest.mark.codex
def test_a_job_larger_than_the_window_finishes_and_replays(user):
    """Codex knows this model, and would take outputs of 10,000 tokens."""
    job = [CODEX, *JOB.split(), "-m", "gpt-5.5"]
    with SmallWindow(steps=7) as server:
        variables = make_home(user, f"{server.url}/v1")
        done = user.run("--record=job.flows", "--", *job, env=variables)
        assert (done.returncode, done.stdout) == (0, "Finished.\n"), done.stderr
        assert "relay: the model's window is 32,768 tokens\n" in done.stderr
        assert server.summaries > 0
        calls = len(server.calls)
        done = user.run("--replay=job.flows", "--", *job, env=variables)
        assert (done.returncode, done.stdout) == (0, "Finished.\n"), done.stderr
        assert (len(server.calls), len(server.listings)) == (calls, 1)


@pytest.mark.codex
def test_codex_behind_a_wrapper_gets_the_window_of_the_wrappers_model(user):
    wrapper = user.folder / "codex"
    wrapper.write_text(f'#!/bin/sh\nexec {CODEX} "$@" -m small\n')
    wrapper.chmod(0o700)
    with SmallWindow(steps=5) as server:
        server.models = json_reply(200, {"data": [MODELS[0], {"id": "stand-in", "n_ctx": 10**6}]})
        done = user.run("--", wrapper, *JOB.split(), env=make_home(user, f"{server.url}/v1"))
    assert (done.returncode, done.stdout) == (0, "Finished.\n"), done.stderr
    assert server.summaries > 0


@pytest.mark.codex
def test_a_list_that_never_comes_stops_no_codex_in_a_script(user):
    with SmallWindow(steps=0) as server:
        server.models = Reply(200, JSON, [threading.Event()])
        variables = make_home(user, f"{server.url}/v1")
        done = user.run("--", "sh", "-c", f"codex {JOB} && codex {JOB}", env=variables)
    assert (done.returncode, done.stdout) == (0, "Finished.\n" * 2), done.stderr
    assert done.stderr.count("-c model_context_window=") == 1
    assert [request.headers["authorization"] for request in server.listings] == ["Bearer sk-codex"]

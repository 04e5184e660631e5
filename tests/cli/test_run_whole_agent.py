"""`run` with every endpoint, --inject, --strict and --until."""

import sys

import pytest

from responses_relay import cli
from responses_relay.recording import files
from tests.cli.codex_setup import CODEX, make_home
from tests.harness.retrieval import SECRET, RetrievalUpstream
from tests.harness.upstream import said, seen, tool_loop

# Posts each PATH=TEXT, swallows errors, and prints what each reply said.
CLIENT = """
import json, os, sys, urllib.error, urllib.request
for word in sys.argv[1:]:
    path, text = word.split("=")
    body = json.dumps({"model": "m", "input": text}).encode()
    try:
        reply = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + path, body))
        print(reply["output"][0]["content"][0]["text"] if "output" in reply else "ok")
    except urllib.error.HTTPError as error:
        print(error.code)
"""


@pytest.fixture
def upstream(stack):
    server = stack.enter_context(RetrievalUpstream())
    server.model = lambda context: [said(context[-1]["content"].upper())]
    return server


@pytest.fixture
def job(user, upstream):
    def job(flags, *words, base="/team/api"):
        command = [sys.executable, "-S", "-c", CLIENT, *words]
        return user.run("--upstream", upstream.url + base, *flags.split(), "--", *command)

    return job


@pytest.mark.slow
def test_a_run_with_no_model_is_recorded_less_what_hands_out_credentials(job, upstream, tmp_path):
    words = ["/vector_stores=a", "/realtime/client_secrets=a", "/tickets=a"]
    done = job("--record a.flows", *words)
    assert (done.returncode, done.stdout.split()) == (0, ["ok"] * 3), done.stderr
    for path in ("realtime/client_secrets", "tickets"):
        assert f"POST /team/api/{path} is not recorded, since it hands out cred" in done.stderr
    assert SECRET.encode() not in (tmp_path / "a.flows").read_bytes()

    done = job("--replay a.flows --strict", *words[:2], base="/v1")
    assert (done.returncode, done.stdout.split()) == (125, ["ok", "400"]), done.stderr
    assert "it hands out credentials, so is never recorded" in done.stderr
    assert len(upstream.calls) == 3


@pytest.mark.slow
def test_a_run_is_broken_checked_and_forked(job, upstream, tmp_path):
    words = ["/responses=a", "/embeddings=a", "/responses=b", "/responses=c"]
    assert job("--record a.flows", *words).returncode == 0
    before = (tmp_path / "a.flows").read_bytes()
    upstream.calls.clear()

    done = job("--replay a.flows --strict --inject 2:429", *words[:3], *words[2:])
    assert (done.returncode, done.stdout.split()) == (0, ["A", "ok", "429", "B", "C"]), done.stderr

    assert " replayed, 1 injected" in done.stderr
    done = job("--replay a.flows --strict --inject 9:cut", *words[:3])
    assert done.returncode == 125
    assert "1 recorded reply was not used: flow 4 (POST /team/api/responses)." in done.stderr
    assert "nothing was injected for 9:cut" in done.stderr
    assert upstream.calls == []

    changed = ["/responses=x", "/embeddings=a", "/responses=y", "/responses=c", "/embeddings=a"]
    upstream.model = lambda context: [said("Live.")]
    done = job("--replay a.flows --until 2 --record b.flows", *changed)
    assert done.stdout.split() == ["A", "ok", "B", "Live.", "ok"], done.stderr
    assert [call.request.path[9:] for call in upstream.calls] == ["/responses", "/embeddings"]
    assert [flow.request.json()["input"] for flow in files.read(tmp_path / "b.flows")] == [*"xayca"]
    assert (tmp_path / "a.flows").read_bytes() == before


@pytest.mark.codex
@pytest.mark.parametrize("sockets", ["true", "false"])
def test_codex_is_forked_and_the_fork_replays(user, upstream, sockets):
    upstream.model = tool_loop(3)
    variables = make_home(user, f"{upstream.url}/v1", more=f"supports_websockets = {sockets}\n")

    def job(flags, prompt):
        upstream.calls.clear()
        command = [CODEX, "exec", "--skip-git-repo-check", prompt]
        done = user.run(*flags.split(), "--", *command, env=variables)
        assert (done.returncode, done.stdout) == (0, "Finished after 3 steps.\n"), done.stderr
        return [call for call in upstream.calls if call.context and call.body.get("generate", True)]

    assert len(job("--record a.yaml", "Work.")) == 4
    third, _ = job("--replay a.yaml --until 2 --record b.yaml --strict", "Work harder.")
    assert ["user", ["Work harder."]] in seen(third.context)
    assert sum(item.get("type") == "function_call_output" for item in third.context) == 2
    assert job("--replay b.yaml --strict", "Work harder.") == []


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--until 2", "--until needs --replay"),
        ("--replay a --until two", "takes a number of turns"),
        ("--replay a --until 2 --record ./a", "--record needs another"),
        ("--inject 429", "--inject takes N:STATUS"),
    ],
)
def test_a_mistake_in_a_flag_is_named(flags, complaint, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["run", *flags.split(), "--", "true"])
    assert complaint in capsys.readouterr().err

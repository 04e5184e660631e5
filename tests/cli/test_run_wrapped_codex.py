"""The real Codex, started by a script or another program, still goes through the relay."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.cli.codex_setup import CODEX, JOB, STAMP, make_home, native_codex, received
from tests.harness.upstream import Upstream, called, said

pytestmark = pytest.mark.codex

RECIPE = '-c "openai_base_url=$OPENAI_BASE_URL"'


@pytest.fixture
def other(stack):
    return stack.enter_context(Upstream())


def test_codex_behind_a_wrapper_goes_to_the_given_upstream(user, upstream, other):
    variables = make_home(user, f"{other.url}/own")
    words = ["env", "-i", f"HOME={user.folder}", "RELAY_KEY=sk-env", native_codex(), *JOB.split()]
    done = user.run(STAMP, "--upstream", f"{upstream.url}/v1", "--", *words, env=variables)
    assert done.returncode == 0, done.stderr
    assert (received(upstream), received(other)) == ({("/v1/responses", "sk-env")}, set())


def test_each_codex_of_a_script_reaches_only_its_own_provider(user, upstream, other):
    variables = make_home(user, f"{upstream.url}/own", top=f'openai_base_url = "{other.url}/in"\n')
    make_home(user, f"{other.url}/second", name="second")
    profile = f'model_providers.relay.base_url = "{other.url}/profile"'
    (user.folder / ".codex" / "p.config.toml").write_text(profile)
    (user.folder / "node_modules" / ".bin").mkdir(parents=True)
    (user.folder / "node_modules" / ".bin" / "codex").symlink_to(CODEX)
    (user.folder / "wrapper").mkdir()
    wrapper = user.folder / "wrapper" / "codex"
    wrapper.write_text(f'#!/bin/sh\nCODEX_HOME=$HOME/second exec {CODEX} "$@"\n')
    wrapper.chmod(0o755)
    script = f"""set -e
        RELAY_KEY=path timeout 60 codex {JOB}
        RELAY_KEY=recipe codex {RECIPE} {JOB}
        CODEX_API_KEY=built-in codex -c model_provider=openai {RECIPE} {JOB}
        RELAY_KEY=home CODEX_HOME=$HOME/second {CODEX} {JOB}
        RELAY_KEY=profile npx --offline --no-update-notifier --no -- codex -p p {JOB}
        RELAY_KEY=wrapper $RESPONSES_RELAY_LAUNCHER wrapper/codex {JOB}
        RELAY_KEY=native $RESPONSES_RELAY_LAUNCHER {native_codex()} {JOB}
    """
    # The run's own upstream is the default one. Should a request go there, it ends at our server.
    variables |= {"HTTPS_PROXY": upstream.url}
    done = user.run(STAMP, "--", "sh", "-c", script, env=variables)
    assert done.returncode == 0, done.stderr
    assert received(upstream) == {("/own/responses", key) for key in ("path", "recipe", "native")}
    assert received(other) == {
        ("/in/responses", "built-in"),
        ("/second/responses", "home"),
        ("/profile/responses", "profile"),
        ("/second/responses", "wrapper"),
    }
    assert f"upstream {other.url}/second (Codex's provider 'relay')" in done.stderr
    assert [file.name for file in user.temporary.glob("responses-relay-*/*")] == ["relay.log"]


def test_of_two_runs_the_inner_one_carries_codex(user, upstream, other):
    variables = make_home(user, f"{upstream.url}/own")
    inner = user.command(STAMP, "--", "sh", "-c", f"codex {JOB}")
    done = user.run("--upstream", other.url, "--", *inner, env=variables)
    assert done.returncode == 0, done.stderr
    assert (received(upstream), other.calls) == ({("/own/responses", "sk-codex")}, [])


@pytest.mark.parametrize("start", ["{}; echo carried on", "(setsid {} &); sleep 60"])
def test_a_codex_that_cannot_be_repointed_is_stopped_before_it_sends(user, upstream, start):
    variables = make_home(user, f"{upstream.url}/own")
    script = start.format(f"{native_codex()} {JOB}")
    done = user.run("--upstream", upstream.url, "--", "sh", "-c", script, env=variables)
    assert (done.returncode, done.stdout, upstream.calls) == (125, "", [])
    assert "would have missed the relay" in done.stderr


@pytest.mark.slow
def test_a_copy_of_codex_under_another_name_is_stopped_too(user, upstream):
    copy = shutil.copy(native_codex(), user.folder / "agent")
    variables = make_home(user, f"{upstream.url}/own")
    script = f"cat $CODEX_CA_CERTIFICATE > /dev/null; {copy} {JOB}"
    done = user.run("--upstream", upstream.url, "--", "sh", "-c", script, env=variables)
    copy.unlink()
    assert (done.returncode, upstream.calls) == (125, []), done.stderr


@pytest.mark.parametrize("is_set", [False, True])
def test_another_program_reads_authorities_where_codex_would_be_held(user, upstream, tls, is_set):
    variables = make_home(user, f"{upstream.url}/own")
    variables["CODEX_CA_CERTIFICATE" if is_set else "SSL_CERT_FILE"] = str(tls.authority)
    read = 'cat "$CODEX_CA_CERTIFICATE"'
    script = f"{read} > a; {read} | head -n 1; {read} > b; {read} > c; codex {JOB}"
    done = user.run(STAMP, "--upstream", upstream.url, "--", "sh", "-c", script, env=variables)
    assert (done.returncode, received(upstream)) == (0, {("/responses", "sk-codex")}), done.stderr
    assert tls.authority.read_text() in (user.folder / "c").read_text()
    assert (user.folder / "c").read_text().count("BEGIN") == 1 or not is_set
    assert len({(user.folder / name).read_text() for name in "abc"}) == 1


# It stands for a Codex of the future, and has the real one do the work.
DEAF = """import os, sys
words = sys.argv[1:]
while "-c" in words:
    del words[words.index("-c") : words.index("-c") + 2]
os.execv(NATIVE, [NATIVE, *words])
"""


@pytest.mark.parametrize(
    ("name", "wrapper", "message", "has_called"),
    [
        ("codex.js", [], "this Codex ignores -c", False),
        ("codex.js", ["env"], "this Codex ignores -c", False),
        ("codex", [], "Codex has done its job, so it has ignored -c", True),
    ],
)
def test_a_codex_that_ignores_overrides_fails_the_run(
    user, upstream, name, wrapper, message, has_called
):
    """npm's `codex.js` is asked first. Any other script may do anything, so it is not."""
    deaf = user.folder / name
    deaf.write_text(f"#!{sys.executable}\nNATIVE = '{native_codex()}'\n{DEAF}")
    deaf.chmod(0o700)
    variables = make_home(user, f"{upstream.url}/own")
    done = user.run("--upstream", upstream.url, "--", *wrapper, deaf, *JOB.split(), env=variables)
    assert (done.returncode, message in done.stderr) == (125, True), done.stderr
    assert any(call.context for call in upstream.calls) == has_called


def test_codexs_commands_get_the_environment_that_they_get_directly(user, upstream):
    def model(context):
        if context[-1].get("type") == "function_call_output":
            return [said("Done.")]
        code = "require('fs').writeFileSync('seen.json', JSON.stringify(process.env))"
        return [called("exec_command", cmd=f"node -e {shlex.quote(code)}", login=False)]

    def seen():
        variables = json.loads((user.folder / "seen.json").read_text())
        (user.folder / "seen.json").unlink()
        variables["PATH"] = re.sub(r"codex-arg0\w+", "", variables["PATH"])
        variables.pop("CODEX_CA_CERTIFICATE", None)  # Only Codex reads it.
        own = ("CODEX_THREAD_ID", "CODEX_SESSION_ID", "CODEX_TOOL_CALL_ID", "_", "SHLVL")
        return {name: value for name, value in variables.items() if name not in own}

    upstream.model = model
    variables = make_home(user, f"{upstream.url}/own") | {"OPENAI_BASE_URL": f"{upstream.url}/app"}
    words = ["codex", *JOB.split(), "-s", "danger-full-access"]
    everything = user.environment | variables
    subprocess.run(words, env=everything, cwd=user.folder, stdin=subprocess.DEVNULL, check=True)
    directly = seen()
    assert user.run("--record", "job.flows", "--", *words, env=variables).returncode == 0
    assert seen() == directly

    del variables["RELAY_KEY"], directly["RELAY_KEY"]
    done = user.run("--replay", "job.flows", "--", "sh", "-c", shlex.join(words), env=variables)
    assert done.stdout == "Done.\n", done.stderr
    replayed = seen()
    del replayed["RESPONSES_RELAY_NO_KEY"], directly["OPENAI_BASE_URL"]
    assert "/_relay-route/" in replayed.pop("OPENAI_API_BASE")
    assert "/_relay-route/" in replayed.pop("OPENAI_BASE_URL")
    assert replayed == directly


def running(command):
    """A model that runs one command, and hides what it prints."""

    def model(context):
        if context[-1].get("type") == "function_call_output":
            return [said("Done.")]
        quiet = f"{command} > printed.txt 2>&1; true"
        return [called("exec_command", cmd=quiet, yield_time_ms=30_000)]

    return model


ASK = """import openai, os
client = openai.OpenAI(api_key="k", base_url=os.environ["OPENAI_BASE_URL"])
client.responses.create(model="m", input="Hi")"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "wrapper"),
    [
        ("", []),
        ("", ["env"]),
        ('inherit = "core"\nset.OPENAI_BASE_URL = "OTHER"', []),
        ('include_only = ["PATH", "OPENAI_BASE_URL"]', []),
    ],
)
def test_in_replay_codexs_commands_call_no_model(user, upstream, other, policy, wrapper):
    upstream.model = running(shlex.join([sys.executable, "-c", ASK]))
    more = "[shell_environment_policy]\n" + policy.replace("OTHER", f"{other.url}/v1")
    variables = make_home(user, f"{upstream.url}/own", more=more)
    variables["OPENAI_BASE_URL"] = f"{other.url}/v1"
    words = ["--", *wrapper, "codex", *JOB.split(), "-s", "danger-full-access"]
    assert user.run("--record", "job.flows", *words, env=variables).returncode == 0
    assert len(other.calls) == 1
    done = user.run("--replay", "job.flows", *words, env=variables)
    assert (done.stdout, len(other.calls)) == ("Done.\n", 1), done.stderr
    assert "cannot call a model" in (user.folder / "printed.txt").read_text()
    assert "cannot call a model" in done.stderr


@pytest.mark.slow
def test_in_replay_a_command_in_codexs_sandbox_may_read_the_authorities(user, upstream):
    upstream.model = running('cat "$CODEX_CA_CERTIFICATE"')
    variables = make_home(user, f"{upstream.url}/own")
    words = ["--", "codex", *JOB.split(), "-s", "workspace-write"]
    assert user.run("--record", "job.flows", *words, env=variables).returncode == 0
    done = user.run("--replay", "job.flows", *words, env=variables)
    assert (done.returncode, done.stdout) == (0, "Done.\n"), done.stderr
    assert "BEGIN CERTIFICATE" in (user.folder / "printed.txt").read_text()


@pytest.mark.slow
def test_in_replay_a_codex_that_codex_starts_is_stopped(user, upstream, other):
    make_home(user, f"{other.url}/own", name="inner")
    upstream.model = running(f"CODEX_HOME=inner {CODEX} {JOB} </dev/null")
    variables = make_home(user, f"{upstream.url}/own")
    words = ["--", "codex", *JOB.split(), "-s", "danger-full-access"]
    assert user.run("--record", "job.flows", *words, env=variables).returncode == 0
    assert other.calls
    other.calls.clear()
    done = user.run("--replay", "job.flows", *words, env=variables)
    assert (done.returncode, other.calls) == (125, []), done.stderr

"""`responses-relay run` with the real Codex CLI, against the stand-in upstream."""

import base64
import json
import re
import time

import psutil
import pytest

from tests.cli.terminal import Terminal
from tests.harness import processes
from tests.harness.upstream import called, json_reply, said, tool_loop

pytestmark = pytest.mark.codex

EXEC = [processes.tool("codex"), "exec", "--skip-git-repo-check"]


def codex_home(user, upstream, name="home", top="", more=""):
    """Every provider that Codex could choose is the stand-in. Returns the variables to use."""
    home = user.folder / name
    home.mkdir()
    builtin = f'openai_base_url = "{upstream.url}/built-in"\n'
    custom = f'base_url = "{upstream.url}/custom"\n'
    (home / "config.toml").write_text(builtin + top + processes.CODEX_CONFIG + custom + more)
    return {"CODEX_HOME": str(home), "RELAY_KEY": "sk-fake-codex-key"}


def turns(upstream):
    return [call for call in upstream.calls if call.context and call.body.get("generate", True)]


@pytest.mark.parametrize(
    ("words", "path"),
    [
        ([], "/custom/responses"),
        (["-p", "other"], "/profile/responses?api-version=1"),
        (["-c", "model_providers.relay.base_url=URL/mine"], "/mine/responses"),
        (["-c", "model_provider=openai"], "/built-in/responses"),
        (["-c", "model_provider=ollama"], "/local/v1/responses"),
    ],
)
def test_codex_gets_deltas_from_a_listed_server_with_no_storage(user, upstream, words, path):
    upstream.model = tool_loop(3)
    variables = codex_home(user, upstream)
    variables |= {"CODEX_API_KEY": "sk-fake", "CODEX_OSS_BASE_URL": f"{upstream.url}/local/v1"}
    (user.folder / "home" / "other.config.toml").write_text(
        'model_provider = "a.b"\n[model_providers."a.b"]\nname = "Other"\n'
        f'base_url = "{upstream.url}/profile"\nquery_params.api-version = "1"'
    )
    before = {file: file.read_bytes() for file in user.folder.glob("home/*")}
    words = [word.replace("URL", upstream.url) for word in words]
    done = user.run("--", *EXEC, *words, "Do the job.", env=variables)
    assert (done.returncode, done.stdout) == (0, "Finished after 3 steps.\n"), done.stderr
    assert f"relay: upstream {upstream.url}{path.partition('/responses')[0]} " in done.stderr
    assert [call.request.path for call in turns(upstream)] == [path] * 4
    assert (all(call.parent for call in turns(upstream)[2:]), upstream.stored) == (True, {})
    assert re.search(r"turns +[45]", done.stderr)
    assert before == {file: file.read_bytes() for file in before}


def test_a_chatgpt_login_goes_through_the_relay(user, upstream, monkeypatch):
    claims = {"exp": 2**32, "https://api.openai.com/auth": {"chatgpt_account_id": "ours"}}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().strip('=')}.x"
    tokens = dict.fromkeys(("id_token", "access_token", "refresh_token"), token)
    login = {"tokens": tokens | {"account_id": "ours"}, "last_refresh": time.strftime("%FT%TZ")}
    account = {
        "id": "ours",
        "workspace_backend_origin": upstream.url.replace("http", "https"),
        "account_routing_override": "NO_CONSTRAINT",
    }
    respond, accounts = upstream.respond, json_reply(200, {"accounts": [account]})
    monkeypatch.setattr(
        upstream, "respond", lambda r: accounts if "/accounts/" in r.path else respond(r)
    )
    upstream.model = tool_loop(2)
    variables = codex_home(user, upstream)
    config = user.folder / "home" / "config.toml"
    text = config.read_text().replace("openai_base_url", "chatgpt_base_url")
    config.write_text(text.replace("/built-in", "/backend-api/"))
    (config.parent / "auth.json").write_text(json.dumps(login))
    done = user.run("--", *EXEC, "-c", "model_provider=openai", "Do the job.", env=variables)
    assert (done.returncode, done.stdout) == (0, "Finished after 2 steps.\n"), done.stderr
    assert [call.request.path for call in turns(upstream)] == ["/backend-api/codex/responses"] * 3
    assert turns(upstream)[-1].request.headers["authorization"] == f"Bearer {token}"
    assert re.search(r"turns +[34]", done.stderr)


def test_the_interactive_interface_starts_answers_and_quits(user, upstream):
    upstream.model = lambda context: [said("High tide is at noon.")]
    trust = f'[projects."{user.folder}"]\ntrust_level = "trusted"\n'
    variables = user.environment | codex_home(user, upstream, more=trust) | {"TERM": "xterm"}
    command = user.command("--", EXEC[0], "-m", "stand-in", "When is high tide?")
    with Terminal(command, env=variables, cwd=user.folder) as terminal:
        terminal.expect("High tide is at noon.")
        family = psutil.Process(terminal.process.pid).children(recursive=True)
        terminal.type("\x04")
        assert terminal.status() == 0
        assert re.search(r"relay: summary.*turns +\d", terminal.text, re.DOTALL)
    assert psutil.wait_procs(family, 10)[1] == []


def test_a_job_replays_in_another_directory_on_another_day(user, upstream):
    first, second, file = user.folder / "first", user.folder / "second", user.folder / "job.flows"

    def model(context):
        if context[-1].get("type") == "function_call_output":
            return [said("Written.")]
        return [called("exec_command", cmd=f"echo Dover > {first}/port.txt", workdir=str(first))]

    def job(flag, folder, zone):
        folder.mkdir()
        variables = codex_home(user, upstream, f"home of {folder.name}") | {"TZ": zone}
        words = [*EXEC, "-s", "danger-full-access", "Write the port."]
        done = user.run(flag, file, "--", *words, env=variables, cwd=folder)
        assert (done.returncode, done.stdout) == (0, "Written.\n"), done.stderr
        assert (folder / "port.txt").read_text() == "Dover\n"
        (folder / "port.txt").unlink()

    upstream.model = model
    job("--record", first, "Etc/GMT+12")
    upstream.__exit__()
    job("--replay", second, "Etc/GMT-14")  # 26 hours on, so never the same date.
    assert list(first.iterdir()) == []

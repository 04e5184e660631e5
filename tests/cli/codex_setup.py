"""Homes for the real Codex, and a way to tell which requests the relay carried."""

from pathlib import Path

from tests.harness import processes

CODEX = processes.tool("codex")
JOB = "exec --skip-git-repo-check Work."
STAMP = "--set=modify_headers=/~q/x-carried/yes"


def native_codex():
    """The binary that npm's `codex` starts."""
    return next(Path(CODEX).resolve().parents[2].glob("**/vendor/*/bin/codex"))


def make_home(user, url, name=".codex", top="", more=""):
    """Its provider is `relay`, at this URL. Returns the variables that Codex needs."""
    home = user.folder / name
    home.mkdir(exist_ok=True)
    trust = f'\n[projects."{user.folder}"]\ntrust_level = "trusted"\n'
    provider = f'base_url = "{url}"\n'
    # For a model that it knows, the interface first offers a newer one.
    config = processes.CODEX_CONFIG.replace("gpt-5.5", "stand-in")
    (home / "config.toml").write_text(top + config + provider + more + trust)
    path = f"{Path(CODEX).parent}:{user.environment['PATH']}"
    return {"RELAY_KEY": "sk-codex", "PATH": path, "TERM": "xterm"}


def received(server):
    """The path and key of each request, once it is known that the relay carried them all.

    `run`'s own request for the window is left out, unless Codex never sent its key there.
    """
    requests = [call.request for call in server.calls] + server.upgrades
    assert [request.path for request in requests if "x-carried" not in request.headers] == []
    ours = [each for each in requests if "(window of" in each.headers.get("user-agent", "")]
    theirs = [each for each in requests if each not in ours]
    keys = {"", *map(key_of, theirs)}
    shown = theirs + [request for request in ours if key_of(request) not in keys]
    return {(request.path.partition("?")[0], key_of(request)) for request in shown}


def key_of(request):
    return request.headers.get("authorization", "").split(" ")[-1]

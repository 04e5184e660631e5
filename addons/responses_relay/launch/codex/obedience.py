"""Making sure that a Codex obeys `-c`. All repointing rests on it, and it is deprecated."""

import tempfile
from functools import partial
from pathlib import Path

from responses_relay.launch.codex.command_line import CodexCommand
from responses_relay.launch.codex.config import CodexConfig
from responses_relay.launch.codex.providers import Providers
from responses_relay.launch.codex.questions import RunNotes, ask_codex
from responses_relay.launch.errors import UserError

CURE = (
    "Use a Codex that obeys -c, or start `responses-relay --upstream URL` and put the lines that "
    "it prints in Codex's config.toml"
)
_NO_URL = "4815162342"
_SECONDS = 10


def check(providers: Providers, folder: Path) -> None:
    """Raises `UserError` if this Codex ignores -c. It needs no relay, only the run's folder."""
    config = providers.config
    if config.is_wrapper:  # A wrapper may do anything with its arguments.
        return
    key = "model_providers.relay-check.base_url"
    if providers.chosen == "openai":
        key = "openai_base_url"
    question = [config.command.program, key, config.environment.get("PATH", "")]
    if RunNotes(folder).answer("ignores", question, partial(_ignores, config, key, folder)):
        raise UserError(f"this Codex ignores -c, so it would go round the relay. {CURE}")


def _ignores(config: CodexConfig, key: str, folder: Path) -> bool:
    """Whether Codex takes a number for this key's URL, and so cannot have read it.

    Codex is asked, with an empty home, for a list that needs no server.
    """
    command = CodexCommand(config.command.program, ["features", "list"])
    words = command.with_overrides([f"{key}={_NO_URL}"])
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as home:
        done = ask_codex(words, {**config.environment, "CODEX_HOME": home}, _SECONDS)
    if not done or done.returncode or not done.stdout:  # The end of the run will show.
        return False
    return _NO_URL.encode() not in done.stdout + done.stderr

"""Making sure that a Codex obeys `-c`. All repointing rests on it, and it is deprecated."""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from responses_relay.launch.codex.command_line import CodexCommand
from responses_relay.launch.errors import UserError

CURE = (
    "Use a Codex that obeys -c, or start `responses-relay --upstream URL` and put the lines that "
    "it prints in Codex's config.toml"
)
_NO_URL = "4815162342"
_SECONDS = 10


def check(command: CodexCommand, key: str, environment: Mapping[str, str], folder: Path) -> None:
    """Raises `UserError` if Codex takes a number for this key's URL, and so cannot have read it.

    Codex is asked once in a run, with an empty home, for a list that needs no server.
    """
    subject = os.fsencode(" ".join([*command.program, key, environment.get("PATH", "")]))
    passed = folder / f"{hashlib.sha256(subject).hexdigest()[:16]}.obeys"
    if passed.exists():
        return
    words = CodexCommand(command.program, ["features", "list"]).with_overrides([f"{key}={_NO_URL}"])
    try:
        with tempfile.TemporaryDirectory(dir=folder) as home:
            done = subprocess.run(
                words,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env={**environment, "CODEX_HOME": home},
                timeout=_SECONDS,
            )
    except (OSError, subprocess.TimeoutExpired):  # The end of the run will show.
        passed.touch()
        return
    if done.returncode == 0 and done.stdout and _NO_URL.encode() not in done.stdout + done.stderr:
        raise UserError(f"this Codex ignores -c, so it would go round the relay. {CURE}")
    passed.touch()

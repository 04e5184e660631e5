"""Asking Codex a question, and keeping an answer for the other starts of Codex in the same run."""

import hashlib
import json
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from responses_relay.launch.errors import say


def ask_codex(
    words: Sequence[str], environment: Mapping[str, str], seconds: float
) -> subprocess.CompletedProcess[bytes] | None:
    """Run a command of Codex's for what it prints. None if it did not start, or end in time."""
    try:
        return subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=seconds
        )
    except (OSError, subprocess.TimeoutExpired):
        return None


class RunNotes:
    """What the starts of Codex in one run have learnt and said, as files in the run's folder.

    A question may hold a key, so only its digest is kept.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def answer[T](self, kind: str, question: object, ask: Callable[[], T]) -> T:
        """The answer that an earlier start got, else a new one. It is kept as JSON."""
        note = self._file(kind, question)
        with suppress(OSError, ValueError):
            known: T = json.loads(note.read_text())
            return known
        answer = ask()
        note.write_text(json.dumps(answer))
        return answer

    def say_once(self, message: str) -> None:
        with suppress(FileExistsError):
            self._file("said", message).touch(exist_ok=False)
            say(message)

    def _file(self, kind: str, subject: object) -> Path:
        digest = hashlib.sha256(json.dumps(subject).encode()).hexdigest()
        return self._folder / f"{digest[:16]}.{kind}"

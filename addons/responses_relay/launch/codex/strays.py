"""Finding the processes of a run that are Codex, would call a model, and were not repointed."""

import functools
import mmap
from contextlib import suppress
from pathlib import Path

import psutil

from responses_relay.launch.codex.ca_file import CA_VARIABLE
from responses_relay.launch.codex.command_line import CodexCommand, is_codex

# Under these names, Codex's binary only runs a command for another Codex.
_HELPERS = ("codex-linux-sandbox", "codex-execve-wrapper", "apply_patch", "applypatch")
_ORIGINATOR = b"codex_cli_rs"


def find(trap: Path) -> list[psutil.Process]:
    """The Codexes that would call a model, and whose variables still lead to the trap."""
    found = []
    for pid in psutil.pids():  # `process_iter` would remember a program from before its `exec`.
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            program = process.exe()  # Before the variables, in case the launcher becomes Codex.
            is_led_there = process.environ().get(CA_VARIABLE) == str(trap)
            if is_led_there and _is_codex(program) and _calls_a_model(process.cmdline()):
                found.append(process)
    return found


def kill(trap: Path) -> None:
    for process in find(trap):
        with suppress(psutil.Error):
            process.kill()


@functools.lru_cache(256)
def _is_codex(program: str) -> bool:
    """Whether this file is Codex, by its name or by what it calls itself towards its server."""
    if is_codex(program):
        return True
    try:
        with open(program, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return data.find(_ORIGINATOR) >= 0 and data.find(CA_VARIABLE.encode()) >= 0
    except (OSError, ValueError):
        return False


def _calls_a_model(words: list[str]) -> bool:
    if not words or Path(words[0]).name in _HELPERS:
        return False
    return CodexCommand(words[:1], words[1:]).calls_a_model

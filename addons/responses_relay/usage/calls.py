"""What a tool call does, as far as its name and arguments show: run a command, poll, or wait."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.caller import Caller
from responses_relay.api.jsontext import Object, Unparsable
from responses_relay.usage.conversations import shown
from responses_relay.usage.portions import Portion


class Purpose(Enum):
    WORK = auto()
    POLL = auto()
    """It reads on in the output of a command that is still running."""
    WAIT = auto()
    """It lets time pass, after which the same call may well give another result."""


@dataclass(frozen=True, slots=True)
class CallDigest:
    """A call without its text."""

    tool: str
    digest: bytes
    purpose: Purpose


_COMMAND_KEYS = ("cmd", "command", "commands")
_SHELL_FLAGS = (["-c"], ["-lc"], ["-Command"])
_RUNNING = ("session_id", "cell_id")
_WAITING_TOOL = re.compile(r"(?:^|__)(?:wait|sleep|poll)(?:$|_|[A-Z])")
_SLEEP = re.compile(r"\s*(?:sleep|Start-Sleep(?: -Seconds)?) +[1-9]")
# Some models reach Codex's tools only from a script.
_SCRIPT_CALL = re.compile(r"\btools\.(\w+)\(")
_SCRIPT_TYPES = re.compile(r"""\bchars["']?\s*:\s*(?!\s|""|''|``)""")
_SCRIPT_SLEEPS = re.compile(rf"""\bcmd["']?\s*:\s*["'`]{_SLEEP.pattern}""")


def digest_of_call(caller: Caller, call: Portion) -> CallDigest:
    tool = shown(caller, call.tool) or "?"
    arguments = _parsed(call.text)
    digest = jsontext.digest([tool, arguments or call.text])
    if not arguments and tool == "exec":
        return CallDigest(tool, digest, _purpose_of_script(call.text))
    return CallDigest(tool, digest, _purpose(tool, arguments))


def command_of(call: Portion) -> str:
    """The shell command, or else the arguments as they are."""
    return _command_in(_parsed(call.text)) or call.text


def _parsed(arguments: str) -> Object:
    try:
        value = jsontext.loads_unambiguous(arguments)
    except Unparsable:
        return {}
    if isinstance(value, dict):
        return value
    return {}


def _command_in(arguments: Object) -> str:
    command: Any = next((arguments[key] for key in _COMMAND_KEYS if key in arguments), "")
    if isinstance(command, list):
        if command[1:2] in _SHELL_FLAGS:
            command = command[2:]
        return " ".join(map(str, command))
    if isinstance(command, str):
        return command
    return ""


def _purpose(tool: str, arguments: Object) -> Purpose:
    if tool == "write_stdin" and not arguments.get("chars"):
        return Purpose.POLL
    if _WAITING_TOOL.search(tool):
        if any(key in arguments for key in _RUNNING):
            return Purpose.POLL
        return Purpose.WAIT
    if _SLEEP.match(_command_in(arguments)):
        return Purpose.WAIT
    return Purpose.WORK


def _purpose_of_script(script: str) -> Purpose:
    tools = set(_SCRIPT_CALL.findall(script))
    if tools == {"write_stdin"} and not _SCRIPT_TYPES.search(script):
        return Purpose.POLL
    if tools and all(map(_WAITING_TOOL.search, tools)):
        return Purpose.WAIT
    if _SCRIPT_SLEEPS.search(script):
        return Purpose.WAIT
    return Purpose.WORK

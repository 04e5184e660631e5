"""The directory in which a client works, as Codex and opencode tell it to the model."""

import html
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.jsontext import list_at, string_at
from responses_relay.api.request import Request
from responses_relay.support.pacing import LARGE, with_pauses

_OF_CODEX = re.compile(
    r"<environment_context>\s*+(?:<(?!cwd>|/?environment_context>)[^<]*+)*+"
    r"<cwd>(?P<cwd>[^<]++)</cwd>"
)
_OF_OPENCODE = re.compile(r"<env>\s*Working directory: (?P<cwd>.+)")
DIRECTORY_PATTERNS = (_OF_CODEX, _OF_OPENCODE)
_ABSOLUTE = re.compile(r"(?:/|[A-Za-z]:[\\/]|\\\\).{0,1024}")


def directory_in(request: Request, start: int) -> str | None:
    """The last directory that the items from `start` on give, or else the instructions."""
    for match in _statements(request, start):
        directory = html.unescape(match["cwd"]).strip() if match else ""
        if _ABSOLUTE.fullmatch(directory):
            return directory.rstrip("/") or "/"
    return None


def _statements(request: Request, start: int) -> Iterator[re.Match[str] | None]:
    """What the client itself says, latest first. A user or a tool may only be quoting it."""
    kinds = request.history.kinds
    for index in with_pauses(reversed(range(start, len(kinds)))):
        if kinds[index] not in (items.USER, items.SYSTEM) or request.size_of(index) > LARGE:
            continue
        with suppress(jsontext.Unparsable):
            (message,) = request.items(index, index + 1)
            role = string_at(message, "role")
            for text in reversed(_texts_of(message)):
                if role in ("user", "system", "developer"):
                    yield _OF_CODEX.match(text.lstrip())
                if role in ("system", "developer"):
                    yield _OF_OPENCODE.search(text)
    if start == 0:
        yield _OF_OPENCODE.search(string_at(request.fields, "instructions") or "")


def _texts_of(message: Any) -> list[str]:
    parts = [string_at(part, "text") for part in list_at(message, "content")]
    return [text for text in (string_at(message, "content"), *parts) if text]

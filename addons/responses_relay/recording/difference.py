"""The first difference between a live request and a recorded one, in words."""

from collections.abc import Container, Iterator
from itertools import takewhile, zip_longest
from operator import eq
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.jsontext import Object
from responses_relay.api.text import clip
from responses_relay.recording.question import Question

# Some clients leave these out when they echo a message.
_OPTIONAL = ("annotations", "phase")
_ABSENT = object()


def first_difference(live: Question, recorded: Question, supplied: Container[int]) -> str | None:
    """Of an item whose index is in `supplied`, the live request may leave out any field."""
    route = "the method and path"
    found = _difference(
        {route: live.route} | live.fields, {route: recorded.route} | recorded.fields
    )
    if found:
        return found
    for index, (ours, theirs) in enumerate(_paired(live.items, recorded.items)):
        found = _difference(ours, theirs, f"{live.list_name}[{index}]", index in supplied)
        if found:
            return found
    return None


def _paired(live: list[Any], recorded: list[Any]) -> Iterator[tuple[Any, Any]]:
    return zip_longest(live, recorded, fillvalue=_ABSENT)


def _difference(live: Any, recorded: Any, path: str = "", echo: bool = False) -> str | None:
    steps: list[tuple[str, Any, Any]] = []
    if isinstance(live, dict) and isinstance(recorded, dict):
        for key in _compared_keys(live, recorded, echo):
            step = key
            if path:
                step = f"{path}.{key}"
            steps.append((step, live.get(key, _ABSENT), recorded.get(key, _ABSENT)))
    elif isinstance(live, list) and isinstance(recorded, list):
        for index, (ours, theirs) in enumerate(_paired(live, recorded)):
            steps.append((f"{path}[{index}]", ours, theirs))
    elif live != recorded or isinstance(live, bool) != isinstance(recorded, bool):
        return _in_words(live, recorded, path)
    for step, ours, theirs in steps:
        found = _difference(ours, theirs, step, echo)
        if found:
            return found
    return None


def _compared_keys(live: Object, recorded: Object, echo: bool) -> Iterator[str]:
    in_message = "role" in live or live.get("type") == "input_text"
    keys = live
    if not echo:
        keys = live | recorded
    for key in keys:
        is_optional = in_message and key in _OPTIONAL
        if not is_optional or (key in live and key in recorded):
            yield key


def _in_words(live: Any, recorded: Any, path: str) -> str:
    if isinstance(live, str) and isinstance(recorded, str):
        same = sum(takewhile(bool, map(eq, live, recorded)))
        if same > 40:
            live = "…" + live[same - 30 :]
            recorded = "…" + recorded[same - 30 :]
    return f"{clip(path, 200)} is {_shown(live)}, recorded as {_shown(recorded)}"


def _shown(value: Any) -> str:
    if value is _ABSENT:
        return "absent"
    if isinstance(value, str):
        return clip(f'"{value}"', 120)
    return clip(jsontext.dumps(value).decode(), 120)

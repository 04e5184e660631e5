"""The first difference between a live request and a recorded one, in words."""

from collections.abc import Container, Iterator
from itertools import takewhile, zip_longest
from operator import eq
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.codex_outputs import is_subagent_notice
from responses_relay.api.jsontext import Object
from responses_relay.api.text import clip
from responses_relay.recording.question import Question
from responses_relay.recording.volatile import Renaming

# Some clients leave these out when they echo a message.
_OPTIONAL = ("annotations", "phase")
_ABSENT = object()


def first_difference(
    live: Question, recorded: Question, supplied: Container[int | None]
) -> str | None:
    """Of an item whose index is in `supplied`, the live request may leave out any field."""
    labels = Renaming.labelling(live.run, recorded.run)
    route = "the method and path"
    ours = {route: live.route} | live.fields
    theirs = {route: recorded.route} | recorded.fields
    found = _difference(ours, theirs, "", labels, echo=False)
    if found:
        return found
    pairs = zip_longest(_numbered(live), _numbered(recorded), fillvalue=(None, _ABSENT))
    for (index, item), (recorded_index, recorded_item) in pairs:
        number = index
        if item is _ABSENT:
            number = recorded_index
        path = f"{live.list_name}[{number}]"
        found = _difference(item, recorded_item, path, labels, echo=recorded_index in supplied)
        if found:
            return found
    return None


def _numbered(question: Question) -> list[tuple[int, Any]]:
    return [(i, item) for i, item in enumerate(question.items) if not is_subagent_notice(item)]


def _difference(live: Any, recorded: Any, path: str, labels: Renaming, echo: bool) -> str | None:
    steps: list[tuple[str, Any, Any]] = []
    if isinstance(live, dict) and isinstance(recorded, dict):
        for key in _compared_keys(live, recorded, echo):
            step = key
            if path:
                step = f"{path}.{key}"
            steps.append((step, live.get(key, _ABSENT), recorded.get(key, _ABSENT)))
    elif isinstance(live, list) and isinstance(recorded, list):
        for index, (ours, theirs) in enumerate(zip_longest(live, recorded, fillvalue=_ABSENT)):
            steps.append((f"{path}[{index}]", ours, theirs))
    elif not _is_same(live, recorded, labels):
        return _in_words(live, recorded, path)
    for step, ours, theirs in steps:
        found = _difference(ours, theirs, step, labels, echo)
        if found:
            return found
    return None


def _is_same(live: Any, recorded: Any, labels: Renaming) -> bool:
    if live == recorded:
        return isinstance(live, bool) == isinstance(recorded, bool)
    if isinstance(live, str) and isinstance(recorded, str):
        # A file may say /app in both runs, though only one of them was run there.
        return labels.apply(live) == labels.apply(recorded)
    return False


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

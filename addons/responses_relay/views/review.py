"""A recording as text to review: what replay compares, and the replies.

Two recordings of the same traffic give the same text. So it has no times or counts of tokens, and
ids are numbered in order of appearance. Each text is given whole, and once.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from responses_relay.api import endpoints
from responses_relay.api.jsontext import Object
from responses_relay.recording.turns import RecordedTurn
from responses_relay.replay.question import QuestionReader
from responses_relay.replay.volatile import RunNames
from responses_relay.support.text import counted, inert
from responses_relay.views.sections import sections_of

_IDS = ("id", "call_id", "tool_call_id", "approval_request_id")
_TIMES = ("created", "created_at", "completed_at")
_INDENTED = json.JSONEncoder(
    indent=2, ensure_ascii=False, sort_keys=True, default=lambda number: number.text
)


class Review:
    def __init__(self) -> None:
        self._reader = QuestionReader(())
        self._ids: dict[str, str] = {}
        self._settings: dict[str, Object] = {}
        self._shown: dict[tuple[int, bytes], int] = {}
        """Every list of items so far, as a tree: a node and an item's digest give the next node."""

    def exchange(self, number: int, turn: RecordedTurn) -> Iterator[str]:
        asked = turn.asked
        sent = len(asked.items)
        outcome, made = _outcome_and_items(turn)
        # Read as one list, a reply's items are known again when the client echoes them.
        both = replace(asked, body=asked.body | {asked.list_name: [*asked.items, *made]})
        question = self._reader.read(both, RunNames())

        route = self._numbered_route(asked.route)
        yield inert(f"=== flow {number}: {route}")
        fields = dict(question.fields)
        if asked.parent:
            fields["previous_response_id"] = self._id(asked.parent)
        yield from self._changed_settings(route, fields)
        known = min(self._remember(question.digests), sent)
        if known:
            yield f"({counted(known, 'item')} as above)"
        for item in question.items[known:sent]:
            yield from _item(self._numbered(item))

        heading = "--- reply"
        if turn.response_id:
            heading += f" {self._id(turn.response_id)}"
        yield inert(f"{heading}: {outcome}")
        for item in question.items[sent:]:
            yield from _item(self._numbered(item))
        yield ""

    def _numbered_route(self, route: str) -> str:
        stored = endpoints.stored_response_at(route)
        if stored is None:
            return route
        return route.replace(f"/{stored.id}", f"/{self._id(stored.id)}")

    def _changed_settings(self, route: str, fields: Object) -> Iterator[str]:
        before = self._settings.get(route, {})
        self._settings[route] = fields
        for name in sorted(fields | before):
            if name not in fields:
                yield inert(f"{name}: (no longer set)")
            elif name not in before or fields[name] != before[name]:
                yield from _setting(name, fields[name])

    def _remember(self, digests: tuple[bytes, ...]) -> int:
        """How many of the first items have been shown before, in this order."""
        node = 0
        before = len(self._shown)
        for digest in digests:
            node = self._shown.setdefault((node, digest), len(self._shown) + 1)
        return len(digests) - (len(self._shown) - before)

    def _id(self, name: str) -> str:
        return self._ids.setdefault(name, f"#{len(self._ids) + 1}")

    def _numbered(self, value: Any, key: str = "") -> Any:
        if isinstance(value, list):
            return [self._numbered(element) for element in value]
        if isinstance(value, dict):
            return self._numbered_object(value)
        if isinstance(value, str) and key == "encrypted_content":
            return "(encrypted)"
        if isinstance(value, str) and key in _IDS:
            return self._id(value)
        return value

    def _numbered_object(self, value: Object) -> Object:
        is_model = value.get("object") == "model"
        numbered = {}
        for key, member in sorted(value.items()):
            if key in _TIMES and type(member) is int:
                continue
            if is_model:  # Its id is a name.
                numbered[key] = self._numbered(member)
            else:
                numbered[key] = self._numbered(member, key)
        return numbered


def _outcome_and_items(turn: RecordedTurn) -> tuple[str, list[Any]]:
    """An error, or any other body, counts as an item."""
    if turn.status is None:
        return "none", []
    if not turn.has_whole_reply:
        return f"HTTP {turn.status}, body not recorded", []
    reply = turn.reply
    is_api = endpoints.api_at(turn.asked.route) is not None
    if reply.whole is not None and not is_api and "output" not in reply.whole:
        return f"HTTP {turn.status}", [{"type": "body", "content": reply.whole}]
    made = [_without_empty_texts(item) for item in reply.output if isinstance(item, dict)]
    outcome = reply.outcome
    if outcome.failure:
        name = outcome.failure.code or outcome.failure.type
        made.append({"type": "error", "name": name, "text": outcome.failure.message})
    if outcome.why:
        return f"{outcome.result} ({outcome.why})", made
    return outcome.result, made


def _without_empty_texts(item: Object) -> Object:
    return {key: value for key, value in item.items() if value != ""}


def _setting(name: str, value: Any) -> list[str]:
    lines = _lines(value)
    if len(lines) > 1:
        return _block(f"{name}:", lines)
    return [f"{inert(name)}: {''.join(lines)}"]


def _item(item: Any) -> Iterator[str]:
    for section in sections_of(item):
        title = section.title
        if section.call_id:
            title += f" {section.call_id}"
        lines = [line for part in section.parts for line in _lines(part)]
        for key in sorted(section.details):
            first, *rest = _lines(section.details[key]) or [""]
            lines += [f"{inert(key)}: {first}", *rest]
        yield from _block(f"[{title}]", lines)


def _lines(value: Any) -> list[str]:
    if not isinstance(value, str):
        value = _INDENTED.encode(value)
    if not value:
        return []
    return [inert(line, keep="\t") for line in value.split("\n")]


def _block(title: str, lines: list[str]) -> list[str]:
    """Text is indented under its title, so that none of it can pass for one."""
    block = [inert(title)]
    for line in lines:
        if line:
            block.append(f"    {line}")
        else:
            block.append("")
    return block

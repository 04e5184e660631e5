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
from responses_relay.compare.server_ids import Numbering, steady
from responses_relay.recording.body_parser import BodyParser
from responses_relay.recording.turns import RecordedTurn
from responses_relay.replay.normalised_request import Normaliser
from responses_relay.replay.volatile import RunNames
from responses_relay.support.text import counted, inert
from responses_relay.views.sections import sections_of

_IDS = ("id", "call_id", "tool_call_id", "approval_request_id")
_INDENTED = json.JSONEncoder(
    indent=2, ensure_ascii=False, sort_keys=True, default=lambda number: number.text
)


class Review:
    def __init__(self) -> None:
        self._parser = BodyParser()
        self._normaliser = Normaliser(())
        self._ids = Numbering("#{number}")
        self._settings: dict[str, Object] = {}
        self._shown: dict[tuple[int, bytes], int] = {}
        """Every list of items so far, as a tree: a node and an item's digest give the next node."""

    def exchange(self, number: int, turn: RecordedTurn) -> Iterator[str]:
        request = turn.parse_request(self._parser.load_object)
        sent = len(request.items)
        outcome, made = _outcome_and_items(turn, request.route)
        # Read as one list, a reply's items are known again when the client echoes them.
        both = replace(request, body=request.body | {request.list_name: [*request.items, *made]})
        normalised = self._normaliser.normalise(both, RunNames())

        route = self._numbered_route(request.route)
        yield inert(f"=== flow {number}: {route}")
        fields = dict(normalised.fields)
        if request.parent:
            fields["previous_response_id"] = self._ids.label(request.parent)
        yield from self._changed_settings(route, fields)
        known = min(self._remember(normalised.digests), sent)
        if known:
            yield f"({counted(known, 'item')} as above)"
        for item in normalised.items[known:sent]:
            yield from _item(self._numbered(item))

        heading = "--- reply"
        if turn.response_id:
            heading += f" {self._ids.label(turn.response_id)}"
        yield inert(f"{heading}: {outcome}")
        for item in normalised.items[sent:]:
            yield from _item(self._numbered(item))
        yield ""

    def _numbered_route(self, route: str) -> str:
        stored = endpoints.stored_response_at(route)
        if stored is None:
            return route
        return route.replace(f"/{stored.id}", f"/{self._ids.label(stored.id)}")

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

    def _numbered(self, item: Any) -> Any:
        return steady(item, lambda key, text: self._ids.label(text) if key in _IDS else text)


def _outcome_and_items(turn: RecordedTurn, route: str) -> tuple[str, list[Any]]:
    """An error, or any other body, counts as an item."""
    if turn.status is None:
        return "none", []
    if not turn.has_whole_reply:
        return f"HTTP {turn.status}, body not recorded", []
    reply = turn.reply
    is_api = endpoints.api_at(route) is not None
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

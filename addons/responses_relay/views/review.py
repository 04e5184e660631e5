"""A recording as text to review: what replay compares, and the replies.

Two recordings of the same traffic give the same text. So it has no times or counts of tokens, and
ids are numbered in order of appearance. Each text is given whole, and once.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from responses_relay.api import assembly, endpoints, jsontext, sse
from responses_relay.api.config import Api
from responses_relay.api.jsontext import Object, string_at
from responses_relay.api.observer import observer_for
from responses_relay.api.outcome import Cut
from responses_relay.api.text import counted, inert
from responses_relay.recording.question import Asked, Reader
from responses_relay.recording.volatile import Run

_IDS = ("id", "call_id", "tool_call_id", "approval_request_id")
_TIMES = ("created", "created_at", "completed_at")
_TITLE = ("role", "type", "namespace", "name", "call_id", "tool_call_id", "id")
_TEXTS = ("content", "summary", "arguments", "input", "output", "text")
_INDENTED = json.JSONEncoder(
    indent=2, ensure_ascii=False, sort_keys=True, default=lambda number: number.text
)


class Review:
    def __init__(self) -> None:
        self._reader = Reader(())
        self._ids: dict[str, str] = {}
        self._settings: dict[str, Object] = {}
        self._shown: dict[tuple[int, bytes], int] = {}
        """Every list of items so far, as a tree: a node and an item's digest give the next node."""

    def exchange(
        self, number: int, asked: Asked, status: int, body: bytes | None, response_id: str | None
    ) -> Iterator[str]:
        """`status` is 0 if no reply came, and `body` is None if it was not recorded."""
        outcome, made = _reply(asked.route, status, body)
        # Read as one list, a reply's items are known again when the client echoes them.
        both = replace(asked, body=asked.body | {asked.list_name: [*asked.items, *made]})
        question, sent = self._reader.read(both, Run()), len(asked.items)
        route = asked.route
        if stored := endpoints.stored_response_at(route):
            route = route.replace(f"/{stored.id}", f"/{self._id(stored.id)}")
        yield inert(f"=== flow {number}: {route}")
        parent = {"previous_response_id": self._id(asked.parent)} if asked.parent else {}
        yield from self._changed_settings(route, question.fields | parent)
        if known := min(self._remember(question.digests), sent):
            yield f"({counted(known, 'item')} as above)"
        for item in question.items[known:sent]:
            yield from _item(self._numbered(item))
        yield inert(f"--- reply{f' {self._id(response_id)}' if response_id else ''}: {outcome}")
        for item in question.items[sent:]:
            yield from _item(self._numbered(item))
        yield ""

    def _changed_settings(self, route: str, fields: Object) -> Iterator[str]:
        before, self._settings[route] = self._settings.get(route, {}), fields
        for name in sorted(fields | before):
            if name not in fields:
                yield inert(f"{name}: (no longer set)")
            elif name not in before or fields[name] != before[name]:
                first, *rest = _lines(fields[name]) or [""]
                yield from (
                    _block(f"{name}:", [first, *rest]) if rest else [f"{inert(name)}: {first}"]
                )

    def _remember(self, digests: tuple[bytes, ...]) -> int:
        """How many of the first items have been shown before, in this order."""
        node, before = 0, len(self._shown)
        for digest in digests:
            node = self._shown.setdefault((node, digest), len(self._shown) + 1)
        return len(digests) - (len(self._shown) - before)

    def _id(self, name: str) -> str:
        return self._ids.setdefault(name, f"#{len(self._ids) + 1}")

    def _numbered(self, value: Any, key: str = "") -> Any:
        if isinstance(value, list):
            return [self._numbered(element) for element in value]
        if isinstance(value, dict):
            own = value.get("object") == "model"  # Its id is a name.
            members = sorted(
                pair for pair in value.items() if not (pair[0] in _TIMES and type(pair[1]) is int)
            )
            return {name: self._numbered(member, "" if own else name) for name, member in members}
        if isinstance(value, str) and key == "encrypted_content":
            return "(encrypted)"
        return self._id(value) if isinstance(value, str) and key in _IDS else value


def _reply(route: str, status: int, body: bytes | None) -> tuple[str, list[Any]]:
    """A reply's outcome and its items. An error, or any other body, counts as an item."""
    if body is None:
        return f"HTTP {status}, body not recorded" if status else "none", []
    api, whole = endpoints.api_at(route), jsontext.load_object(body)
    observer, events = observer_for(api or Api.RESPONSES, len(body) * 100), []
    if status >= 300:
        observer.see_error(body, f"HTTP {status}")
    elif whole is None:
        for frame in sse.Framer(len(body)).feed(body):
            if isinstance(frame, sse.ErrorField):
                observer.see_error(frame.value)
            elif isinstance(frame, sse.Message):
                events.append(observer.read_event(frame.data, frame.name) or {})
    elif api or "output" in whole:
        observer.see_reply(whole, body)
        events.append(whole if api is Api.CHAT else {"response": whole})
    else:
        return f"HTTP {status}", [{"type": "body", "content": whole}]
    outcome = observer.end(Cut.BETWEEN_EVENTS)
    made = (assembly.chat_messages if api is Api.CHAT else assembly.response_items)(events)
    made = [{k: v for k, v in item.items() if v != ""} for item in made if isinstance(item, dict)]
    if failure := outcome.failure:
        made.append(
            {"type": "error", "name": failure.code or failure.type, "text": failure.message}
        )
    return f"{outcome.result} ({outcome.why})" if outcome.why else outcome.result, made


def _item(item: Any) -> Iterator[str]:
    if not isinstance(item, dict):
        item = {"type": "not an item", "content": item}
    title = [str(item[key]) for key in _TITLE if key in item and item[key] != "message"]
    lines = [line for key in _TEXTS if key in item for line in _texts(item[key])]
    for key in sorted(item.keys() - {*_TITLE, *_TEXTS}):
        first, *rest = _lines(item[key]) or [""]
        lines += [f"{inert(key)}: {first}", *rest]
    yield from _block(f"[{' '.join(title)}]", lines)


def _texts(value: Any) -> Iterator[str]:
    for part in value if isinstance(value, list) else [value]:
        plain = string_at(part, "text") is not None and part.keys() <= {"type", "text"}
        yield from _lines(part["text"] if plain else part)


def _lines(value: Any) -> list[str]:
    if not isinstance(value, str):
        value = _INDENTED.encode(value)
    return [inert(line, keep="\t") for line in value.split("\n")] if value else []


def _block(title: str, lines: list[str]) -> list[str]:
    """Text is indented under its title, so that none of it can pass for one."""
    return [inert(title), *(f"    {line}" if line else "" for line in lines)]

"""Finding the recorded request that means the same as a live one."""

from dataclasses import dataclass
from typing import Any

from responses_relay.core.errors import ApiError
from responses_relay.core.text import clip
from responses_relay.core.wire import items, jsontext
from responses_relay.core.wire.jsontext import Object

# Clients make these up anew on each run, or they only address a message on a socket.
_INCIDENTAL = frozenset({"client_metadata", "prompt_cache_key", "type", "stream_id"})
_LISTS = ("input", "messages")
_ABSENT = object()


@dataclass(frozen=True)
class Question:
    route: str
    fields: Object
    items: list[Any]

    @classmethod
    def of(cls, route: str, body: bytes) -> "Question":
        request = jsontext.load_object(body)
        if request is None:
            return cls(route, {"body": body.decode(errors="surrogateescape")}, [])
        listed = next((k for k in _LISTS if isinstance(request.get(k), str | list)), "input")
        ignored = {*_INCIDENTAL, listed}
        fields = {k: v for k, v in request.items() if k not in ignored and v is not None}
        return cls(route, fields, [items.meaning(i) for i in items.items_in(request.get(listed))])

    def key(self) -> bytes:
        return jsontext.digest([self.route, self.fields, self.items])

    def likeness(self, other: "Question") -> tuple[bool, int, int, int]:
        pairs = enumerate(zip(self.items, other.items, strict=False))
        shortest = min(len(self.items), len(other.items))
        shared = next((index for index, (a, b) in pairs if a != b), shortest)
        differing = sum(
            self.fields.get(k) != other.fields.get(k) for k in self.fields | other.fields
        )
        return (
            self.route == other.route,
            shared,
            -abs(len(self.items) - len(other.items)),
            -differing,
        )

    def first_difference(self, recorded: "Question") -> str:
        listed = "messages" if self.route.endswith("/chat/completions") else "input"
        found = _difference(
            {"the method and path": self.route, **self.fields, listed: self.items},
            {"the method and path": recorded.route, **recorded.fields, listed: recorded.items},
            "",
        )
        return found or "none"


def _difference(live: Any, recorded: Any, path: str) -> str | None:
    steps: list[tuple[str, Any, Any]]
    if isinstance(live, dict) and isinstance(recorded, dict):
        steps = [
            (f"{path}.{key}" if path else key, live.get(key, _ABSENT), recorded.get(key, _ABSENT))
            for key in live | recorded
        ]
    elif isinstance(live, list) and isinstance(recorded, list):
        pairs = zip([*live, _ABSENT], [*recorded, _ABSENT], strict=False)
        steps = [(f"{path}[{index}]", a, b) for index, (a, b) in enumerate(pairs)]
    elif live == recorded and isinstance(live, bool) == isinstance(recorded, bool):
        return None
    else:
        if isinstance(live, str) and isinstance(recorded, str):
            pairs = zip(live, recorded, strict=False)
            same = next(
                (i for i, (a, b) in enumerate(pairs) if a != b), min(len(live), len(recorded))
            )
            if same > 40:
                live, recorded = "…" + live[same - 30 :], "…" + recorded[same - 30 :]
        return f"{clip(path, 200)} is {_shown(live)}, recorded as {_shown(recorded)}"
    return next(filter(None, (_difference(a, b, at) for at, a, b in steps)), None)


def _shown(value: Any) -> str:
    if value is _ABSENT:
        return "absent"
    return clip(f'"{value}"' if isinstance(value, str) else jsontext.dumps(value).decode(), 120)


class Script[R]:
    """Recorded replies, given out in recorded order for each request. The last one repeats."""

    def __init__(self) -> None:
        self._replies: dict[bytes, list[R]] = {}
        self._questions: list[tuple[int, Question]] = []

    def __len__(self) -> int:
        return len(self._questions)

    def add(self, number: int, question: Question, reply: R) -> None:
        replies = self._replies.setdefault(question.key(), [])
        if not replies:
            self._questions.append((number, question))
        replies.append(reply)

    def answer(self, question: Question) -> R | ApiError:
        if replies := self._replies.get(question.key()):
            return replies.pop(0) if len(replies) > 1 else replies[0]
        number, nearest = max(self._questions, key=lambda entry: question.likeness(entry[1]))
        message = (
            f"relay_replay has no reply to this request. The nearest is flow {number} "
            f"({nearest.route}). First difference: {question.first_difference(nearest)}."
        )
        return ApiError(400, message, "replay_miss")

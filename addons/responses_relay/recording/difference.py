"""The first difference between a live request and a recorded one, in words."""

from collections.abc import Container
from typing import Any

from responses_relay.api import jsontext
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
    pairs = zip([*live.items, _ABSENT], [*recorded.items, _ABSENT], strict=False)
    for index, (ours, theirs) in enumerate(pairs):
        found = found or _difference(ours, theirs, f"{live.list_name}[{index}]", index in supplied)
    return found


def _difference(live: Any, recorded: Any, path: str = "", echo: bool = False) -> str | None:
    steps: list[tuple[str, Any, Any]]
    if isinstance(live, dict) and isinstance(recorded, dict):
        in_message = "role" in live or live.get("type") == "input_text"
        steps = [
            (f"{path}.{key}" if path else key, live.get(key, _ABSENT), recorded.get(key, _ABSENT))
            for key in (live if echo else live | recorded)
            if not (in_message and key in _OPTIONAL) or (key in live and key in recorded)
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
    return next(filter(None, (_difference(a, b, at, echo) for at, a, b in steps)), None)


def _shown(value: Any) -> str:
    if value is _ABSENT:
        return "absent"
    return clip(f'"{value}"' if isinstance(value, str) else jsontext.dumps(value).decode(), 120)

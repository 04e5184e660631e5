"""What differs between any two runs of a job, gathered on one line of each turn.

    reply:
    - assistant: At 06:40.
      wire: {type: message, id: {$: varying.id.0}, ...}
    varying: {id: [msg_7, resp_8], created_at: [1798185325], wire: {measured: {...}}}

When the job is recorded again, the other lines change only where the conversation did. A value
is listed under the key that it had, and `varying.wire` has whole members of the turn's `wire`.
"""

from collections.abc import Iterator
from typing import Any

from responses_relay.api.jsontext import Object
from responses_relay.recording.text.layout import OneLine
from responses_relay.recording.text.mistakes import Mistake, line_of
from responses_relay.recording.text.references import Resolver
from responses_relay.recording.text.spelling import spelled
from responses_relay.recording.text.turn import LABELS

KEY = "varying"
_SETTINGS = ("previous_response_id", "prompt_cache_key")
_SCALARS = frozenset(
    {*_SETTINGS, "id", "call_id", "item_id", "tool_call_id", "turn_id", "encrypted_content"}
    | {"created", "created_at", "completed_at", "create_time", "system_fingerprint"}
)
_OF_ANY_SHAPE = frozenset({"usage", "timings", "obfuscation", "$pieces"})
_OF_WIRE = ("headers", "response_headers", LABELS, "label_order", "socket", "measured")


def gathered(document: Object) -> Object:
    """A turn as the writer has made it, with a reference in place of each value that varies."""
    gatherer = _Gatherer()
    turn = dict(document)
    wire = dict(turn.pop("wire"))
    moved = {key: wire.pop(key) for key in _OF_WIRE if key in wire}
    if isinstance(turn.get("settings"), dict):
        turn["settings"] = {
            key: gatherer.replaced(value, key) if key in _SETTINGS else value
            for key, value in turn["settings"].items()
        }
    turn |= {key: gatherer.replaced(turn[key]) for key in ("input", "reply") if key in turn}
    wire = gatherer.replaced(wire)
    return turn | {KEY: OneLine(gatherer.values | {"wire": moved}), "wire": wire}


class _Gatherer:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._places: dict[tuple[str, bytes], str] = {}

    def replaced(self, value: Any, key: str = "") -> Any:
        if key in _OF_ANY_SHAPE and value and not isinstance(value, OneLine):
            return self._reference(key.lstrip("$"), value)
        if key in _SCALARS and isinstance(value, str | int | float):
            return self._reference(key, value)
        if isinstance(value, OneLine):
            return OneLine(self.replaced(value.value))
        if isinstance(value, list | Iterator):
            return [self.replaced(element) for element in value]
        if isinstance(value, dict) and "properties" not in value:  # A schema never varies.
            return {name: self.replaced(member, name) for name, member in value.items()}
        return value

    def _reference(self, name: str, value: Any) -> Object:
        listed = self.values.setdefault(name, [])
        identity = (name, spelled(value))
        if identity not in self._places:
            self._places[identity] = f"{KEY}.{name}.{len(listed)}"
            listed.append(value)
        return {"$": self._places[identity]}


def put_back(document: Object, resolver: Resolver) -> None:
    """Undo `gathered` in a turn that has been read."""
    values = document.pop(KEY, None)
    if values is None:
        return

    def restore(holder: Object | list[Any]) -> None:
        members: Any = holder.items() if isinstance(holder, dict) else enumerate(holder)
        for key, member in members:
            if isinstance(member, dict) and str(member.get("$")).startswith(f"{KEY}."):
                holder[key] = _value_for(member, values)
                resolver.count_value(holder[key])
            elif isinstance(member, dict | list):
                restore(member)

    restore(document)
    if "wire" in document:
        for key, value in values.get("wire", {}).items():
            document["wire"].setdefault(key, value)


def _value_for(reference: Object, values: Object) -> Any:
    try:
        _, name, number = reference["$"].split(".")
        return values[name][int(number)]
    except (LookupError, ValueError, TypeError):
        raise Mistake(f"there is nothing at `{reference['$']}`", line_of(reference)) from None

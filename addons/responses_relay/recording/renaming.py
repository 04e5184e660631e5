"""Giving a recorded reply the live run's paths, also where a stream has one in several pieces."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from responses_relay.api import jsontext, sse
from responses_relay.recording.volatile import Renaming

type Path = tuple[str, ...]

# What tells the deltas of one text from those of another.
_ADDRESS = ("type", "item_id", "output_index", "content_index", "summary_index", "command_index")


def renamed(body: bytes, renaming: Renaming) -> bytes:
    """`body` is JSON or a stream. An event that names no recorded path keeps its bytes."""
    if (whole := jsontext.load_object(body)) is not None:
        return jsontext.dumps(whole) if _rename([whole], renaming) else body
    framer = sse.Framer(len(body))
    frames = [frame for frame in framer.feed(body) if isinstance(frame, sse.Message | bytes)]
    events = [jsontext.load_object(f.data) if isinstance(f, sse.Message) else None for f in frames]
    changed = _rename(events, renaming)
    parts = []
    for index, frame in enumerate(frames):
        if isinstance(frame, bytes):
            parts.append(frame)
        else:
            edited = index in changed
            parts.append(frame.with_data(jsontext.dumps(events[index])) if edited else frame.raw)
    return b"".join([*parts, framer.flush()])


def _rename(events: list[Any], renaming: Renaming) -> set[int]:
    """Edits the events, and returns the indexes of those that changed."""
    texts: dict[Path, list[tuple[int, Any, Any]]] = defaultdict(list)
    for index, event in enumerate(events):
        for path, holder, key in _strings(event, ()):
            address = [str(event.get(name)) for name in _ADDRESS]
            alone = "" if "delta" in path else f"{index} {id(holder)}"
            texts[*address, alone, *path].append((index, holder, key))
    changed = set()
    for path, pieces in texts.items():
        old = "".join(holder[key] for _, holder, key in pieces)
        is_json = path[-1] == "arguments" or path[0].endswith("arguments.delta")
        if (new := renaming.apply(old, is_json)) == old:
            continue
        for number, (index, holder, key) in enumerate(pieces, 1):
            length = len(new) if number == len(pieces) else len(holder[key])
            holder[key], new = new[:length], new[length:]
            changed.add(index)
    return changed


def _strings(value: Any, path: Path) -> Iterator[tuple[Path, Any, Any]]:
    """Each string's path, with the object or array that holds it and its key there."""
    if not isinstance(value, dict | list):
        return
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        # A chat stream's choices and calls carry their own index.
        own = jsontext.integer_at(member, "index") if isinstance(value, list) else None
        step = (*path, str(key if own is None else own))
        if isinstance(member, str):
            yield step, value, key
        else:
            yield from _strings(member, step)

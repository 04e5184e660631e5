"""Giving a recorded reply the live run's paths and ids, also where a stream has one in pieces."""

import html
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property

from responses_relay.api import jsontext
from responses_relay.api.jsontext import Object, string_at
from responses_relay.recording.streamed_texts import (
    EventBody,
    KeyPath,
    TextPiece,
    address_of,
    strings_in,
)
from responses_relay.replay.path_uses import MARK_SIGN, Use, mark, uses_in
from responses_relay.replay.real_paths import is_real_path, is_short
from responses_relay.usage.codex_outputs import SESSION_ARGUMENT, UUID

# The members of an item or an event under which a tool is told what to do.
_CALL_FIELDS = frozenset({"action", "arguments", "command", "diff", "input", "operation"})
_OWN_DIRECTORY = re.compile(r"\$PWD\b|\$\{PWD\}|\$\(pwd\)|`pwd`")
_SPECIAL = {
    Use.QUOTED: re.compile(r"""["'`$\\\n]"""),
    Use.PASSED_ON: re.compile(r"""["'`$\\\s&;|<>()*?[\]{}!]|^[~#]"""),
}
_SPECIAL[Use.BARE] = _SPECIAL[Use.PASSED_ON]
_IN_DOCKERFILE = "WORKDIR "


class CannotMove(Exception):
    """A recorded call would not do in the live directory what it did in its own. This says why."""


class Renaming:
    """Replaces whole paths, in each spelling that they have in JSON, XML and a shell."""

    def __init__(
        self,
        paths: dict[str, str],
        sessions: dict[str, str] | None = None,
        agents: dict[str, str] | None = None,
        directory: str = "",
    ) -> None:
        """`directory` is the one of the paths that the recorded run worked in."""
        self._sessions = {old: new for old, new in (sessions or {}).items() if old != new}
        self._agents = {old: new for old, new in (agents or {}).items() if old != new}
        self._paths = paths
        self._directory = directory
        self._spelled = {spelling: old for old in paths if old for spelling in _spellings(old)}
        moved = any(old and old != new for old, new in paths.items())
        self.changes = moved or bool(self._sessions or self._agents)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        names = "|".join(map(re.escape, sorted(self._spelled, key=len, reverse=True)))
        return re.compile(rf"(?:{names})(?![\w-]|[.@]\w)")

    def apply(self, text: str) -> str:
        """A text that no tool acts on, with the live paths and ids."""
        return self._with_ids(self._replace_paths(text, lambda old, _: self._paths[old]))

    def apply_to_call(self, field: str, text: str) -> str:
        """What a tool is given as `field`, with the live paths and ids. Raises `CannotMove`."""
        self._check_own_directory(field, text)
        found: list[str] = []

        def marked(old: str, _: str) -> str:
            found.append(old)
            return mark(len(found) - 1)

        outline = self._replace_paths(text.replace(MARK_SIGN, "\ufffd"), marked)
        uses = uses_in(field, outline) if found else {}
        of_images = {int(n) for n in re.findall(rf"{_IN_DOCKERFILE}{MARK_SIGN}(\d+)", outline)}
        image_paths = {found[number] for number in of_images}
        numbers = iter(range(len(found)))

        def moved(old: str, spelling: str) -> str:
            number = next(numbers)
            new = self._paths[old]
            use = uses.get(number, Use.UNKNOWN)
            is_elsewhere = is_short(old) or old in image_paths
            if old == new or number in of_images or (use is Use.WRITTEN and is_elsewhere):
                return spelling
            _check_move(old, new, use)
            return json.dumps(new, ensure_ascii=False)[1:-1] if field == "arguments" else new

        return self._with_ids(self._replace_paths(text, moved))

    def _check_own_directory(self, field: str, text: str) -> None:
        """A shell splits `$PWD` as it would the path itself."""
        old = self._directory
        if not old or self._paths[old] == old or not _OWN_DIRECTORY.search(text):
            return
        pieces = _OWN_DIRECTORY.split(text.replace(MARK_SIGN, ""))
        outline = "".join(piece + mark(n) for n, piece in enumerate(pieces[:-1])) + pieces[-1]
        is_split = any(sign.isspace() or sign in "*?[" for sign in self._paths[old])
        if is_split and Use.BARE in uses_in(field, outline).values():
            _check_move(old, self._paths[old], Use.BARE)

    def _replace_paths(self, text: str, replacement: Callable[[str, str], str]) -> str:
        """`replacement` takes a recorded path, and its spelling in the text."""

        def replaced(match: re.Match[str]) -> str:
            if not is_real_path(match):
                return match[0]
            return replacement(self._spelled[match[0]], match[0])

        if any(spelling in text for spelling in self._spelled):
            return self._pattern.sub(replaced, text)
        return text

    def _with_ids(self, text: str) -> str:
        if self._sessions:
            text = SESSION_ARGUMENT.sub(lambda m: m[1] + self._sessions.get(m[2], m[2]), text)
        if self._agents:
            text = UUID.sub(lambda m: self._agents.get(m[0], m[0]), text)
        return text


def _spellings(path: str) -> Iterator[str]:
    yield html.escape(path, quote=False)
    for written in (path, _SPECIAL[Use.BARE].sub(r"\\\g<0>", path)):
        yield written
        for escaped in (json.dumps(written)[1:-1], json.dumps(written, ensure_ascii=False)[1:-1]):
            yield from (escaped, escaped.replace("/", "\\/"))


def _check_move(old: str, new: str, use: Use) -> None:
    if use is Use.WRITTEN:
        raise CannotMove(
            f"it writes {old} into a file, which would either change or lead out of {new}"
        )
    if use is Use.UNKNOWN:
        raise CannotMove(
            f"it has {old} where replay cannot tell a path, which would become {new}, "
            "from a file's text, which must stay"
        )
    if use is Use.PLAIN:
        return
    signs = set(_SPECIAL[use].findall(new))
    if use is Use.PASSED_ON:  # What the recorded path had too, the call was written to bear.
        signs -= set(old)
    elif "\\" in old:  # Both are on Windows.
        signs.discard("\\")
    if signs:
        raise CannotMove(
            f"it would get {new} for {old}, and a shell would split or expand that path "
            f"at {min(signs)!r}"
        )


def renamed(body: bytes, renaming: Renaming) -> bytes:
    """A JSON body or a stream, with the live names. An event that has none keeps its bytes.

    Raises `CannotMove`.
    """
    reply = EventBody(body)
    events = {index: jsontext.load_object(data) or {} for index, data in reply.events.items()}
    changed = _rename(events, renaming)
    return reply.with_events({index: jsontext.dumps(events[index]) for index in changed})


def _rename(events: dict[int, Object], renaming: Renaming) -> set[int]:
    """Edits the events, and returns the indexes of those that changed."""
    changed: set[int] = set()
    for path, pieces in _texts_in(events).items():
        old = "".join(piece.text for piece in pieces)
        field = _field_of_call(events[pieces[0].event], path)
        new = renaming.apply_to_call(field, old) if field else renaming.apply(old)
        if new == old:
            continue
        # Each piece keeps its length, and the last one takes what is left.
        start = 0
        for piece in pieces[:-1]:
            end = start + len(piece.text)
            piece.holder[piece.key] = new[start:end]
            start = end
        last = pieces[-1]
        last.holder[last.key] = new[start:]
        changed.update(piece.event for piece in pieces)
    return changed


def _field_of_call(event: Object, path: KeyPath) -> str | None:
    """The name that a call has this text under. None if the text is no call's."""
    names = [name for name in path if not name.isdecimal()]
    if names[-1] == "delta":  # As in response.function_call_arguments.delta.
        names[-1] = (string_at(event, "type") or "").removesuffix(".delta").rpartition("_")[2]
    if "tools" in names or _CALL_FIELDS.isdisjoint(names):
        return None
    return names[-1]


def _texts_in(events: dict[int, Object]) -> dict[KeyPath, list[TextPiece]]:
    texts: dict[KeyPath, list[TextPiece]] = defaultdict(list)
    for index, event in events.items():
        address = address_of(event)
        for path, holder, key in strings_in(event):
            name = (*address, *path)
            if "delta" not in path:  # Any other string is a text by itself.
                name = (str(index), str(id(holder)), *path)
            texts[name].append(TextPiece(index, holder, key))
    return texts

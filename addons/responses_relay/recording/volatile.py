"""What differs between two runs of one job.

A `Mask` sets it aside, only to compare requests. A `Renaming` gives a recorded reply the live run's
paths, also where a stream has one in several pieces.
"""

import html
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from responses_relay.api import jsontext, sse

type Patterns = Sequence[re.Pattern[str]]
type _KeyPath = tuple[str, ...]

_SET_ASIDE = "<ignored>"
CREDENTIAL = "<credential>"
_PLACEHOLDER = re.compile(r"redacted-[0-9a-f]{16}")

# Each row: a text's mark, and what is set aside in a text that has the mark.
_IN_PROMPTS = (
    ("<environment_context>", r"(<(?:cwd|current_date|current_time_iso|timezone)>)[^<]*"),
    ("<skills_instructions>", r"(- `r\d+` = `)[^`\n]*"),
    ("<permissions instructions>", r"(The writable root)(?: is|s are) `.*"),
    ("<command_sessions>", r"(<command_sessions>)[^<]*"),
    ("<env>", r"((?:Today's date|Working directory|Workspace root folder): ).*"),  # opencode
)
_IN_OUTPUTS = (
    # The count of tokens goes with the length of any path in the output.
    ("Chunk ID", r"(?m)^(Chunk ID: |Original token count: |Process running with session ID )\w+$"),
    ("Wall time", r"(?m)^(Wall time:? )[\d.]+(?= seconds$)"),
    ('"chunk_id"', r'("(?:chunk_id|wall_time_seconds|original_token_count|session_id)":)[^,}]+'),
    ('"duration_seconds"', r'("exit_code": ?-?\d+, ?"duration_seconds": ?)[\d.]+'),
)
_DIRECTORIES = (
    re.compile(r"<environment_context>\s*(?:<.*\s*)*?<cwd>(?P<cwd>[^<]+)</cwd>"),
    re.compile(r"<env>\s*Working directory: (?P<cwd>.+)"),
)
_HOME = re.compile(r"`([^`\n]+)[/\\]skills[/\\]\.system`|\(file: ([^\n]+?)/skills/\.system/")
_STARTED = re.compile(r'Process running with session ID (\d+)|"session_id":(\d+)')
_SESSION = re.compile(r"""(session_id\\?["']?\s*:\s*)(\d+)""")
# These tell the deltas of one text from those of another.
_ADDRESS = ("type", "item_id", "output_index", "content_index", "summary_index", "command_index")


@dataclass(frozen=True)
class RunNames:
    """What one run of a job calls things that another run has under other names."""

    directory: str = ""
    home: str = ""
    """CODEX_HOME."""
    sessions: tuple[str, ...] = ()
    """Codex's numbers for the commands that it left running, in order of starting."""

    def after(self, prompts: Iterable[str], outputs: Iterable[str], ignore: Patterns) -> "RunNames":
        """This run, with what a request's texts say of it. A later directory wins."""
        directory = self.directory
        home = self.home
        own = [pattern for pattern in ignore if "cwd" in pattern.groupindex]
        for text in prompts:
            for pattern in (*_DIRECTORIES, *own):
                match = pattern.search(text)
                if match and match["cwd"]:
                    directory = html.unescape(match["cwd"]).rstrip("/")
            home = _home_in(text) or home
        sessions = dict.fromkeys([*self.sessions, *_sessions_started(outputs)])
        return RunNames(directory, home, tuple(sessions))


def _home_in(prompt: str) -> str | None:
    if ".system" not in prompt:
        return None
    match = _HOME.search(prompt)
    if match is None:
        return None
    return match[1] or match[2]


def _sessions_started(outputs: Iterable[str]) -> Iterator[str]:
    for text in outputs:
        if text.startswith(("Chunk ID", '{"chunk_id"')):
            match = _STARTED.search(text[:200])
            if match:
                yield match[1] or match[2]


class Renaming:
    """Replaces whole paths, in each spelling that they have in JSON and XML."""

    def __init__(self, paths: dict[str, str], sessions: dict[str, str] | None = None) -> None:
        self._sessions = {old: new for old, new in (sessions or {}).items() if old != new}
        self._paths = {
            spelling: new for old, new in paths.items() if old for spelling in _spellings(old)
        }
        moved = any(old and old != new for old, new in paths.items())
        self.changes = moved or bool(self._sessions)

    @classmethod
    def between(cls, recorded: RunNames, live: RunNames) -> "Renaming":
        # If the client does not say where it is, a relative path still keeps it there.
        paths = {recorded.home: live.home or recorded.home}
        paths[recorded.directory] = live.directory or "."
        return cls(paths, dict(zip(recorded.sessions, live.sessions, strict=False)))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        names = "|".join(map(re.escape, sorted(self._paths, key=len, reverse=True)))
        # A path may follow an escaped line break, or an option such as -o. </root> is a tag.
        start = r"(?:(?<![\w.])|(?<=\\[nrt])|(?<=\s-\w))(?!(?<=<)/\w+>)"
        return re.compile(rf"{start}(?:{names})(?![\w-]|\.\w)")

    def apply(self, text: str, is_json: bool = False) -> str:
        def new_path(match: re.Match[str]) -> str:
            path = self._paths[match[0]]
            if is_json:
                return json.dumps(path, ensure_ascii=False)[1:-1]
            return path

        if any(path in text for path in self._paths):
            text = self._pattern.sub(new_path, text)
        if self._sessions:
            text = _SESSION.sub(lambda m: m[1] + self._sessions.get(m[2], m[2]), text)
        return text


def _spellings(path: str) -> Iterator[str]:
    yield from (path, html.escape(path, quote=False))
    for escaped in (json.dumps(path)[1:-1], json.dumps(path, ensure_ascii=False)[1:-1]):
        yield from (escaped, escaped.replace("/", "\\/"))


@dataclass(frozen=True)
class Mask:
    """Takes out of a request's texts what another run would have otherwise."""

    directory: str
    home: str
    secrets: tuple[str, ...]
    ignore: Patterns

    @property
    def _labels(self) -> dict[str, str]:
        return {self.home: "<CODEX_HOME>", self.directory: "<cwd>"}

    @cached_property
    def _paths(self) -> Renaming:
        return Renaming(self._labels)

    @cached_property
    def _long_paths(self) -> Renaming:
        return Renaming({old: new for old, new in self._labels.items() if old.count("/") != 1})

    def instructions(self, text: str) -> str:
        """A client's fixed instructions may name /root or /tmp wherever it is run."""
        return self._masked(text, _IN_PROMPTS, self._long_paths)

    def prompt(self, text: str) -> str:
        return self._masked(text, _IN_PROMPTS, self._paths)

    def output(self, text: str) -> str:
        return self._masked(text, _IN_OUTPUTS, self._paths)

    def codex_call(self, text: str) -> str:
        return self.prompt(_SESSION.sub(rf"\1{_SET_ASIDE}", text))

    def _masked(self, text: str, rows: Iterable[tuple[str, str]], paths: Renaming) -> str:
        for secret in self.secrets:
            text = text.replace(secret, CREDENTIAL)
        text = _PLACEHOLDER.sub(CREDENTIAL, text)
        for pattern in self.ignore:
            text = pattern.sub("", text)
        for mark, varying in rows:
            if mark in text:
                text = re.sub(varying, rf"\1{_SET_ASIDE}", text)
        return paths.apply(text)


def renamed(body: bytes, renaming: Renaming) -> bytes:
    """`body` is JSON or a stream. An event that names no recorded path keeps its bytes."""
    whole = jsontext.load_object(body)
    if whole is None:
        return _renamed_stream(body, renaming)
    if _rename({0: whole}, renaming):
        return jsontext.dumps(whole)
    return body


def _renamed_stream(body: bytes, renaming: Renaming) -> bytes:
    framer = sse.Framer(len(body))
    frames = framer.feed(body)
    events = {
        index: jsontext.load_object(frame.data)
        for index, frame in enumerate(frames)
        if isinstance(frame, sse.Message)
    }
    changed = _rename(events, renaming)
    parts = []
    for index, frame in enumerate(frames):
        if isinstance(frame, bytes):
            parts.append(frame)
        elif isinstance(frame, sse.Message) and index in changed:
            parts.append(frame.with_data(jsontext.dumps(events[index])))
        elif isinstance(frame, sse.Message):
            parts.append(frame.raw)
    return b"".join([*parts, framer.flush()])


def _rename(events: dict[int, Any], renaming: Renaming) -> set[int]:
    """Edits the events, and returns the indexes of those that changed."""
    changed: set[int] = set()
    for path, pieces in _texts_in(events).items():
        old = "".join(holder[key] for _, holder, key in pieces)
        is_json = path[-1] == "arguments" or path[0].endswith("arguments.delta")
        new = renaming.apply(old, is_json)
        if new == old:
            continue
        # Each piece keeps its length, and the last one takes what is left.
        start = 0
        for _, holder, key in pieces[:-1]:
            end = start + len(holder[key])
            holder[key] = new[start:end]
            start = end
        _, holder, key = pieces[-1]
        holder[key] = new[start:]
        changed.update(index for index, _, _ in pieces)
    return changed


def _texts_in(events: dict[int, Any]) -> dict[_KeyPath, list[tuple[int, Any, Any]]]:
    """The pieces of each text: the index of an event, a holder in it, and the piece's key there."""
    texts: dict[_KeyPath, list[tuple[int, Any, Any]]] = defaultdict(list)
    for index, event in events.items():
        for path, holder, key in _strings(event, ()):
            address = [str(event.get(name)) for name in _ADDRESS]
            if "delta" not in path:  # Any other string is a text by itself.
                address.append(f"{index} {id(holder)}")
            texts[(*address, *path)].append((index, holder, key))
    return texts


def _strings(value: Any, path: _KeyPath) -> Iterator[tuple[_KeyPath, Any, Any]]:
    """Each string's path, with the object or array that holds it and its key there."""
    for name, key, member in _members(value):
        if isinstance(member, str):
            yield (*path, name), value, key
        else:
            yield from _strings(member, (*path, name))


def _members(value: Any) -> Iterator[tuple[str, str | int, Any]]:
    """Each member's name in a path, its key, and its value."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield key, key, member
    elif isinstance(value, list):
        for position, member in enumerate(value):
            # A chat stream's choices and calls carry their own index.
            index = jsontext.integer_at(member, "index")
            if index is None:
                index = position
            yield str(index), position, member

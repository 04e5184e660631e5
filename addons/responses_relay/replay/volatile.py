"""What differs between two runs of one job.

A `Mask` sets it aside, only to compare requests. A `Renaming` gives a recorded reply the live run's
paths and ids, also where a stream has one in several pieces.
"""

import html
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from responses_relay.api import jsontext
from responses_relay.api.credentials import CREDENTIAL, PLACEHOLDER
from responses_relay.api.jsontext import Object, string_at
from responses_relay.recording.streamed_texts import (
    EventBody,
    KeyPath,
    TextPiece,
    address_of,
    strings_in,
)
from responses_relay.replay.real_paths import is_real_path
from responses_relay.usage import codex_outputs
from responses_relay.usage.codex_outputs import SET_ASIDE, UUID

type Patterns = Sequence[re.Pattern[str]]
type ToolOutput = tuple[str | None, str]
"""The name of a tool, if the request holds its call, and a text that it returned."""

_DIRECTORY = "<cwd>"
_AGENT = "<subagent>"

# Each row: a text's mark, and what is set aside in a text that has the mark.
_IN_PROMPTS = (
    ("<environment_context>", r"(<(?:cwd|current_date|current_time_iso|timezone|subagents)>)[^<]*"),
    ("<skills_instructions>", r"(- `r\d+` = `)[^`\n]*"),
    ("<permissions instructions>", r"(The writable root)(?: is|s are) `.*"),
    ("<command_sessions>", r"(<command_sessions>)[^<]*"),
    ("<env>", r"((?:Today's date|Working directory|Workspace root folder): ).*"),  # opencode
)
_DIRECTORIES = (
    re.compile(r"<environment_context>\s*(?:<.*\s*)*?<cwd>(?P<cwd>[^<]+)</cwd>"),
    re.compile(r"<env>\s*Working directory: (?P<cwd>.+)"),
)
_HOME = re.compile(r"`([^`\n]+)[/\\]skills[/\\]\.system`|\(file: ([^\n]+?)/skills/\.system/")
_SESSION = re.compile(r"""(session_id\\?["']?\s*:\s*)(\d+)""")


@dataclass(frozen=True)
class RunNames:
    """What one run of a job calls things that another run has under other names."""

    directory: str = ""
    home: str = ""
    """CODEX_HOME."""
    sessions: tuple[str, ...] = ()
    """Codex's numbers for the commands that it left running, in order of starting."""
    agents: tuple[str, ...] = ()
    """The ids of Codex's subagents, in order of spawning."""

    def after(
        self, prompts: Iterable[str], outputs: Iterable[ToolOutput], ignore: Patterns
    ) -> "RunNames":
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
        sessions: list[str] = []
        agents: list[str] = []
        for tool, text in outputs:
            sessions += codex_outputs.sessions_started(tool, text)
            agents += codex_outputs.agents_spawned(tool, text)
        return self.then(RunNames(directory, home, tuple(sessions), tuple(agents)))

    def then(self, later: "RunNames") -> "RunNames":
        if later == RunNames():
            return self  # A copy for each item of a history would slow down garbage collection.
        return RunNames(
            later.directory or self.directory,
            later.home or self.home,
            _each_once(self.sessions, later.sessions),
            _each_once(self.agents, later.agents),
        )


def _each_once(earlier: tuple[str, ...], later: tuple[str, ...]) -> tuple[str, ...]:
    if not later:
        return earlier
    return tuple(dict.fromkeys((*earlier, *later)))


def _home_in(prompt: str) -> str | None:
    if ".system" not in prompt:
        return None
    match = _HOME.search(prompt)
    if match is None:
        return None
    return match[1] or match[2]


class Renaming:
    """Replaces whole paths, in each spelling that they have in JSON and XML."""

    def __init__(
        self,
        paths: dict[str, str],
        sessions: dict[str, str] | None = None,
        agents: dict[str, str] | None = None,
    ) -> None:
        self._sessions = {old: new for old, new in (sessions or {}).items() if old != new}
        self._agents = {old: new for old, new in (agents or {}).items() if old != new}
        self._paths = {
            spelling: new for old, new in paths.items() if old for spelling in _spellings(old)
        }
        moved = any(old and old != new for old, new in paths.items())
        self.changes = moved or bool(self._sessions or self._agents)

    @classmethod
    def between(cls, recorded: RunNames, live: RunNames, agents: dict[str, str]) -> "Renaming":
        """`agents` has the live id of each recorded subagent."""
        # If the client does not say where it is, a relative path still keeps it there.
        paths = {recorded.home: live.home or recorded.home}
        paths[recorded.directory] = live.directory or "."
        return cls(paths, dict(zip(recorded.sessions, live.sessions, strict=False)), agents)

    @classmethod
    def labelling(cls, *runs: RunNames) -> "Renaming":
        """It gives the directories of all these runs one label."""
        return cls({run.directory: _DIRECTORY for run in runs})

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        names = "|".join(map(re.escape, sorted(self._paths, key=len, reverse=True)))
        return re.compile(rf"(?:{names})(?![\w-]|[.@]\w)")

    def apply(self, text: str, is_json: bool = False) -> str:
        def new_path(match: re.Match[str]) -> str:
            if not is_real_path(match):
                return match[0]
            path = self._paths[match[0]]
            if is_json:
                return json.dumps(path, ensure_ascii=False)[1:-1]
            return path

        if any(path in text for path in self._paths):
            text = self._pattern.sub(new_path, text)
        if self._sessions:
            text = _SESSION.sub(lambda m: m[1] + self._sessions.get(m[2], m[2]), text)
        if self._agents:
            text = UUID.sub(lambda m: self._agents.get(m[0], m[0]), text)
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
    agents: frozenset[str]
    ignore: Patterns

    @property
    def _labels(self) -> dict[str, str]:
        return {self.home: "<CODEX_HOME>", self.directory: _DIRECTORY}

    @cached_property
    def _paths(self) -> Renaming:
        return Renaming(self._labels)

    @cached_property
    def _long_paths(self) -> Renaming:
        return Renaming({old: new for old, new in self._labels.items() if old.count("/") != 1})

    def instructions(self, text: str) -> str:
        """A client's fixed instructions may name /root or /tmp wherever it is run."""
        return self._masked(text, _IN_PROMPTS, self._long_paths)

    def route(self, route: str) -> str:
        """The user's patterns apply to a query. One that is meant for ids must not join paths."""
        path, mark, query = route.partition("?")
        for secret in self.secrets:
            path = path.replace(secret, CREDENTIAL)
        return PLACEHOLDER.sub(CREDENTIAL, path) + mark + self.instructions(query)

    def prompt(self, text: str) -> str:
        return self._masked(text, _IN_PROMPTS, self._paths)

    def output(self, tool: str | None, text: str) -> str:
        text = self._masked(codex_outputs.steadied(tool, text), (), self._paths)
        if tool == "wait_agent" and self.agents:
            return codex_outputs.in_one_order(text)
        return text

    def codex_call(self, text: str) -> str:
        return self.prompt(_SESSION.sub(rf"\1{SET_ASIDE}", text))

    def _masked(self, text: str, rows: Iterable[tuple[str, str]], paths: Renaming) -> str:
        for secret in self.secrets:
            text = text.replace(secret, CREDENTIAL)
        text = PLACEHOLDER.sub(CREDENTIAL, text)
        for pattern in self.ignore:
            text = pattern.sub("", text)
        for mark, varying in rows:
            if mark in text:
                text = re.sub(varying, rf"\1{SET_ASIDE}", text)
        if self.agents:
            text = UUID.sub(self._unless_agent, text)
        return paths.apply(text)

    def _unless_agent(self, uuid: re.Match[str]) -> str:
        if uuid[0] in self.agents:
            return _AGENT
        return uuid[0]


def renamed(body: bytes, renaming: Renaming) -> bytes:
    """`body` is JSON or a stream. An event that has no recorded name keeps its bytes."""
    reply = EventBody(body)
    events = {index: jsontext.load_object(data) or {} for index, data in reply.events.items()}
    changed = _rename(events, renaming)
    return reply.with_events({index: jsontext.dumps(events[index]) for index in changed})


def _rename(events: dict[int, Object], renaming: Renaming) -> set[int]:
    """Edits the events, and returns the indexes of those that changed."""
    changed: set[int] = set()
    for path, pieces in _texts_in(events).items():
        old = "".join(piece.text for piece in pieces)
        kind = string_at(events[pieces[0].event], "type") or ""
        is_json = path[-1] == "arguments" or kind.endswith("arguments.delta")
        new = renaming.apply(old, is_json)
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

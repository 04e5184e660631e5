"""What differs between two runs of one job, and the `Mask` that sets it aside to compare them."""

import html
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from responses_relay.api import text_secrets
from responses_relay.api.credentials import CREDENTIAL, PLACEHOLDER
from responses_relay.replay.real_paths import is_short
from responses_relay.replay.renaming import Renaming
from responses_relay.usage import codex_outputs
from responses_relay.usage.codex_outputs import SESSION_ARGUMENT, SET_ASIDE, UUID
from responses_relay.usage.directories import DIRECTORY_PATTERNS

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
_HOME = re.compile(
    r"`([^`\n]+)[/\\]skills[/\\]\.system`|\(file: ((?:(?!\(file: ).)+?)/skills/\.system/"
)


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
            for pattern in (*DIRECTORY_PATTERNS, *own):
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


def renaming_between(recorded: RunNames, live: RunNames, agents: dict[str, str]) -> Renaming:
    """What gives a recorded reply the live names. `agents` has each subagent's live id."""
    # If the client does not say where it is, a relative path still keeps it there.
    paths = {recorded.home: live.home or recorded.home, recorded.directory: live.directory or "."}
    sessions = dict(zip(recorded.sessions, live.sessions, strict=False))
    return Renaming(paths, sessions, agents, recorded.directory)


def labelling(*runs: RunNames) -> Renaming:
    """What gives the directories of all these runs one label."""
    return Renaming({run.directory: _DIRECTORY for run in runs})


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
        return Renaming({old: new for old, new in self._labels.items() if not is_short(old)})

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
        return self.prompt(SESSION_ARGUMENT.sub(rf"\1{SET_ASIDE}", text))

    def _masked(self, text: str, rows: Iterable[tuple[str, str]], paths: Renaming) -> str:
        for secret in self.secrets:
            text = text.replace(secret, CREDENTIAL)
        text = text_secrets.masked(text)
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

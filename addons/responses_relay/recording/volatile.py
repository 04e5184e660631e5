"""What differs between two runs of one job. It is set aside only to compare requests."""

import html
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

type Patterns = Sequence[re.Pattern[str]]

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


@dataclass(frozen=True)
class Run:
    """What one run of a job calls things that another run has under other names."""

    directory: str = ""
    home: str = ""
    """CODEX_HOME."""
    sessions: tuple[str, ...] = ()
    """Codex's numbers for the commands that it left running, in order of starting."""

    def after(self, prompts: Iterable[str], outputs: Iterable[str], ignore: Patterns) -> "Run":
        """This run, with what a request's texts say of it. A later directory wins."""
        directory, home = self.directory, self.home
        own = [pattern for pattern in ignore if "cwd" in pattern.groupindex]
        for text in prompts:
            for pattern in (*_DIRECTORIES, *own):
                if (match := pattern.search(text)) and match["cwd"]:
                    directory = html.unescape(match["cwd"]).rstrip("/")
            if ".system" in text and (match := _HOME.search(text)):
                home = match[1] or match[2]
        heads = (text[:200] for text in outputs if text.startswith(("Chunk ID", '{"chunk_id"')))
        started = (m[1] or m[2] for head in heads if (m := _STARTED.search(head)))
        return Run(directory, home, tuple(dict.fromkeys((*self.sessions, *started))))


class Renaming:
    """Replaces whole paths, in each spelling that they have in JSON and XML."""

    def __init__(self, paths: dict[str, str], sessions: dict[str, str] | None = None) -> None:
        self._sessions = {old: new for old, new in (sessions or {}).items() if old != new}
        self._paths = {
            spelling: new for old, new in paths.items() if old for spelling in _spellings(old)
        }
        self.changes = bool(self._sessions) or any(o and o != n for o, n in paths.items())

    @classmethod
    def between(cls, recorded: Run, live: Run) -> "Renaming":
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
            return json.dumps(path, ensure_ascii=False)[1:-1] if is_json else path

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

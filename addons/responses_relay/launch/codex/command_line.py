"""Finding Codex in a command, and reading its arguments."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

# node_hook.cjs has this pattern too.
_PROGRAM = re.compile(r"codex(\.js|-(x86_64|aarch64)-[\w-]+)?")
_PACKAGE = re.compile(r"(@openai/)?codex(@.+)?")
_PACKAGE_RUNNERS = {"npx", "bunx", "pnpx", "pnpm", "yarn"}
_WRAPPERS = {"env", "nice", "nohup", "setsid", "stdbuf", "time", "timeout"}
_WRAPPER_OPTIONS_WITH_VALUE = {"-u", "--unset", "-C", "--chdir", "-s", "--signal", "-o", "-f"}
_WRAPPER_ARGUMENT = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.DOTALL)

_OPTIONS_WITH_VALUE = (
    {"-c", "--config", "-p", "--profile", "-m", "--model", "-s", "--sandbox", "-C", "--cd"}
    | {"-a", "--ask-for-approval", "-i", "--image", "--enable", "--disable", "--add-dir"}
    | {"--local-provider", "--remote", "--remote-auth-token-env", "--env", "--listen"}
)
_NO_MODEL_SUBCOMMANDS = {
    "login",
    "logout",
    "mcp",
    "plugin",
    "completion",
    "update",
    "sandbox",
    "features",
    "help",
    "archive",
    "unarchive",
    "delete",
    "apply",
    "migrate-rollouts",
    "migrate-nfs-db",
}
_NO_MODEL_FLAGS = {"-h", "--help", "-V", "--version"}
_HANDING_OVER_SUBCOMMANDS = {"agents", "queue", "remote-control", "cloud", "app"}


@dataclass(frozen=True)
class GivenOption:
    value: str
    start: int
    end: int
    """The index of the argument that follows it."""


@dataclass(frozen=True)
class CodexCommand:
    program: Sequence[str]
    """One word, or several as in `npx @openai/codex`."""
    arguments: Sequence[str]

    @property
    def overrides(self) -> list[GivenOption]:
        """Each `-c KEY=VALUE`."""
        return [option for option in self._given("--config", "-c") if "=" in option.value]

    @property
    def calls_a_model(self) -> bool:
        if _NO_MODEL_FLAGS.intersection(self._options):
            return False
        return self._subcommand not in _NO_MODEL_SUBCOMMANDS

    @property
    def is_batch(self) -> bool:
        """Whether it has no interface. It then uses the configured provider, and no other."""
        return self._subcommand in ("exec", "e", "review")

    @property
    def resumes(self) -> bool:
        return self._subcommand == "resume"

    @property
    def thread(self) -> str:
        """The id or the name that follows `resume`, if any."""
        words = [*self._positionals, *self.arguments[len(self._options) + 1 :]]
        return words[1] if self.resumes and len(words) > 1 else ""

    @property
    def other_process(self) -> str:
        """The words, if any, that hand the work to a Codex which this command does not start."""
        if self.last("--remote"):
            return "--remote"
        if self.has("--cloud"):
            return "--cloud"
        if self._subcommand in _HANDING_OVER_SUBCOMMANDS:
            return self._subcommand
        words = " ".join(self._positionals[:2])
        if words in ("app-server daemon", "app-server proxy"):
            return words
        return ""

    def has(self, flag: str) -> bool:
        return flag in self._options

    def last(self, long: str, short: str | None = None) -> str:
        """The value that this option is given last. Empty if it is not given."""
        value = ""
        for option in self._given(long, short):
            value = option.value
        return value

    def without_overrides(self, unwanted: Callable[[str], bool]) -> "CodexCommand":
        arguments = list(self.arguments)
        for option in reversed(self.overrides):
            if unwanted(option.value):
                del arguments[option.start : option.end]
        return CodexCommand(self.program, arguments)

    def with_overrides(self, overrides: Sequence[str]) -> list[str]:
        """The whole command. The last override of a key wins, so these follow the user's own."""
        at = max((option.end for option in self.overrides), default=0)
        added = []
        for override in overrides:
            added += ["-c", override]
        return [*self.program, *self.arguments[:at], *added, *self.arguments[at:]]

    @property
    def _options(self) -> Sequence[str]:
        if "--" in self.arguments:
            return self.arguments[: self.arguments.index("--")]
        return self.arguments

    @property
    def _positionals(self) -> list[str]:
        found = []
        words = iter(self._options)
        for word in words:
            if word in _OPTIONS_WITH_VALUE:
                next(words, None)
            elif not word.startswith("-"):
                found.append(word)
        return found

    @property
    def _subcommand(self) -> str:
        """The first word that is no option. For the interactive interface, it may be the prompt."""
        return next(iter(self._positionals), "")

    def _given(self, long: str, short: str | None) -> Iterator[GivenOption]:
        prefix = f"{long}="
        if short:
            prefix += f"|{short}=?"
        words = self._options
        for index, word in enumerate(words):
            joined = re.fullmatch(f"(?:{prefix})(.+)", word, re.DOTALL)
            if word in (long, short) and index + 1 < len(words):
                yield GivenOption(words[index + 1], index, index + 2)
            elif joined:
                yield GivenOption(joined[1], index, index + 1)


def is_codex(program: str) -> bool:
    return bool(_PROGRAM.fullmatch(Path(program).name))


def recognise(command: Sequence[str]) -> CodexCommand | None:
    """The command as Codex's, if it starts with Codex or with a package runner that names it."""
    if is_codex(command[0]):
        return CodexCommand(command[:1], command[1:])
    if Path(command[0]).name not in _PACKAGE_RUNNERS:
        return None
    for end, word in enumerate(command[1:], 2):
        if _PACKAGE.fullmatch(word):
            return CodexCommand(command[:end], command[end:])
        if not re.match("-|dlx$|exec$", word):
            break
    return None


def wrapped_at(command: Sequence[str]) -> int | None:
    """Where Codex stands in a command such as `env X=1 timeout 60 codex`."""
    if Path(command[0]).name not in _WRAPPERS:
        return None
    words = enumerate(command)
    for index, word in words:
        if word in _WRAPPER_OPTIONS_WITH_VALUE:
            next(words, None)
        elif _WRAPPER_ARGUMENT.fullmatch(word) or Path(word).name in _WRAPPERS:
            continue
        elif is_codex(word):
            return index
        else:
            break
    return None

"""Finding the provider that a Codex command would use, and repointing it for one run."""

import json
import re
import subprocess
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from responses_relay.cli import UserError
from responses_relay.cli.environment import OPENAI

type Table = dict[str, Any]

_PROGRAM = re.compile(r"codex(\.js|-(x86_64|aarch64)-[\w-]+)?")
_PACKAGE = re.compile(r"(@openai/)?codex(@.+)?")
_LAUNCHERS = ("npx", "bunx", "pnpx", "pnpm", "yarn")
_SYSTEM_CONFIG = Path("/etc/codex/config.toml")
_CHATGPT = "https://chatgpt.com/backend-api"
_LOCAL_PORTS = {"ollama": 11434, "lmstudio": 1234}


def recognise(command: Sequence[str], environment: Mapping[str, str]) -> "Codex | None":
    program = Path(command[0]).name
    start = 1 if _PROGRAM.fullmatch(program) else 0
    if program in _LAUNCHERS:
        words = (n for n, word in enumerate(command) if n and not re.match("-|dlx$|exec$", word))
        index = next(words, 0)
        start = index + 1 if _PACKAGE.fullmatch(command[index]) else 0
    return Codex(command, start, environment) if start else None


@dataclass(frozen=True)
class Argument:
    value: str
    end: int
    """The index of the word that follows it."""


class Codex:
    """`start` is the index of Codex's first argument. Raises `UserError`."""

    def __init__(self, command: Sequence[str], start: int, environment: Mapping[str, str]) -> None:
        self._command, self._start, self._environment = command, start, environment
        self._words = command[: command.index("--", start) if "--" in command[start:] else None]
        self._home = Path(environment.get("CODEX_HOME") or Path.home() / ".codex")
        self._overrides = [found for found in self._given("--config", "-c") if "=" in found.value]
        self._config = self._read_config()
        self.provider = _text(self._config, "model_provider") or "openai"
        if "--oss" in self._words:
            chosen = self._last("--local-provider") or _text(self._config, "oss_provider")
            self.provider = chosen or "oss"
        self._local = "--oss" in self._words or self.provider in _LOCAL_PORTS
        self._custom = _table(_table(self._config, "model_providers"), self.provider)

    @property
    def key_variable(self) -> str:
        return _text(self._custom, "env_key")

    def upstream(self) -> str:
        if self._local:
            return self._local_upstream()
        if self.provider == "openai":
            return _text(self._config, "openai_base_url") or self._by_login()
        if url := _text(self._custom, "base_url"):
            return url
        if not self._custom or self.provider.startswith("amazon-bedrock"):
            raise UserError(f"Codex's configuration has no base_url for {self.provider!r}")
        return self._by_login() if self._custom.get("requires_openai_auth") else OPENAI

    def repointed(self, base_url: str) -> tuple[list[str], dict[str, str]]:
        """The command, and the variables to change."""
        url, name = json.dumps(base_url), json.dumps(self.provider, ensure_ascii=False)
        variables = {"CODEX_OSS_BASE_URL": base_url} if self._local else {}
        # A local provider needs none, but any override keeps Codex off its shared background
        # server, which would lack the variable.
        if self._local or self.provider == "openai":
            override = f"openai_base_url={url}"
        elif re.fullmatch(r"[\w-]+", self.provider):
            override = f"model_providers.{self.provider}.base_url={url}"
        else:  # Codex splits a key at every dot, even between quotes.
            override = f"model_providers={{{name}={{base_url={url}}}}}"
        at = self._overrides[-1].end if self._overrides else self._start  # The last one wins.
        return [*self._command[:at], "-c", override, *self._command[at:]], variables

    def _given(self, long: str, short: str | None = None) -> Iterator[Argument]:
        joined = re.compile(f"(?:{long}=|{short}=?)(.+)" if short else f"{long}=(.+)", re.DOTALL)
        for index, word in enumerate(self._words[self._start :], self._start):
            if word in (long, short) and index + 1 < len(self._words):
                yield Argument(self._words[index + 1], index + 2)
            elif match := joined.fullmatch(word):
                yield Argument(match[1], index + 1)

    def _last(self, long: str, short: str | None = None) -> str:
        return ["", *(found.value for found in self._given(long, short))][-1]

    def _read_config(self) -> Table:
        """A project's own .codex/config.toml may not choose a provider, so it is not read."""
        files = [_SYSTEM_CONFIG]
        profile = self._last("--profile", "-p")
        if "--ignore-user-config" not in self._words:
            files.append(self._home / "config.toml")
            files += [self._home / f"{profile}.config.toml"] if profile else []
        layers = [_load(file, tomllib.loads) for file in files]
        overrides = [_override(found.value) for found in self._overrides]
        config = reduce(_merged, layers + overrides)
        # Earlier releases of Codex keep their profiles in config.toml.
        inline = _table(_table(config, "profiles"), profile or _text(config, "profile"))
        return reduce(_merged, [config, inline, *overrides])

    def _local_upstream(self) -> str:
        if url := self._environment.get("CODEX_OSS_BASE_URL"):
            return url
        if port := self._environment.get("CODEX_OSS_PORT") or _LOCAL_PORTS.get(self.provider):
            return f"http://localhost:{port}/v1"
        raise UserError("with --oss, give Codex --local-provider ollama or lmstudio")

    def _by_login(self) -> str:
        backend = _text(self._config, "chatgpt_base_url") or _CHATGPT
        return f"{backend.rstrip('/')}/codex" if self._has_chatgpt_login() else OPENAI

    def _has_chatgpt_login(self) -> bool:
        # The interactive interface does not read this variable.
        if self._environment.get("CODEX_API_KEY") and {"exec", "e", "review"} & {*self._words}:
            return False
        if self._config.get("cli_auth_credentials_store") in ("keyring", "auto"):
            status = subprocess.run(
                [*self._command[: self._start], "login", "status"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=self._environment,
            )
            return b"ChatGPT" in status.stdout + status.stderr
        login = _load(self._home / "auth.json", json.loads)
        if mode := _text(login, "auth_mode"):
            return mode.lower() != "apikey"
        return bool(login.get("tokens") and not login.get("OPENAI_API_KEY"))


def _load(file: Path, parse: Callable[[str], Any]) -> Table:
    try:
        table = parse(file.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise UserError(f"cannot read Codex's configuration {file}: {why}") from None
    return table if isinstance(table, dict) else {}


def _override(text: str) -> Table:
    """As Codex reads `-c`: what is not a TOML value is a string."""
    path, _, raw = text.partition("=")
    try:
        value = tomllib.loads(f"value = {raw}")["value"]
    except ValueError:
        value = raw.strip().strip("\"'")
    first, *rest = path.strip().split(".")
    return {first: reduce(lambda inner, key: {key: inner}, reversed(rest), value)}


def _merged(lower: Table, upper: Table) -> Table:
    both = (k for k, v in upper.items() if isinstance(v, dict) and isinstance(lower.get(k), dict))
    return lower | upper | {key: _merged(lower[key], upper[key]) for key in both}


def _table(table: Table, key: str) -> Table:
    if not isinstance(value := table.get(key, {}), dict):
        raise UserError(f"in Codex's configuration, {key} must be a table")
    return value


def _text(table: Table, key: str) -> str:
    if not isinstance(value := table.get(key) or "", str):
        raise UserError(f"in Codex's configuration, {key} must be a string")
    return value.strip()

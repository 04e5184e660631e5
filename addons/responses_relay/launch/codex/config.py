"""The configuration, the login and the earlier threads that one start of Codex would find."""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from responses_relay.launch import env_file
from responses_relay.launch.codex import tables
from responses_relay.launch.codex.command_line import CodexCommand
from responses_relay.launch.codex.managed import read_managed
from responses_relay.launch.codex.questions import ask_codex
from responses_relay.launch.codex.tables import Table, table_at, text_at
from responses_relay.launch.codex.threads import Threads
from responses_relay.launch.errors import UserError

_ANSWER_SECONDS = 60


class CodexConfig:
    """Its layers, merged into `table` as Codex would merge them. Raises `UserError`."""

    def __init__(self, command: CodexCommand, environment: Mapping[str, str]) -> None:
        self.command = command
        self.environment = environment
        users_home = Path(environment.get("HOME") or Path.home())
        self.home = Path(environment.get("CODEX_HOME") or users_home / ".codex")
        self.overrides = tables.from_overrides(option.value for option in command.overrides)
        self.managed = read_managed()
        self.table = self._merge_layers()
        if self._has_stored_chatgpt_login:
            self.managed = read_managed(self._fetch_workspace_file())
            self.table = self._merge_layers()

    @cached_property
    def is_wrapper(self) -> bool:
        """Whether the program is a script, other than the one that npm installs to start Codex."""
        program = self.command.program[0]
        file = Path(shutil.which(program, path=self.environment.get("PATH")) or program).resolve()
        try:
            with file.open("rb") as opened:
                return opened.read(2) == b"#!" and file.name != "codex.js"
        except OSError:
            return False

    @property
    def uses_chatgpt(self) -> bool:
        # The interactive interface does not read this variable.
        if self.environment.get("CODEX_API_KEY") and self.command.is_batch:
            return False
        return self._has_stored_chatgpt_login

    @cached_property
    def env_file_variables(self) -> Mapping[str, str]:
        """Those of the `.env` in Codex's home, which may set any but Codex's own."""
        file = env_file.in_folder(self.home)
        variables = file.variables.items() if file else ()
        return {name: value for name, value in variables if not name.upper().startswith("CODEX_")}

    @cached_property
    def variables(self) -> Mapping[str, str]:
        """Codex's environment, once it has loaded the `.env` in its home."""
        return {**self.environment, **self.env_file_variables}

    @cached_property
    def threads(self) -> Threads:
        folder = text_at(self.table, "sqlite_home") or self.environment.get("CODEX_SQLITE_HOME")
        return Threads(Path(folder or self.home).expanduser())

    @cached_property
    def resumed(self) -> Table:
        """The provider and the model that Codex takes from the thread which it starts with."""
        thread = self.threads.resumed_by(self.command)
        given = tables.merged(self._profile(), self.overrides)
        if not thread or "model_provider" in given or self.command.has("--oss"):
            return {}
        if not thread.model or given.keys() & {"model", "model_reasoning_effort"}:
            return {"model_provider": thread.provider}
        return {"model_provider": thread.provider, "model": thread.model}

    @property
    def chat_providers(self) -> list[str]:
        """Those with `wire_api = "chat"`. While there is one, Codex refuses to start."""
        providers = table_at(self.table, "model_providers")
        return [name for name in providers if table_at(providers, name).get("wire_api") == "chat"]

    @property
    def login_key(self) -> str:
        """The API key that Codex is logged in with. A keyring and a ChatGPT login are not read."""
        key = self.environment.get("CODEX_API_KEY", "").strip()
        if key and self.command.is_batch:
            return key
        is_in_file = self.table.get("cli_auth_credentials_store", "file") == "file"
        if self.uses_chatgpt or not is_in_file:
            return ""
        try:
            return text_at(tables.load(self.home / "auth.json", json.loads), "OPENAI_API_KEY")
        except UserError:
            return ""

    def with_project(self) -> Table:
        """`table` with a project's own files, which may choose the model and its limits.

        The project is taken to be trusted.
        """
        layers = []
        for folder in reversed(self._project_folders()):
            if folder / ".codex" != self.home.resolve():
                with suppress(UserError):  # If it matters, Codex says so itself.
                    layers.append(tables.load(folder / ".codex" / "config.toml"))
        return self.managed.over(tables.merged(self.table, *layers, self.overrides, self.resumed))

    def _project_folders(self) -> list[Path]:
        """From the working directory up to the repository's root, if there is one."""
        start = Path(self.command.last("--cd", "-C")).resolve()
        folders = []
        for folder in (start, *start.parents):
            folders.append(folder)
            if os.path.exists(folder / ".git"):
                return folders
        return [start]

    def can_resume(self, provider: str) -> bool:
        """Whether this Codex could take up a thread of this provider's, and so use it."""
        if self.command.is_batch:
            return False
        if not self.threads.are_listed:
            return (self.home / "sessions").exists()
        return self.threads.may_have(provider)

    def _merge_layers(self) -> Table:
        """Every layer but a project's own .codex/config.toml, which may not choose a provider."""
        layers = list(self.managed.defaults)
        if not self.command.has("--ignore-user-config"):
            layers.append(tables.load(self.home / "config.toml"))
        return self.managed.over(tables.merged(*layers, self._profile(), self.overrides))

    def _profile(self) -> Table:
        name = self.command.last("--profile", "-p")
        if not name or self.command.has("--ignore-user-config"):
            return {}
        return tables.load(self.home / f"{name}.config.toml")

    @cached_property
    def _has_stored_chatgpt_login(self) -> bool:
        if self.environment.get("CODEX_ACCESS_TOKEN", "").strip():
            return True
        if self.table.get("cli_auth_credentials_store") in ("keyring", "auto"):
            return b"ChatGPT" in self._ask_codex("login", "status")
        try:
            login = tables.load(self.home / "auth.json", json.loads)
        except UserError:  # Codex carries on as if it had no login.
            return False
        mode = text_at(login, "auth_mode")
        if mode:
            return not mode.lower().endswith("apikey")
        return bool(login.get("tokens") and not login.get("OPENAI_API_KEY"))

    def _fetch_workspace_file(self) -> Path:
        """Have Codex bring its copy of the workspace's configuration up to date, and name it."""
        self._ask_codex("app-server", "--print-startup-config")
        return self.home / "cloud-config-bundle-cache.json"

    def _ask_codex(self, *words: str) -> bytes:
        # These two may come from a profile, which a subcommand of this kind does not take.
        keys = ("chatgpt_base_url", "cli_auth_credentials_store")
        overrides = [f"{key}={tables.inline(self.table[key])}" for key in keys if key in self.table]
        if self.chat_providers:
            mended = {name: {"name": name, "wire_api": "responses"} for name in self.chat_providers}
            overrides.append(f"model_providers={tables.inline(mended)}")
        command = CodexCommand(self.command.program, words).with_overrides(overrides)
        done = ask_codex(command, self.environment, _ANSWER_SECONDS)
        if not done:
            raise UserError(f"`codex {' '.join(words)}` gave no answer")
        return done.stdout + done.stderr

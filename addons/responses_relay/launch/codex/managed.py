"""The configuration that an administrator gives Codex, some of which wins over `-c`."""

import base64
import getpass
import json
import plistlib
from dataclasses import dataclass
from pathlib import Path

import tomli

from responses_relay.launch.codex import tables
from responses_relay.launch.codex.tables import Table, table_at
from responses_relay.launch.errors import UserError

SYSTEM_FOLDER = Path("/etc/codex")
MACOS_FOLDER = Path("/Library/Managed Preferences")
_MACOS_FILE = "com.openai.codex.plist"


@dataclass(frozen=True)
class ManagedLayer:
    source: str
    table: Table


@dataclass(frozen=True)
class Managed:
    """An administrator's layers, by their force. In each list, a later layer wins."""

    defaults: list[Table]
    """These yield to the user's configuration."""
    settings: list[ManagedLayer]
    """These are merged over `-c`."""
    requirements: list[ManagedLayer]
    """A provider that is defined here replaces any other of its name."""

    def source_of_address(self, provider: str) -> str:
        """The layer, if any, that keeps `-c` from repointing this provider."""
        for layer in self.requirements:
            if provider in table_at(layer.table, "model_providers"):
                return layer.source
        for layer in self.settings:
            if "base_url" in table_at(layer.table, "model_providers", provider):
                return layer.source
            if provider == "openai" and "openai_base_url" in layer.table:
                return layer.source
        return ""

    def over(self, config: Table) -> Table:
        """The configuration, with the settings and the requirements laid over it."""
        config = tables.merged(config, *(layer.table for layer in self.settings))
        for layer in self.requirements:
            for key in ("model_provider", "chatgpt_base_url", "cli_auth_credentials_store"):
                if key in layer.table:
                    config[key] = layer.table[key]
            required = table_at(layer.table, "model_providers")
            config["model_providers"] = table_at(config, "model_providers") | required
        return config


def read_managed(workspace_file: Path | None = None) -> Managed:
    """Read every layer. `workspace_file` is Codex's copy of its ChatGPT workspace's."""
    bundle: Table = {}
    if workspace_file:
        bundle = table_at(tables.load(workspace_file, json.loads), "signed_payload", "bundle")
    defaults = [_from_file("config.toml"), *_from_workspace(bundle, "config_toml")]
    settings = [_from_file("managed_config.toml"), *_from_macos("config_toml_base64")]
    requirements = [
        _from_file("requirements.toml"),
        *_from_workspace(bundle, "requirements_toml"),
        *_from_macos("requirements_toml_base64"),
    ]
    return Managed([layer.table for layer in defaults], settings, requirements)


def _from_file(name: str) -> ManagedLayer:
    file = SYSTEM_FOLDER / name
    return ManagedLayer(str(file), tables.load(file))


def _from_workspace(bundle: Table, kind: str) -> list[ManagedLayer]:
    source = "your ChatGPT workspace's configuration"
    try:
        fragments = table_at(bundle, kind).get("enterprise_managed") or []
        # The first fragment wins.
        return [ManagedLayer(source, tomli.loads(part["contents"])) for part in fragments[::-1]]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"cannot read {source} for Codex: {error}") from None


def _from_macos(key: str) -> list[ManagedLayer]:
    if not MACOS_FOLDER.is_dir():
        return []
    layers = []
    for file in (MACOS_FOLDER / _MACOS_FILE, MACOS_FOLDER / getpass.getuser() / _MACOS_FILE):
        try:
            encoded = plistlib.loads(file.read_bytes()).get(key, "")
            table = tomli.loads(base64.b64decode(encoded).decode())
            layers.append(ManagedLayer(str(file), table))
        except FileNotFoundError:
            continue
        except (OSError, ValueError) as error:
            raise UserError(f"cannot read Codex's configuration {file}: {error}") from None
    return layers

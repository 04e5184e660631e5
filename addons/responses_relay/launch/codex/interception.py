"""Putting the launcher in the way of any Codex that the command starts."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from responses_relay.launch.codex import variables
from responses_relay.launch.codex.ca_file import CA_VARIABLE
from responses_relay.launch.codex.command_line import wrapped_at
from responses_relay.launch.codex.running import RunningRelay
from responses_relay.launch.run.routes import RouteFiles

if TYPE_CHECKING:
    from responses_relay.launch.codex.repointing import Repointed

LAUNCHER_VARIABLE = "RESPONSES_RELAY_LAUNCHER"
DERIVED_VARIABLE = "RESPONSES_RELAY_DERIVED"
"""The overrides that we gave a wrapper, which the launcher must not take for the user's."""
_NODE_HOOK = Path(__file__).with_name("node_hook.cjs")
_NODE_OPTION = f"--require {json.dumps(str(_NODE_HOOK), ensure_ascii=False)}"
_RUN_LAUNCHER = "from responses_relay.launch.codex.launcher import main; main()"


class Interception:
    """The files of one run, and the variables that lead to them."""

    def __init__(self, folder: Path) -> None:
        self.trap_file = folder / "trap"
        self._facts = folder / "relay.json"
        self._launcher = folder / "launcher"
        self._bin = folder / "bin"

    def install(self, relay: RunningRelay) -> None:
        self._facts.write_text(json.dumps(asdict(relay)))
        # The script's own PYTHONPATH or working directory must not change what is imported.
        search_path = [os.path.abspath(entry) for entry in sys.path]
        code = f"import sys; sys.path[:] = {search_path!r}; {_RUN_LAUNCHER}"
        words = [sys.executable, "-I", "-c", code, relay.folder]
        _write_script(self._launcher, words)
        self._bin.mkdir()
        codex = shutil.which("codex", path=outside_any_run(os.environ).get("PATH"))
        if codex:  # A script that looks for Codex must not find ours where there is no other.
            _write_script(self._bin / "codex", [*words, os.path.abspath(codex)])

    @property
    def has_repointed(self) -> bool:
        """Whether any Codex was given an address on the relay."""
        return not RouteFiles(self._facts.parent).is_empty

    def read_relay(self) -> RunningRelay:
        return RunningRelay(**json.loads(self._facts.read_text()))

    def command(self, words: Sequence[str]) -> list[str]:
        """The command, with the launcher before a Codex that `env` or its like would start."""
        at = wrapped_at(words)
        if at is None:
            return list(words)
        return [*words[:at], str(self._launcher), *words[at:]]

    def environment(self, own: Mapping[str, str], changes: Mapping[str, str]) -> dict[str, str]:
        """The environment for a command that is not Codex itself, and may start one."""
        result = self._hooked(own, {**changes, CA_VARIABLE: str(self.trap_file)})
        if own.get("PATH") and any(self._bin.iterdir()):
            result["PATH"] = f"{self._bin}{os.pathsep}{own['PATH']}"
        return result

    def codex_environment(self, own: Mapping[str, str], codex: "Repointed") -> dict[str, str]:
        """The environment for a repointed Codex.

        A wrapper may yet change Codex's home or arguments, so the hook stays until after it.
        """
        if codex.is_wrapper:
            return self._hooked(own, {**codex.changes, DERIVED_VARIABLE: " ".join(codex.derived)})
        return {**own, **codex.changes}

    def removed_from(self, environment: Mapping[str, str]) -> dict[str, str]:
        """The environment as it would be without `run`."""
        result = variables.restored(environment)
        if result.get(CA_VARIABLE) == str(self.trap_file):
            del result[CA_VARIABLE]
        if result.get(LAUNCHER_VARIABLE) == environment.get(LAUNCHER_VARIABLE):
            result.pop(LAUNCHER_VARIABLE, None)  # A script has dropped our record of it.
        if "PATH" in result:
            folders = result["PATH"].split(os.pathsep)
            result["PATH"] = os.pathsep.join(name for name in folders if name != str(self._bin))
        if _NODE_OPTION in result.get("NODE_OPTIONS", ""):
            result["NODE_OPTIONS"] = result["NODE_OPTIONS"].replace(_NODE_OPTION, "", 1).strip()
        return outside_any_run(result)

    def _hooked(self, own: Mapping[str, str], changes: Mapping[str, str]) -> dict[str, str]:
        hook = {
            LAUNCHER_VARIABLE: str(self._launcher),
            "NODE_OPTIONS": f"{own.get('NODE_OPTIONS', '')} {_NODE_OPTION}".strip(),
        }
        return variables.changed(own, {**changes, **hook})


def outside_any_run(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment less the changes of the runs that this process is inside.

    So of two runs, one inside the other, only the inner one repoints Codex.
    """
    outer = _of_outer_run(environment)
    return outer.removed_from(environment) if outer else dict(environment)


def address_of_outer_run(environment: Mapping[str, str]) -> str | None:
    """The host and port of the relay of the run that this process is inside, if there is one."""
    outer = _of_outer_run(environment)
    try:
        return outer.read_relay().address if outer else None
    except OSError:  # That run has ended.
        return None


def _of_outer_run(environment: Mapping[str, str]) -> Interception | None:
    launcher = environment.get(LAUNCHER_VARIABLE)
    return Interception(Path(launcher).parent) if launcher else None


def _write_script(file: Path, words: Sequence[str]) -> None:
    file.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'))
    file.chmod(0o700)

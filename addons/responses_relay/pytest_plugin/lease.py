"""The one relay of a pytest process, and each test's use of it."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from responses_relay.cli import UserError, environment
from responses_relay.cli.child.handle import Launch, Relay, Tally
from responses_relay.cli.draft import Draft
from responses_relay.pytest_plugin import clients
from responses_relay.pytest_plugin.names import recording_of

_UNUSED = (
    "relay: this test has a recording, but sent the relay no request. A client that has not "
    "read OPENAI_BASE_URL during such a test may be going to the real server."
)


@dataclass(frozen=True)
class Exchange:
    request: Any
    """The JSON that the client sent."""
    status: int | None
    facts: dict[str, Any]


class SharedRelay:
    def __init__(self, config: pytest.Config, earlier_url: str) -> None:
        self.mode: str = config.getoption("relay_mode")
        self.folder = Path(tempfile.mkdtemp(prefix="responses-relay-"))
        self._log = self.folder / "relay.log"
        url, source = earlier_url, "OPENAI_BASE_URL"
        if not url:
            url, source = config.getini("relay_upstream"), "relay_upstream"
        if self.mode == "none":  # It is never contacted, so a bad value must not matter.
            url = "http://127.0.0.1/v1"
        # With a folder of its own, no one's config.yaml changes what the tests do.
        settings = [f"confdir={self.folder}", *config.getini("relay_options")]
        self._launch = Launch(url or environment.OPENAI, source, settings)
        self.early_clients = clients.made_for(earlier_url or environment.OPENAI)
        self._relay: Relay | None = None
        self._died = False
        config.add_cleanup(self._close)

    def running(self) -> Relay:
        """If it has died, as at a test's timeout, the next test gets a new one."""
        if self._relay and self._relay.process.poll() is not None:
            self._relay.close()
            self._relay, self._died = None, True
        if not self._relay:
            self._relay = Relay("responses_relay.pytest_plugin.addon", self._launch, self._log)
        return self._relay

    def _close(self) -> None:
        if self._relay:
            self._died |= not self._relay.close()
        if not self._died:  # Or the user has been referred to its log.
            shutil.rmtree(self.folder, ignore_errors=True)


class Lease:
    """The value of the `relay` fixture. `base_url` and `exchanges` are public."""

    def __init__(self, shared: SharedRelay, item: pytest.Item) -> None:
        self._item, self._mode = item, shared.mode
        self._file = file = recording_of(item)
        self._draft = draft = Draft(file, shared.folder / "draft.flows")
        self.passed, self.problem = True, ""
        self._replays = file.exists() and self._mode != "rewrite"
        self._records = self._mode in ("new", "rewrite") or (
            self._mode == "once" and not self._replays
        )
        with self._failing():
            self._relay = shared.running()
            if self._records:
                draft.discard()
                draft.begin(extend=self._replays)
        with self._failing(mend="rewrite" if self._replays else None):
            self._relay.call(
                "begin",
                replay=str(file) if self._replays else None,
                record=str(draft.path) if self._records else None,
            )
        self.base_url = self._relay.started.base_url
        self._patch = pytest.MonkeyPatch()
        for name, value in self._variables().items():
            self._patch.setenv(name, value)
        for client in shared.early_clients:
            self._patch.setattr(client, "base_url", self.base_url)

    def _variables(self) -> dict[str, str]:
        defaults = {"OPENAI_API_KEY": environment.NO_KEY}
        if not self._records:  # The Agents SDK sends its traces to OpenAI, whatever the base URL.
            defaults["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
        unset = {name: value for name, value in defaults.items() if not os.environ.get(name)}
        return unset | environment.pointing_at(self.base_url, os.environ)

    @property
    def exchanges(self) -> list[Exchange]:
        """This test's so far, in the order in which they were asked."""
        with self._failing():
            return [Exchange(**found) for found in self._relay.call("exchanges")]

    def check(self) -> None:
        """Fails the test if a request has missed since the last check."""
        with self._failing():
            misses = self._relay.call("misses")
        if misses and self._replays:
            self._fail(f"{self._shown} does not match this test.\n" + "\n".join(misses), "rewrite")
        if misses:
            self._fail(f"there is no recording {self._shown}.", "once")

    def end(self) -> None:
        self._patch.undo()
        if self._relay.process.poll() is not None:  # `check` has said so.
            return
        with self._failing():
            ending = self._relay.call("end")
            tally, notes = Tally(**ending["tally"]), ending["warnings"]
            if self._records and self.passed and self._draft.has_grown(self._replays):
                if self._is_good(tally, ending["statuses"]):
                    self._draft.keep()
                else:
                    notes.append(f"relay: no request succeeded, so {self._shown} was not written.")
            elif self._replays and self.passed and not ending["statuses"]:
                notes.append(_UNUSED)
        for note in notes:
            self._item.warn(pytest.PytestWarning(self._draft.as_target(note)))

    def _is_good(self, tally: Tally, statuses: list[int | None]) -> bool:
        """A test may expect an error, but an outage must not take a recording's place."""
        if tally.succeeded:
            return True
        if tally.forwarded and self._file.exists():
            return False
        return all(status and (status < 400 or not self._file.exists()) for status in statuses)

    @property
    def _shown(self) -> str:
        return os.path.relpath(self._file, self._item.config.invocation_params.dir)

    @contextmanager
    def _failing(self, mend: str | None = None) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            problem = self._draft.as_target(str(error))
        else:
            return
        self._fail(problem, mend)  # Out here, so that pytest does not print it twice.

    def _fail(self, problem: str, mend: str | None) -> None:
        self.passed = False
        if mend:
            names = (node.name for node in self._item.listchain() if isinstance(node, pytest.Class))
            module = os.path.relpath(self._item.path, self._item.config.invocation_params.dir)
            test = shlex.quote("::".join([module, *names, self._item.name]))
            problem += f"\nTo record it, run: pytest --relay-mode={mend} {test}"
        self.problem = f"relay: {problem}"
        pytest.fail(self.problem, pytrace=False)

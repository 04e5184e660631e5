"""The parent's handle on a child relay, and what the two exchange. It needs no mitmproxy."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from responses_relay.launch.defaults import Defaults
from responses_relay.launch.errors import RelayDied, UserError

_CHILD = (sys.executable, "-P", "-u", "-X", "utf8", "-m", "responses_relay.launch.child")


@dataclass(frozen=True)
class SuiteOptions:
    folder: str
    mode: str
    """For a test that names none."""

    @classmethod
    def checked(cls, folder: Path, mode: str) -> "SuiteOptions":
        """Raises `UserError`. A missing folder is made with its first recording."""
        if os.path.exists(folder) and not os.path.isdir(folder):
            raise UserError(f"a suite needs a folder, which {folder} is not")
        return cls(str(folder), mode)


@dataclass(frozen=True)
class Launch:
    """What the parent tells the child to start with."""

    upstream: str
    source: str
    """Where the upstream's URL came from, for an error to name."""
    settings: Sequence[str] = ()
    """As for `--set`. They win over config.yaml."""
    defaults: Defaults = field(default_factory=dict)
    web: bool = False
    stderr: int | None = None
    """A copy of the parent's, for warnings that cannot wait."""
    suite: SuiteOptions | None = None


@dataclass(frozen=True)
class Started:
    """What the child answers once it listens."""

    base_url: str
    upstream: str
    """Less its query, which may hold a key."""
    web_url: str | None
    record: str | None
    """The value of relay_record, from whatever source."""
    prices: str | None
    """Likewise of relay_prices."""
    suite_url: str = ""
    secret: str = field(default="", repr=False)
    """What the routes under `suite_url` take."""


@dataclass(frozen=True)
class ExchangeCounts:
    total: int = 0
    forwarded: int = 0
    """Those that were not answered from a recording."""
    succeeded: int = 0
    """Of the forwarded, those that the model answered."""
    others: int = 0
    """Requests to other endpoints than a model's and /models that the upstream answered well."""
    ended_well: bool = True
    """False if the last of the forwarded failed."""


@dataclass(frozen=True)
class Ending:
    """What the child answers last."""

    summary: str
    warnings: Sequence[str]
    counts: ExchangeCounts
    recording_failure: str | None = None
    """Why the recording lacks a flow, if it does."""


class Relay:
    """A child relay, in which `module` serves the calls. Raises `UserError` if it cannot start."""

    def __init__(
        self, module: str, launch: Launch, log: Path, meanwhile: Callable[[], None]
    ) -> None:
        """`meanwhile` is called while the child is busy with its imports."""
        self._log = log
        self._lock = threading.Lock()
        shared = []
        if launch.stderr is not None:
            shared.append(launch.stderr)
        with log.open("ab") as file:
            self.process = subprocess.Popen(
                [*_CHILD, module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
                pass_fds=shared,
                start_new_session=True,  # Ctrl-C is for the client, which may carry on after it.
            )
        try:
            meanwhile()
            self.started = Started(**self._ask(asdict(launch)))
        except BaseException:
            self.process.kill()
            self.close()
            raise

    def call(self, name: str, **arguments: object) -> Any:
        """The result of the child's `on_NAME`. Raises `UserError`."""
        return self._ask({"name": name, "arguments": arguments})

    def _ask(self, message: object) -> Any:
        assert self.process.stdin and self.process.stdout
        with self._lock:
            with suppress(BrokenPipeError):
                self.process.stdin.write(json.dumps(message).encode() + b"\n")
                self.process.stdin.flush()
            try:
                line = self.process.stdout.readline()
            except BaseException:  # An interrupted call's answer would be taken for the next one's.
                self.process.kill()
                self.process.wait()
                raise
        if not line.endswith(b"\n"):
            raise RelayDied(f"the relay stopped unexpectedly; its log is {self._log}")
        reply = json.loads(line)
        if "error" in reply:
            raise UserError(reply["error"])
        return reply["result"]

    def close(self) -> Ending | None:
        """Stops the relay. None if it had died, or had to be killed."""
        try:
            output, _ = self.process.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            output, _ = self.process.communicate()
        if self.process.returncode or not output:
            return None
        return _ending_of(json.loads(output.splitlines()[-1])["result"])

    def finish(self) -> Ending | None:
        """As `close`, but the relay goes on serving, and records nothing more."""
        try:
            return _ending_of(self.call("finish"))
        except UserError:
            return self.close()


def _ending_of(fields: Any) -> Ending:
    return Ending(**fields | {"counts": ExchangeCounts(**fields["counts"])})

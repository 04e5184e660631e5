"""One test's use of the relay."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pytest

from responses_relay.launch.child.handle import ExchangeCounts
from responses_relay.launch.draft import Draft
from responses_relay.launch.errors import UserError
from responses_relay.pytest_plugin import names
from responses_relay.pytest_plugin.shared import SharedRelay
from responses_relay.pytest_plugin.variables import LeasedTest

_SENT_NOTHING = (
    "this test has a recording, but sent the relay no request. A program that was started "
    "before the test, or has its own address, may be going to the real server."
)


@dataclass(frozen=True)
class SeenExchange:
    request: Any
    """The JSON that the client sent."""
    status: int | None
    facts: dict[str, Any]


class Lease:
    """The value of the `relay` fixture. `base_url`, `exchanges` and `inject` are public."""

    def __init__(self, shared: SharedRelay, item: pytest.Item) -> None:
        self._passed = True
        self.problem = ""
        self._shared = shared
        self._item = item
        self._check_format()
        paths = names.recording_of(item)
        self._old_file = paths.existing
        self._replays = paths.existing is not None and shared.mode != "rewrite"
        self._file = paths.fresh
        if paths.existing and self._replays:
            self._file = paths.existing
        self._draft = Draft(self._file, shared.folder / f"draft{self._file.suffix}")
        self._records = shared.mode == "new" or (shared.mode != "none" and not self._replays)
        with self._failing():
            self._relay = shared.running()
            if self._records:
                self._draft.discard()
                self._draft.begin(extend=self._replays)
        self._switch_recording()
        with self._failing():
            self._take_traffic()

    def _check_format(self) -> None:
        chosen = names.chosen_format(self._item.config)
        if chosen and chosen not in names.SUFFIXES:
            self._fail(f"relay_format takes flows or yaml, not {chosen!r}.", None)

    def _switch_recording(self) -> None:
        replay = None
        record = None
        mend = None
        if self._replays:
            replay = str(self._file)
            mend = "rewrite"
        if self._records:
            record = str(self._draft.path)
        with self._failing(mend):
            self._relay.call("begin", replay=replay, record=record)

    def _take_traffic(self) -> None:
        self._shared.router.begin(self._relay)
        try:
            test = LeasedTest(self._relay, self._records, self._item.path.parent)
            self._shared.variables.begin(test)
        except BaseException:
            self._release_traffic()
            raise

    def _release_traffic(self) -> None:
        self._shared.variables.end()
        self._shared.router.end()

    @property
    def base_url(self) -> str:
        with self._failing():
            return self._shared.variables.base_url

    @property
    def exchanges(self) -> list[SeenExchange]:
        """This test's so far, in the order in which they were asked."""
        with self._failing():
            return [SeenExchange(**found) for found in self._relay.call("exchanges")]

    def inject(self, *faults: str) -> None:
        """Make requests to a model fail, as in "2:429". They count from the test's first."""
        with self._failing():
            self._relay.call("inject", faults=[str(fault) for fault in faults])

    def note_failure(self) -> None:
        """A test that has not passed records nothing."""
        self._passed = False

    def check(self) -> None:
        """Fails the test if a request has missed, or was stopped, since the last check."""
        with self._failing():
            problems = self._relay.call("problems")
        stops = self._shared.router.take_stops() + problems["stops"]
        if stops:
            self._fail("\nrelay: ".join(dict.fromkeys(stops)), None)
        misses = problems["misses"]
        if misses and self._replays:
            self._fail(f"{self._shown} does not match this test.\n" + "\n".join(misses), "rewrite")
        if misses:
            self._fail(f"there is no recording {self._shown}.", "once")

    def end(self) -> None:
        self._release_traffic()
        if self._relay.process.poll() is not None:  # `check` has said so.
            return
        with self._failing():
            ending = self._relay.call("end")
            counts = ExchangeCounts(**ending["counts"])
            notes = ending["warnings"]
            failure = ending["recording_failure"]
            if failure:
                raise UserError(f"the recording failed ({failure}), so {self._shown} is as it was.")
            if self._records and self._passed and self._draft.has_grown(self._replays):
                if self._is_good(counts, ending["statuses"]):
                    self._keep()
                else:
                    notes.append(f"relay: no request succeeded, so {self._shown} was not written.")
        for note in notes:
            self._item.warn(pytest.PytestWarning(self._draft.as_target(note)))
        if self._passed and self._replays and ending["unused"]:
            self._report_unused(ending["unused"], sent_any=bool(ending["statuses"]))

    def _keep(self) -> None:
        self._draft.keep()
        if self._old_file and self._old_file != self._file:  # It was in the other form.
            self._old_file.unlink(missing_ok=True)

    def _report_unused(self, unused: str, sent_any: bool) -> None:
        problem = f"{self._shown}: {unused}"
        if not sent_any:
            problem = f"{_SENT_NOTHING} {problem}"
        if self._item.config.getoption("relay_strict"):
            self._fail(problem, "rewrite")
        self._item.warn(pytest.PytestWarning(f"relay: {problem}"))

    def _is_good(self, counts: ExchangeCounts, statuses: list[int | None]) -> bool:
        """A test may expect an error, but an outage must not take a recording's place."""
        if counts.succeeded:
            return True
        if self._old_file is None:
            return all(statuses)
        if counts.forwarded:
            return False
        return all(status and status < 400 for status in statuses)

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
        self._passed = False
        if mend:
            classes = (
                node.name for node in self._item.listchain() if isinstance(node, pytest.Class)
            )
            module = os.path.relpath(self._item.path, self._item.config.invocation_params.dir)
            test = shlex.quote("::".join([module, *classes, self._item.name]))
            problem += f"\nTo record it, run: pytest --relay-mode={mend} {test}"
        self.problem = f"relay: {problem}"
        pytest.fail(self.problem, pytrace=False)

"""One test's use of the relay."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pytest

from ..portable.recording_names import SUFFIXES
from . import names
from .client import RelayError
from .shared import SharedRelay
from .variables import LeasedTest


@dataclass(frozen=True)
class SeenExchange:
    request: Any
    """The JSON that the client sent."""
    status: int | None
    facts: dict[str, Any]


class Lease:
    """The value of the `relay` fixture. `base_url`, `exchanges` and `inject` are public."""

    def __init__(
        self, shared: SharedRelay, item: pytest.Item, following: pytest.Item | None
    ) -> None:
        self._passed = True
        self.problem = ""
        self._shared = shared
        self._item = item
        self._checked = {"misses": 0, "stops": 0}
        """How many of each have failed the test already."""
        form = names.chosen_format(item.config)
        if form and form not in SUFFIXES:
            self._fail(f"relay_format takes flows or yaml, not {form!r}.", None)
        with self._failing():
            self._relay = shared.running()
            self._test = self._relay.post(
                "/tests",
                name=names.name_of(item),
                folder=str(names.folder_of(item.path)),
                mode=shared.mode,
                format=form,
                shared=True,
                next_name=following and names.name_of(following),
                next_folder=following and str(names.folder_of(following.path)),
            )
            self._route = f"/tests/{self._test['id']}"
            self._take_traffic()

    def _take_traffic(self) -> None:
        self._shared.router.begin(self._relay, self._route)
        try:
            test = LeasedTest(self._relay, self._route, self._test["records"])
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
            exchanges = self._relay.get(f"{self._route}/exchanges")["exchanges"]
        return [SeenExchange(**found) for found in exchanges]

    def inject(self, *faults: str) -> None:
        """Make requests to a model fail, as in "2:429". They count from the test's first."""
        with self._failing():
            self._relay.post(f"{self._route}/faults", faults=[str(fault) for fault in faults])

    def note_failure(self) -> None:
        """A test that has not passed records nothing."""
        self._passed = False

    def check(self) -> None:
        """Fails the test if a request has missed, or was stopped, since the last check."""
        with self._failing():
            problems = self._relay.get(f"{self._route}/misses")
        self._judge(problems, self._shared.router.take_stops())

    def _judge(self, problems: dict[str, Any], own_stops: list[str]) -> None:
        new = {kind: problems[kind][count:] for kind, count in self._checked.items()}
        self._checked = {kind: len(problems[kind]) for kind in self._checked}
        stops = own_stops + new["stops"]
        if stops:
            self._fail("\nrelay: ".join(dict.fromkeys(stops)), None)
        misses = "\n".join(dict.fromkeys(new["misses"]))
        if misses and self._test["replays"]:
            self._fail(f"{self._shown} does not match this test.\n{misses}", "rewrite")
        if misses:
            self._fail(f"there is no recording {self._shown}.", "once")

    def end(self) -> None:
        """This is also the test's last `check`."""
        self._release_traffic()
        stops = self._shared.router.take_stops()
        with self._failing():
            ending = self._relay.post(f"{self._route}/end", passed=self._passed and not stops)
        for warning in ending["warnings"]:
            self._item.warn(pytest.PytestWarning(warning))
        self._judge(ending, stops)
        unused = ending["unused"]
        if unused and self._item.config.getoption("relay_strict"):
            self._fail(unused, "rewrite")
        if unused:
            self._item.warn(pytest.PytestWarning(f"relay: {unused}"))

    @property
    def _shown(self) -> str:
        recording: str = self._test["recording"]
        return os.path.relpath(recording, self._item.config.invocation_params.dir)

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except RelayError as error:
            self._fail(str(error), "rewrite" if error.code == "bad_recording" else None)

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
        raise pytest.fail.Exception(self.problem, pytrace=False) from None

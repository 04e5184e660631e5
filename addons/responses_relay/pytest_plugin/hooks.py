"""The hooks of a run in which some test uses the relay."""

from collections.abc import Generator, Mapping

import pytest

from .launcher import Launcher
from .lease import Lease
from .shared import SharedRelay

_FAILURES = (Exception, pytest.fail.Exception, pytest.skip.Exception)


class LeaseHooks:
    """Begins and ends each test's lease, and fails a test whose request got no recorded reply."""

    def __init__(self, launcher: Launcher, first_environment: Mapping[str, str]) -> None:
        self._launcher = launcher
        self._first_environment = first_environment
        self._shared: SharedRelay | None = None
        self._lease: Lease | None = None

    def lease(self, item: pytest.Item, following: pytest.Item | None = None) -> Lease:
        if not self._shared:
            self._shared = SharedRelay(item.session, self._launcher, self._first_environment)
        if not self._lease:
            self._lease = Lease(self._shared, item, following)
        return self._lease

    def stand_aside(self) -> None:
        """The test that begins does not use the relay."""
        if self._shared:
            self._shared.stand_aside()

    def _explained(self) -> Generator[None, None, None]:
        """Put a miss or a stopped request in the place of the error that a client made of it."""
        __tracebackhide__ = True
        try:
            yield
        except _FAILURES:
            if self._lease:
                self._lease.note_failure()
                self._lease.check()
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        yield from self._explained()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        yield from self._explained()
        if self._lease:  # The test or a fixture may have swallowed the error.
            self._lease.check()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> "Generator[None, pytest.TestReport, pytest.TestReport]":
        """unittest's failures and subtests show only here."""
        report = yield
        lease = self._lease
        if lease and not report.passed:
            lease.note_failure()
            if lease.problem not in report.longreprtext:  # unittest's own error took its place.
                report.sections.append(("relay", lease.problem))
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        try:
            yield
        except _FAILURES:
            if self._lease:
                self._lease.note_failure()
            raise
        finally:
            lease = self._lease
            self._lease = None
            if lease:
                lease.end()

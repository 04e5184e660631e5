"""The pytest plugin. Every pytest run loads this file, so it imports nothing until a test asks."""

import os
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from responses_relay.pytest_plugin.lease import Lease, SharedRelay

_UPSTREAM = pytest.StashKey[str]()
_SHARED: "pytest.StashKey[SharedRelay]" = pytest.StashKey()
_LEASE: "pytest.StashKey[Lease]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("responses-relay").addoption(
        "--relay-mode",
        choices=("none", "once", "new", "rewrite"),
        default="none",
        help="what tests that use the relay may record: none (the default: replay, offline), "
        "once (missing recordings), new (missing requests too) or rewrite (everything)",
    )
    parser.addini("relay_upstream", "where to record from, if OPENAI_BASE_URL is not set")
    parser.addini("relay_options", "the relay's options, one NAME=VALUE on each line", "linelist")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "relay: point OPENAI_BASE_URL at a relay that serves this test's recording"
    )
    config.stash[_UPSTREAM] = os.environ.get("OPENAI_BASE_URL", "").strip()


@pytest.fixture
def relay(request: pytest.FixtureRequest) -> "Lease":
    """The relay that serves this test's recording, with its `base_url` and `exchanges`."""
    return _lease(request.node)


def _lease(item: pytest.Item) -> "Lease":
    if _LEASE not in item.stash:
        from responses_relay.pytest_plugin.lease import Lease, SharedRelay

        config = item.config
        if _SHARED not in config.stash:
            config.stash[_SHARED] = SharedRelay(config, config.stash[_UPSTREAM])
        item.stash[_LEASE] = Lease(config.stash[_SHARED], item)
    return item.stash[_LEASE]


def _asks_for_relay(item: pytest.Item) -> bool:
    """A project may have a fixture or a parameter of its own with the same name."""
    fixtures = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    ours = "relay" in fixtures and fixtures["relay"][-1].func.__module__ == __name__
    return ours or item.get_closest_marker("relay") is not None


def _checked(item: pytest.Item) -> Generator[None]:
    """A miss fails the test, whatever the client made of its error."""
    __tracebackhide__ = True
    try:
        yield
    except (Exception, pytest.fail.Exception, pytest.skip.Exception):
        if lease := item.stash.get(_LEASE, None):
            lease.passed = False
            lease.check()
        raise
    if lease := item.stash.get(_LEASE, None):
        lease.check()


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Runs after skipping, and before any fixture, since one of any scope may make a client."""
    if _asks_for_relay(item):
        _lease(item)


@pytest.hookimpl(wrapper=True, specname="pytest_runtest_setup")
def pytest_runtest_setup_checked(item: pytest.Item) -> Generator[None]:
    __tracebackhide__ = True
    yield from _checked(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    __tracebackhide__ = True
    yield from _checked(item)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """unittest's failures and subtests show only here."""
    report = yield
    if not report.passed and (lease := item.stash.get(_LEASE, None)):
        lease.passed = False
        if lease.problem not in report.longreprtext:  # unittest's own error took its place.
            report.sections.append(("relay", lease.problem))
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None]:
    __tracebackhide__ = True
    try:
        yield from _checked(item)
    finally:
        if lease := item.stash.get(_LEASE, None):
            del item.stash[_LEASE]  # A plugin may run the test again.
            lease.end()

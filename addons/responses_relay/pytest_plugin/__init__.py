"""The pytest plugin's entry point.

Every pytest run in the environment loads this file, whatever its version. So it uses only what
every pytest has, and imports nothing more until a test asks for the relay.
"""

from __future__ import annotations

import os
from inspect import signature
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pathlib import Path

    from .hooks import LeaseHooks
    from .launcher import Launcher
    from .lease import Lease

# These came with pytest 7 and pluggy 1.2.
_IS_SUPPORTED = hasattr(pytest, "StashKey") and "wrapper" in signature(pytest.hookimpl).parameters
_NAME = "responses-relay-activation"
_FROM_WORKER = "responses_relay_unowned"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("responses-relay")
    group.addoption(
        "--relay-mode",
        choices=("none", "once", "new", "rewrite"),
        default="none",
        help="what tests that use the relay may record: none (the default: replay, offline), "
        "once (missing recordings), new (missing requests too) or rewrite (everything)",
    )
    group.addoption(
        "--relay-strict",
        action="store_true",
        help="fail a test that leaves a recorded reply unused, which is otherwise a warning",
    )
    parser.addini("relay_format", "the form of new recordings: yaml (the default) or flows")
    parser.addini("relay_upstream", "where to record from, if OPENAI_BASE_URL is not set")
    parser.addini("relay_options", "the relay's options, one NAME=VALUE on each line", "linelist")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "relay: send this test's requests to a relay that serves its recording"
    )
    if _IS_SUPPORTED:
        config.pluginmanager.register(Activation(config), _NAME)
        config.pluginmanager.register(Ownership(config))


@pytest.fixture
def relay(request: pytest.FixtureRequest) -> Lease:
    """The relay that serves this test's recording, with `base_url`, `exchanges` and `inject`."""
    return _activation(request.config).hooks().lease(request.node)


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Runs after skipping, and before any fixture, since one of any scope may make a client."""
    if _IS_SUPPORTED:
        _activation(item.config).begin(item)
    elif _asks_for_relay(item):
        pytest.fail("relay: this test needs pytest 7 and pluggy 1.2 or later.", pytrace=False)


def _activation(config: pytest.Config) -> Activation:
    activation = config.pluginmanager.get_plugin(_NAME)
    assert isinstance(activation, Activation)
    return activation


def _asks_for_relay(item: pytest.Item) -> bool:
    """A project may have a fixture or a parameter of its own with the same name."""
    information = getattr(item, "_fixtureinfo", None)
    definitions = getattr(information, "name2fixturedefs", {}).get("relay")
    if definitions and definitions[-1].func.__module__ == __name__:
        return True
    return item.get_closest_marker("relay") is not None


class Activation:
    """Brings in the rest of the plugin once a test asks for it."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._first_environment = dict(os.environ)
        self._launcher: Launcher | None = None
        self._hooks: LeaseHooks | None = None
        self._following: pytest.Item | None = None

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        """The relay takes about as long to load as a module that imports an SDK."""
        if self._launcher or not isinstance(collector, pytest.Module):
            return
        if not os.path.isdir(collector.path.parent / "flows"):
            return
        from . import forecast

        if forecast.will_replay(self._config, collector.path):
            self.launcher().prepare()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """A wrapper that came only with the first test's setup would miss that setup."""
        if any(map(_asks_for_relay, session.items)):
            self.hooks()
        elif self._launcher:
            self._launcher.discard()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, nextitem: pytest.Item | None) -> None:
        self._following = nextitem

    def begin(self, item: pytest.Item) -> None:
        if _asks_for_relay(item):
            self.hooks().lease(item, self._following)
        elif self._hooks:
            self._hooks.stand_aside()

    def hooks(self) -> LeaseHooks:
        if self._hooks:
            return self._hooks
        from .hooks import LeaseHooks

        self._hooks = LeaseHooks(self.launcher(), self._first_environment)
        self._config.pluginmanager.register(self._hooks)
        return self._hooks

    def launcher(self) -> Launcher:
        if not self._launcher:
            from .launcher import Launcher

            self._launcher = Launcher(self._config)
        return self._launcher


class Ownership:
    """Lists the recordings that no test owns, also once the last test that had one is gone."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._items: list[pytest.Item] = []
        self._broken: set[Path] = set()
        self._files: set[str] = set()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """A test that is then deselected still owns its recording."""
        self._items.append(item)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._broken.add(self._config.rootpath / report.fspath)

    def pytest_collection_finish(self) -> None:
        items = self._items
        self._items = []
        folders = {module.parent for module in {item.path for item in items}}
        if not any(os.path.isdir(folder / "flows") for folder in folders):
            return
        from . import unowned

        self._files = set(map(str, unowned.among(self._config, items, self._broken)))
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_FROM_WORKER] = sorted(self._files)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object) -> None:
        """Under xdist only the workers collect."""
        self._files.update(getattr(node, "workeroutput", {}).get(_FROM_WORKER, ()))

    def pytest_terminal_summary(self, terminalreporter: object) -> None:
        if self._files:
            from . import unowned

            unowned.show(terminalreporter, self._files)

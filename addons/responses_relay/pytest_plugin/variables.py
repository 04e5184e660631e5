"""The environment during a test that uses the relay, and that of the programs which it starts."""

import functools
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import pytest

from ..portable import addresses, server_variables
from ..portable.server_variables import API_BASE, BASE_URL, LANGSMITH
from .client import RelayClient, RelayError
from .libraries import installed
from .router import RequestRouter


@dataclass(frozen=True)
class LeasedTest:
    relay: RelayClient
    route: str
    records: bool


class Variables:
    """Each variable that names a server gets the relay's address for that same server."""

    def __init__(self, router: RequestRouter) -> None:
        self._router = router
        self._test: LeasedTest | None = None
        self._earlier: dict[tuple[str, str], str | None] = {}
        """For each variable and value of ours, the value whose place it took."""

    @property
    def are_set(self) -> bool:
        return self._test is not None

    @property
    def _records(self) -> bool:
        return self._test is not None and self._test.records

    @property
    def base_url(self) -> str:
        for name in (BASE_URL, API_BASE):
            if addresses.parse(os.environ.get(name, "")):
                return self._router.relayed(os.environ[name])
        return self._main_address(os.environ)

    def begin(self, test: LeasedTest) -> None:
        self._earlier.clear()
        self._test = test
        self._set()

    def end(self) -> None:
        self._test = None
        self._restore()
        self._earlier.clear()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """A loader of settings must see what it would have seen without us."""
        test = self._test
        if not test:
            yield
            return
        self._test = None
        self._restore()
        try:
            yield
        finally:
            self._test = test
            self._set()

    def notice(self, name: str, value: str) -> None:
        """The test is setting a variable. It keeps its value, and its requests are moved."""
        if not self._test or (name, value) in self._earlier:
            return
        with suppress(RelayError):  # The next check says so.
            self._test.relay.show({name: value})
        if name not in (*server_variables.SERVER_VARIABLES, LANGSMITH):
            return
        self._router.learn({name: value})
        present = (BASE_URL, os.environ.get(BASE_URL, ""))
        was_unset = present in self._earlier and self._earlier[present] is None
        if name == API_BASE and was_unset and self._is_disputed({API_BASE: value}):
            del os.environ[BASE_URL]

    def for_program(self, given: Mapping[str, str]) -> dict[str, str]:
        """Nothing moves another program's requests, so it gets every variable that it may read."""
        assert self._test
        self._test.relay.show(given)
        variables = dict(given) | self._changes(given)
        variables.setdefault(BASE_URL, self._router.nowhere)
        if not variables.get(API_BASE):
            variables[API_BASE] = variables[BASE_URL]
            if LANGSMITH in server_variables.servers_in(given):
                variables[API_BASE] = self._router.nowhere
        return variables

    def _set(self) -> None:
        test = self._test
        assert test
        for name, value in list(self._earlier):
            if os.environ.get(name) == value:  # Whatever is set now, the user has set.
                del self._earlier[name, value]
        test.relay.show(os.environ)
        self._router.learn(os.environ)
        self._router.use_fallback(not os.environ.get(BASE_URL, "").strip())
        if test.records:
            test.relay.post(f"{test.route}/environment", variables=dict(os.environ))
        defaults = {"OPENAI_API_KEY": server_variables.NO_KEY}
        if not test.records:  # The Agents SDK sends its traces to OpenAI, whatever the base URL.
            defaults["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
        unset = {name: value for name, value in defaults.items() if not os.environ.get(name)}
        for name, value in (unset | self._changes(os.environ)).items():
            self._earlier[name, value] = os.environ.get(name)
            os.environ[name] = value

    def _restore(self) -> None:
        """What the test has set since then stays, as it would have without us."""
        for name in {name for name, _ in self._earlier}:
            setting = (name, os.environ.get(name, ""))
            if setting not in self._earlier:
                continue
            earlier = self._earlier[setting]
            if earlier is None:
                del os.environ[name]
            else:
                os.environ[name] = earlier

    def _changes(self, variables: Mapping[str, str]) -> dict[str, str]:
        changes = server_variables.past_proxies(variables)
        for name, url in server_variables.servers_in(variables).items():
            if name not in (BASE_URL, LANGSMITH):
                changes[name] = self._router.relayed(url)
        if not self._is_disputed(variables):
            changes[BASE_URL] = self._main_address(variables)
        return changes

    def _is_disputed(self, variables: Mapping[str, str]) -> bool:
        """Whether any value of OPENAI_BASE_URL would give some client's key to the wrong server.

        Without it, the SDK goes to OpenAI and LiteLLM to OPENAI_API_BASE. With it, both follow it.
        """
        if not self._records or variables.get(BASE_URL, "").strip():
            return False
        other = addresses.parse(self._router.direct(variables.get(API_BASE, "")))
        return other not in (
            None,
            addresses.parse(self._router.fallback or server_variables.OPENAI),
        )

    def _main_address(self, variables: Mapping[str, str]) -> str:
        url = variables.get(BASE_URL, "").strip()
        source = BASE_URL
        if not url:
            url = self._router.fallback or server_variables.OPENAI
            source = "relay_upstream"
        problem = "takes an http:// or https:// URL, with no user name or password in it"
        if _is_usable(url):
            try:
                return self._router.relayed(url)
            except RelayError as error:
                problem = f"cannot be used: {error}"
        if self._records:
            raise RelayError(f"{source} {problem}")
        return self._router.nowhere  # Replay contacts no server, so a bad value must not matter.


def _is_usable(url: str) -> bool:
    if not addresses.parse(url):
        return False
    return url.startswith("http") and "@" not in urlsplit(url).netloc


def install(variables: Variables, patch: pytest.MonkeyPatch) -> None:
    _watch_changes(variables)
    _lift_for_loaders(variables, patch)
    _point_programs(variables, patch)


def _watch_changes(variables: Variables) -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.putenv":
            variables.notice(os.fsdecode(arguments[0]), os.fsdecode(arguments[1]))
        elif event == "os.system":  # It inherits the variables, so the test's own are moved now.
            with variables.lifted():
                pass

    sys.addaudithook(audit)


def _lift_for_loaders(variables: Variables, patch: pytest.MonkeyPatch) -> None:
    """These leave a variable that is set, so they would load a gateway's key without its URL."""
    set_default = os.environ.setdefault

    def set_default_unhindered(key: str, value: str) -> str:
        if not key.startswith("OPENAI_"):
            return set_default(key, value)
        with variables.lifted():
            set_default(key, value)
        return os.environ[key]

    patch.setattr(os.environ, "setdefault", set_default_unhindered)
    loader = getattr(installed("dotenv.main"), "DotEnv", None)
    if loader:  # Another package has the same name, and no such class.
        load = variables.lifted()(loader.set_as_environment_variables)
        patch.setattr(loader, "set_as_environment_variables", load)


def _point_programs(variables: Variables, patch: pytest.MonkeyPatch) -> None:
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_pointed(process: Any, *arguments: Any, **options: Any) -> None:
        if variables.are_set:
            given = options.get("env")
            if given is None:
                given = os.environ
            texts = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
            options["env"] = variables.for_program(texts)
        start(process, *arguments, **options)

    patch.setattr(subprocess.Popen, "__init__", start_pointed)

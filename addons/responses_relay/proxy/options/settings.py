"""The options of the relay as a whole."""

import os.path
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from mitmproxy import http

from responses_relay.config import parsers
from responses_relay.config.option import option
from responses_relay.config.values import Config, Policy
from responses_relay.proxy.options.flags import FlagSettings
from responses_relay.proxy.options.routes import SETTABLE, Route, choose, parse_routes
from responses_relay.storage.state import location
from responses_relay.storage.state.interface import Retention
from responses_relay.usage.limits import Limits

_MATCHES = ("request", "order")


def _file_path(text: str) -> Path | None:
    text = text.strip()
    if not text:
        return None
    if text.endswith("/") or "\0" in text:
        raise ValueError(f"takes the path of a file, not {text!r}")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError(f"has {text!r}, whose home folder does not exist") from None


@dataclass(frozen=True, kw_only=True)
class Settings(FlagSettings):
    base: Config
    """For an exchange that no route matches."""
    route: tuple[Route, ...] = option(
        [],
        parse_routes,
        f"Set {parsers.either(SETTABLE)} for the flows that match a filter, "
        "as in '|~d llama.lan|store=never,delta=false'. The first match wins.",
    )
    record: Path | None = option(
        None,
        _file_path,
        "Append exchanges to this flow file, less credentials. A path such as today.flows.",
    )
    replay: Path | None = option(
        None,
        _file_path,
        "Answer from this flow file, and contact no upstream. The path of a recording that exists.",
    )
    replay_match: str = option(
        "request",
        parsers.one_of(_MATCHES),
        "How replay finds a reply: request (one that means the same) or order (the conversation's "
        "next, with a warning if the request differs).",
        choices=_MATCHES,
    )
    replay_ignore: tuple[re.Pattern[str], ...] = option(
        [],
        parsers.patterns,
        "Regular expressions, such as run-[0-9]+, for text that replay sets aside when it "
        "compares requests.",
    )
    credential_headers: frozenset[str] = option(
        [],
        parsers.header_names,
        "Names of more headers that hold credentials, such as x-team-pass. They name a caller "
        "and are never recorded.",
    )
    prices: Path | None = option(
        None,
        _file_path,
        "Your own prices, for cost estimates. The path of a JSON file that exists.",
    )
    usage: Path | None = option(
        None, _file_path, "Note each live turn's tokens and cost in this SQLite file. A path."
    )
    otel: bool = option(
        False,
        parsers.boolean,
        "Send a span for each exchange, to where OpenTelemetry's variables say.",
    )
    bridge_idle: int = option(
        300,
        parsers.positive,
        "Seconds that a bridge's socket waits for another turn. A whole number above 0.",
    )
    state: str = option(None, str.strip, f"Where state lives: {location.FORMS}.")
    local_days: int = option(
        30,
        parsers.positive,
        "Days that a kept conversation lasts after its last use. A whole number above 0. "
        "A lower one waits a minute.",
    )
    local_size: int = option(
        "1g",
        parsers.size,
        f"Most space that kept conversations may take. {parsers.SIZE_FORM} "
        "A lower one waits a minute.",
    )

    @cached_property
    def routes(self) -> list[tuple[Route, Config]]:
        """Each route, with the options of the exchanges that it matches."""
        return [(route, replace(self.base, **route.changes)) for route in self.route]

    @property
    def configs(self) -> list[Config]:
        return [self.base, *(config for _, config in self.routes)]

    @property
    def limits(self) -> Limits:
        return Limits(self.max_cost, self.max_turns, self.max_repeats)

    @property
    def retention(self) -> Retention:
        return Retention(self.local_days * 86400, self.local_size)

    @property
    def records_misses(self) -> bool:
        """Whether one file is both replayed and recorded to."""
        if self.record is None or self.replay is None:
            return False
        return os.path.realpath(self.record) == os.path.realpath(self.replay)

    def uses(self, policy: Policy) -> bool:
        return any(config.store is policy for config in self.configs)

    def config_for(
        self, flow: http.HTTPFlow, body: bytes | None, path: str | None = None
    ) -> Config:
        """The options for this request. `body` is decoded, or None if it could not be read."""
        if not self.route:
            return self.base
        return choose(self.routes, flow, path or flow.request.path, body) or self.base

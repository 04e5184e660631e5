"""The relay's mitmproxy options: declaring them, and reading them into `Settings`."""

import difflib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from mitmproxy import ctx, http
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import OptionsError

from responses_relay.api.config import TERMINAL_CODES, Config, Policy
from responses_relay.api.text import words
from responses_relay.proxy.compat import master
from responses_relay.proxy.options import routes, values
from responses_relay.storage.state.interface import Retention

_MAYBE = Optional[str]  # noqa: UP045 - mitmproxy compares option types with this spelling.
_LIST = Sequence[str]


@dataclass(frozen=True)
class Option:
    type: Any
    default: Any
    help: str
    choices: Sequence[str] | None = None


OPTIONS = {
    "relay_delta": Option(bool, True, "Send only the new items when the upstream holds the rest."),
    "relay_store": Option(
        str,
        "client",
        "Who keeps conversations: client (as each request says), never, always (the upstream) "
        "or local (the relay).",
        [policy.value for policy in Policy],
    ),
    "relay_cache_key": Option(
        bool, False, "Add the conversation id as prompt_cache_key when a request has none."
    ),
    "relay_terminal_codes": Option(
        _LIST, list(TERMINAL_CODES), "Error codes or types that a retry cannot cure."
    ),
    "relay_failure_ttl": Option(
        int, 120, "Seconds that a terminal failure waits for its retry. 0 is off."
    ),
    "relay_max_event": Option(str, "16m", "Largest stream event that is parsed."),
    "relay_max_request": Option(
        str, "64m", "Largest request or JSON reply that is parsed, after decompression."
    ),
    "relay_route": Option(
        _LIST,
        [],
        "Set store, delta, cache_key, bridge, chat or petals for the flows that match a filter, "
        "as in '|~d llama.lan|store=never,delta=false'. The first match wins.",
    ),
    "relay_record": Option(_MAYBE, None, "Append exchanges to this flow file, less credentials."),
    "relay_replay": Option(_MAYBE, None, "Answer from this flow file, and contact no upstream."),
    "relay_replay_match": Option(
        str,
        "request",
        "How replay finds a reply: request (one that means the same) or order (the conversation's "
        "next, with a warning if the request differs).",
        ["request", "order"],
    ),
    "relay_replay_ignore": Option(
        _LIST, [], "Regular expressions for text that replay sets aside when it compares requests."
    ),
    "relay_credential_headers": Option(
        _LIST, [], "More headers that hold credentials. They name a caller and are never recorded."
    ),
    "relay_prices": Option(_MAYBE, None, "A file of your own prices, for cost estimates."),
    "relay_chat": Option(bool, False, "Serve /responses from the upstream's /chat/completions."),
    "relay_chat_body": Option(
        _MAYBE, None, "A JSON object to merge into each translated request. null removes a field."
    ),
    "relay_petals": Option(
        _MAYBE, None, "URL of a Petals /api/v1/generate that answers chat completions."
    ),
    "relay_bridge": Option(bool, False, "Carry HTTP requests over an upstream WebSocket."),
    "relay_bridge_stored": Option(
        bool, True, "With relay_bridge, also carry the requests that the upstream will store."
    ),
    "relay_bridge_idle": Option(int, 300, "Seconds that a bridge's socket waits for another turn."),
    "relay_state": Option(
        _MAYBE, None, "Where state lives: memory, sqlite:///PATH, redis://… or rediss://…."
    ),
    "relay_local_days": Option(int, 30, "Days that a kept conversation lasts after its last use."),
    "relay_local_size": Option(str, "1g", "Most space that kept conversations may take."),
}


@dataclass(frozen=True)
class Settings:
    base: Config
    routes: tuple[routes.Route, ...]
    record: Path | None
    replay: Path | None
    replay_match: str
    replay_ignore: tuple[re.Pattern[str], ...]
    credential_headers: frozenset[str]
    prices: Path | None
    state: str
    retention: Retention
    bridge_idle: int

    @property
    def configs(self) -> list[Config]:
        return [self.base, *(route.config for route in self.routes)]

    def uses(self, policy: Policy) -> bool:
        return any(config.store is policy for config in self.configs)

    def config_for(
        self, flow: http.HTTPFlow, body: bytes | None, path: str | None = None
    ) -> Config:
        """`body` is the decoded request, or None if it could not be read."""
        if not self.routes:
            return self.base
        return routes.choose(self.routes, flow, path or flow.request.path, body) or self.base


def declare(loader: Loader) -> None:
    for name, option in OPTIONS.items():
        loader.add_option(name, option.type, option.default, option.help, option.choices)


def respelt(given: Mapping[str, Any]) -> dict[str, str]:
    """A dropdown shows its first choice for a value such as ' Never ', which is not in its list."""
    plain = {name: text.strip().lower() for name, text in given.items() if OPTIONS[name].choices}
    return {name: text for name, text in plain.items() if text != given[name]}


def coerce_pending() -> None:
    """Give the values from `--set` and config.yaml the types of their options.

    mitmproxy would turn down `relay_delta: "false"` or one route that is not in a list, and then
    run without the addon.
    """
    pending, problems = ctx.options.deferred, []
    for name in OPTIONS.keys() & pending.keys():
        try:
            pending[name] = _coerce(OPTIONS[name], master.typed_value(pending[name]))
        except ValueError as error:
            problems.append(f"{name} {error}")
            del pending[name]
    if problems:
        raise OptionsError("; ".join(sorted(problems)))


def _coerce(option: Option, value: Any) -> Any:
    if option is OPTIONS["relay_chat_body"] and isinstance(value, dict):  # Written as YAML.
        value = json.dumps(value, default=str)
    given = value if isinstance(value, list) else [] if value is None else [value]
    if any(isinstance(one, list | dict) for one in given):
        raise ValueError("takes plain text; put quotes around the value")
    texts = [str(one) for one in given]
    if option.type == _LIST:
        return texts
    if len(texts) > 1:
        raise ValueError(f"takes one value, not {len(texts)}")
    if option.type is bool and value == []:  # `--set relay_bridge`
        return True
    if option.type == _MAYBE:
        return texts[0] if texts else None
    parsers: dict[Any, Callable[[str], Any]] = {bool: values.boolean, int: values.whole_number}
    return parsers.get(option.type, str)("".join(texts))


def check_spelling() -> None:
    """mitmproxy keeps unknown options for later in silence, which could leave storage on."""
    for name in map(str, ctx.options.deferred):
        plain = name.strip("\ufeff \t\xa0").lower().replace("-", "_")
        if plain.startswith("relay") or difflib.get_close_matches(plain, OPTIONS, 1, 0.85):
            (nearest,) = difflib.get_close_matches(plain, OPTIONS, 1, 0)
            # What follows a colon is a value, and may hold a password.
            raise OptionsError(
                f"there is no option {name.split(':')[0]!r}. Did you mean {nearest}=…?"
            )


def _path(text: str) -> Path | None:
    return Path(text.strip()).expanduser() if text.strip() else None


def read(held: Mapping[str, Any] | None = None) -> Settings:
    """`held` values stand in for mitmproxy's. Raises `OptionsError`."""

    def option[T](name: str, parse: Callable[[Any], T], as_text: bool = True) -> T:
        value = (held or {}).get(name, getattr(ctx.options, name))
        try:
            return parse(str("" if value is None else value) if as_text else value)
        except ValueError as error:
            raise OptionsError(f"{name} {error}") from None

    base = Config(
        store=option("relay_store", values.policy),
        delta=ctx.options.relay_delta,
        cache_key=ctx.options.relay_cache_key,
        bridge=ctx.options.relay_bridge,
        bridge_stored=ctx.options.relay_bridge_stored,
        chat=ctx.options.relay_chat,
        chat_body=option("relay_chat_body", values.json_object),
        petals=option("relay_petals", values.http_url),
        terminal_codes=option("relay_terminal_codes", words, as_text=False),
        failure_ttl=option("relay_failure_ttl", values.whole_number),
        max_event=option("relay_max_event", values.size),
        max_request=option("relay_max_request", values.size),
    )

    def parse_routes(specs: Sequence[str]) -> tuple[routes.Route, ...]:
        return tuple(routes.parse_route(spec, base) for spec in specs if spec.strip())

    days = option("relay_local_days", values.positive)
    return Settings(
        base=base,
        routes=option("relay_route", parse_routes, as_text=False),
        record=option("relay_record", _path),
        replay=option("relay_replay", _path),
        replay_match=option("relay_replay_match", values.replay_match),
        replay_ignore=option("relay_replay_ignore", values.patterns, as_text=False),
        credential_headers=option("relay_credential_headers", values.header_names, as_text=False),
        prices=option("relay_prices", _path),
        state=option("relay_state", str.strip),
        retention=Retention(days * 86400, option("relay_local_size", values.size)),
        bridge_idle=option("relay_bridge_idle", values.positive),
    )

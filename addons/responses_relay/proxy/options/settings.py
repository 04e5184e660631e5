"""The relay's mitmproxy options: declaring them, and reading them into `Settings`."""

import difflib
import json
import os.path
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from mitmproxy import ctx, http
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import OptionsError

from responses_relay.config import delta_hosts
from responses_relay.config.values import TERMINAL_CODES, Config, Policy
from responses_relay.proxy.compat import master
from responses_relay.proxy.options import limits, routes, values
from responses_relay.replay import injection
from responses_relay.storage.state import location
from responses_relay.storage.state.interface import Retention
from responses_relay.support.text import words
from responses_relay.usage.limits import Limits

_MAYBE = Optional[str]  # noqa: UP045 - mitmproxy compares option types with this spelling.
_LIST = Sequence[str]
_SIZE_FORM = "A size such as 512k, 16m or 1g."


@dataclass(frozen=True)
class Option:
    type: Any
    default: Any
    help: str
    choices: Sequence[str] | None = None


# mitmweb shows no error text, so the help of each field that is typed gives its format.
OPTIONS = {
    "relay_delta": Option(bool, True, "Send only the new items when the upstream holds the rest."),
    "relay_delta_hosts": Option(
        _LIST,
        [],
        "Servers besides OpenAI's that keep a parent's whole history, and so get deltas. Each is "
        "HOST, HOST:PORT or HOST:PORT/MODEL, as `responses-relay check` gives it.",
    ),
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
        _LIST,
        list(TERMINAL_CODES),
        "Error codes or types that a retry cannot cure, such as invalid_image,bad_prompt.",
    ),
    "relay_failure_ttl": Option(
        int, 120, "Seconds that a terminal failure waits for its retry. A whole number; 0 is off."
    ),
    "relay_max_event": Option(str, "16m", f"Largest stream event that is parsed. {_SIZE_FORM}"),
    "relay_max_request": Option(
        str,
        "64m",
        f"Largest request or JSON reply that is parsed, after decompression. {_SIZE_FORM}",
    ),
    "relay_max_cost": Option(
        _MAYBE, None, "Refuse every turn once the relay's turns have cost this. Dollars, as 2.50."
    ),
    "relay_max_turns": Option(
        _MAYBE, None, "Refuse every turn after this many. A whole number above 0."
    ),
    "relay_max_repeats": Option(
        _MAYBE,
        None,
        "Refuse every turn once calls and their results have repeated this often. "
        "A whole number above 0.",
    ),
    "relay_route": Option(
        _LIST,
        [],
        "Set store, delta, cache_key, bridge, chat or petals for the flows that match a filter, "
        "as in '|~d llama.lan|store=never,delta=false'. The first match wins.",
    ),
    "relay_record": Option(
        _MAYBE,
        None,
        "Append exchanges to this flow file, less credentials. A path such as today.flows.",
    ),
    "relay_replay": Option(
        _MAYBE,
        None,
        "Answer from this flow file, and contact no upstream. The path of a recording that exists.",
    ),
    "relay_replay_match": Option(
        str,
        "request",
        "How replay finds a reply: request (one that means the same) or order (the conversation's "
        "next, with a warning if the request differs).",
        ["request", "order"],
    ),
    "relay_replay_ignore": Option(
        _LIST,
        [],
        "Regular expressions, such as run-[0-9]+, for text that replay sets aside when it "
        "compares requests.",
    ),
    "relay_replay_until": Option(
        _MAYBE,
        None,
        "Serve this many of the recording's replies in order, whatever the client has changed, "
        "and then use the upstream. A whole number.",
    ),
    "relay_inject": Option(
        _LIST, [], f"Make the Nth request to a model fail. Each is {injection.FORM}."
    ),
    "relay_credential_headers": Option(
        _LIST,
        [],
        "Names of more headers that hold credentials, such as x-team-pass. They name a caller "
        "and are never recorded.",
    ),
    "relay_prices": Option(
        _MAYBE, None, "Your own prices, for cost estimates. The path of a JSON file that exists."
    ),
    "relay_usage": Option(
        _MAYBE, None, "Note each live turn's tokens and cost in this SQLite file. A path."
    ),
    "relay_otel": Option(
        bool, False, "Send a span for each exchange, to where OpenTelemetry's variables say."
    ),
    "relay_chat": Option(bool, False, "Serve /responses from the upstream's /chat/completions."),
    "relay_chat_fallback": Option(
        bool, False, "Use /chat/completions for a model whose upstream has no /responses."
    ),
    "relay_chat_body": Option(
        _MAYBE,
        None,
        'A JSON object, such as {"top_k": 20}, to merge into each translated request. '
        "null removes a field.",
    ),
    "relay_petals": Option(
        _MAYBE,
        None,
        "A Petals server that answers chat completions, as http(s)://HOST/api/v1/generate.",
    ),
    "relay_bridge": Option(bool, False, "Carry HTTP requests over an upstream WebSocket."),
    "relay_bridge_stored": Option(
        bool,
        True,
        "With relay_bridge, carry every turn. If false, only where a socket allows a delta.",
    ),
    "relay_bridge_idle": Option(
        int, 300, "Seconds that a bridge's socket waits for another turn. A whole number above 0."
    ),
    "relay_state": Option(_MAYBE, None, f"Where state lives: {location.FORMS}."),
    "relay_local_days": Option(
        int,
        30,
        "Days that a kept conversation lasts after its last use. A whole number above 0. "
        "A lower one waits a minute.",
    ),
    "relay_local_size": Option(
        str,
        "1g",
        f"Most space that kept conversations may take. {_SIZE_FORM} A lower one waits a minute.",
    ),
}


@dataclass(frozen=True)
class Settings:
    base: Config
    routes: tuple[routes.Route, ...]
    limits: Limits
    record: Path | None
    replay: Path | None
    replay_match: str
    replay_ignore: tuple[re.Pattern[str], ...]
    replay_until: int | None
    inject: tuple[injection.InjectedFault, ...]
    credential_headers: frozenset[str]
    prices: Path | None
    usage: Path | None
    otel: bool
    state: str
    retention: Retention
    bridge_idle: int

    @property
    def configs(self) -> list[Config]:
        return [self.base, *(route.config for route in self.routes)]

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
        """`body` is the decoded request, or None if it could not be read."""
        if not self.routes:
            return self.base
        return routes.choose(self.routes, flow, path or flow.request.path, body) or self.base


def declare(loader: Loader) -> None:
    for name, option in OPTIONS.items():
        loader.add_option(name, option.type, option.default, option.help, option.choices)


def typed() -> dict[str, Any]:
    """Each option's value as mitmproxy holds it."""
    return {name: getattr(ctx.options, name) for name in OPTIONS}


def respell_choices() -> None:
    """A dropdown shows its first choice for a value such as ' Never ', which is not in its list."""
    respelt = {}
    for name, option in OPTIONS.items():
        given = getattr(ctx.options, name)
        if option.choices and given not in option.choices:
            respelt[name] = given.strip().lower()
    ctx.options.update(**respelt)


def coerce_pending() -> None:
    """Give the values from `--set` and config.yaml the types of their options.

    mitmproxy would turn down `relay_delta: "false"` or one route that is not in a list, and then
    run without the addon.
    """
    pending = ctx.options.deferred
    problems = []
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
    texts = _texts(value)
    if option.type == _LIST:
        return texts
    if len(texts) > 1:
        raise ValueError(f"takes one value, not {len(texts)}")
    if option.type is bool and value == []:  # `--set relay_bridge`
        return True
    if option.type == _MAYBE and not texts:
        return None
    text = "".join(texts)
    if option.type is bool:
        return values.boolean(text)
    if option.type is int:
        return values.whole_number(text)
    return text


def _texts(value: Any) -> list[str]:
    if value is None:
        return []
    if not isinstance(value, list):
        value = [value]
    if any(isinstance(one, list | dict) for one in value):
        raise ValueError("takes plain text; put quotes around the value")
    return [str(one) for one in value]


def check_spelling() -> None:
    """mitmproxy keeps unknown options for later in silence, which could leave storage on."""
    for name in map(str, ctx.options.deferred):
        plain = name.strip("\ufeff \t\xa0").lower().replace("-", "_")
        if plain.startswith("relay") or difflib.get_close_matches(plain, OPTIONS, 1, 0.85):
            nearest = difflib.get_close_matches(plain, OPTIONS, 1, 0)[0]
            # What follows a colon is a value, and may hold a password.
            raise OptionsError(
                f"there is no option {name.split(':')[0]!r}. Did you mean {nearest}=…?"
            )


def _parsed[T](name: str, parse: Callable[[Any], T]) -> T:
    """`parse` gets a list as it is, and any other value as text."""
    value = getattr(ctx.options, name)
    if value is None:
        value = ""
    if OPTIONS[name].type != _LIST:
        value = str(value)
    try:
        return parse(value)
    except ValueError as error:
        raise OptionsError(f"{name} {error}") from None


def _whole_number_if_any(text: str) -> int | None:
    if not text.strip():
        return None
    return values.whole_number(text)


def read() -> Settings:
    """Raises `OptionsError`."""
    base = Config(
        store=_parsed("relay_store", values.policy),
        delta=ctx.options.relay_delta,
        delta_hosts=_parsed("relay_delta_hosts", delta_hosts.parse),
        cache_key=ctx.options.relay_cache_key,
        bridge=ctx.options.relay_bridge,
        bridge_stored=ctx.options.relay_bridge_stored,
        chat=ctx.options.relay_chat,
        chat_fallback=ctx.options.relay_chat_fallback,
        chat_body=_parsed("relay_chat_body", values.json_object),
        petals=_parsed("relay_petals", values.http_url),
        terminal_codes=_parsed("relay_terminal_codes", words),
        failure_ttl=_parsed("relay_failure_ttl", values.whole_number),
        max_event=_parsed("relay_max_event", values.size),
        max_request=_parsed("relay_max_request", values.size),
    )

    def parse_routes(specs: Sequence[str]) -> tuple[routes.Route, ...]:
        return tuple(routes.parse_route(spec, base) for spec in specs if spec.strip())

    days = _parsed("relay_local_days", values.positive)
    return Settings(
        base=base,
        routes=_parsed("relay_route", parse_routes),
        limits=Limits(
            cost=_parsed("relay_max_cost", limits.cost),
            turns=_parsed("relay_max_turns", limits.count),
            repeats=_parsed("relay_max_repeats", limits.count),
        ),
        record=_parsed("relay_record", values.file_path),
        replay=_parsed("relay_replay", values.file_path),
        replay_match=_parsed("relay_replay_match", values.replay_match),
        replay_ignore=_parsed("relay_replay_ignore", values.patterns),
        replay_until=_parsed("relay_replay_until", _whole_number_if_any),
        inject=_parsed("relay_inject", injection.parse_faults),
        credential_headers=_parsed("relay_credential_headers", values.header_names),
        prices=_parsed("relay_prices", values.file_path),
        usage=_parsed("relay_usage", values.file_path),
        otel=ctx.options.relay_otel,
        state=_parsed("relay_state", str.strip),
        retention=Retention(days * 86400, _parsed("relay_local_size", values.size)),
        bridge_idle=_parsed("relay_bridge_idle", values.positive),
    )

"""`relay_route`: options that apply only to the flows that match a filter."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mitmproxy import flowfilter, http

from responses_relay import flows
from responses_relay.config.option import options_of
from responses_relay.config.values import Config

SETTABLE = {name: option for name, option in options_of(Config).items() if option.in_routes}
CHAT_ONLY = flows.Slot[bool]("chat_only")
"""Set on a flow that gets `relay_chat`, whatever the options and the routes say."""
_FORM = "takes |FILTER|NAME=VALUE,… such as '|~d llama.lan|store=never,delta=false'"


@dataclass(frozen=True)
class Route:
    matches: flowfilter.TFilter
    reads_body: bool
    changes: dict[str, Any]
    """The values that it gives to fields of `Config`."""


def parse_routes(specs: Sequence[str]) -> tuple[Route, ...]:
    return tuple(_parse_route(spec.strip()) for spec in specs if spec.strip())


def _parse_route(spec: str) -> Route:
    # The filter ends at the separator before the first setting: both may hold the separator.
    parts = re.fullmatch(r"([^\w~])(.*?)\1(\s*[\w-]+\s*=.*)", spec, re.DOTALL)
    if not parts:
        raise ValueError(_FORM)
    _, expression, settings = parts.groups()
    try:
        matches = flowfilter.parse(expression)
    except ValueError:
        raise ValueError(f"has {expression!r}, which is not a flow filter; it {_FORM}") from None
    reads_body = bool(re.search(r"~bq?\b", expression))
    return Route(matches, reads_body, _parse_settings(settings))


def _parse_settings(text: str) -> dict[str, Any]:
    changes = {}
    for setting in text.split(","):
        if not setting.strip():
            continue
        name, _, value = setting.partition("=")
        name = name.strip()
        option = SETTABLE.get(name.lower())
        if option is None:
            raise ValueError(f"can set {', '.join(SETTABLE)}, not {name!r}")
        try:
            changes[name.lower()] = option.parse(value.strip())
        except ValueError as error:
            raise ValueError(f"sets {name}, which {error}") from None
    return changes


def choose(
    routes: Sequence[tuple[Route, Config]], flow: http.HTTPFlow, path: str, body: bytes | None
) -> Config | None:
    """The first matching route's options.

    Filters see each turn as a POST with its decoded body, also on a socket. Where the body could
    not be read, a filter on it counts as matching if that makes the request fail closed.
    """
    seen = copy.copy(flow)
    seen.response = None
    seen.websocket = None
    seen.request = flows.twin(flow.request)
    seen.request.method = "POST"
    seen.request.path = path
    seen.request.raw_content = body or b""
    seen.request.headers.pop("content-encoding", None)
    for route, config in routes:
        blind = body is None and route.reads_body and config.store.fails_closed
        if blind or route.matches(seen):
            return config
    return None

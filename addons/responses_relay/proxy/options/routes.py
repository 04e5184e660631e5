"""`relay_route`: options that apply only to the flows that match a filter."""

import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mitmproxy import flowfilter, http

from responses_relay.api import flows
from responses_relay.api.config import Config
from responses_relay.proxy.options import values

_SETTINGS: dict[str, Callable[[str], Any]] = {
    "store": values.policy,
    "delta": values.boolean,
    "cache_key": values.boolean,
    "bridge": values.boolean,
    "chat": values.boolean,
    "petals": values.http_url,
}
_FORM = "takes |FILTER|NAME=VALUE,… such as '|~d llama.lan|store=never,delta=false'"


@dataclass(frozen=True)
class Route:
    matches: flowfilter.TFilter
    reads_body: bool
    config: Config


def parse_route(spec: str, base: Config) -> Route:
    spec = spec.strip()
    # The filter ends at the separator before the first setting: both may hold the separator.
    parts = re.fullmatch(r"([^\w~])(.*?)\1(\s*[\w-]+\s*=.*)", spec, re.DOTALL)
    if not parts:
        raise ValueError(_FORM)
    try:
        matches = flowfilter.parse(parts[2])
    except ValueError:
        raise ValueError(f"has {parts[2]!r}, which is not a flow filter; it {_FORM}") from None
    overrides = {}
    for setting in filter(str.strip, parts[3].split(",")):
        name, _, value = (part.strip() for part in setting.partition("="))
        if name.lower() not in _SETTINGS:
            raise ValueError(f"can set {', '.join(_SETTINGS)}, not {name!r}")
        try:
            overrides[name.lower()] = _SETTINGS[name.lower()](value)
        except ValueError as error:
            raise ValueError(f"sets {name}, which {error}") from None
    return Route(matches, bool(re.search(r"~bq?\b", parts[2])), replace(base, **overrides))


def choose(
    routes: Sequence[Route], flow: http.HTTPFlow, path: str, body: bytes | None
) -> Config | None:
    """The first matching route's options.

    Filters see each turn as a POST with its decoded body, also on a socket. Where the body could
    not be read, a filter on it counts as matching if that makes the request fail closed.
    """
    seen = copy.copy(flow)
    seen.response = seen.websocket = None
    seen.request = flows.twin(flow.request)
    seen.request.method, seen.request.path, seen.request.raw_content = "POST", path, body or b""
    seen.request.headers.pop("content-encoding", None)
    for route in routes:
        blind = body is None and route.reads_body and route.config.store.fails_closed
        if blind or route.matches(seen):
            return route.config
    return None

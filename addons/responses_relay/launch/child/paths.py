"""A recording holds its upstream's path, such as /openai/v1, which replay should not need."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mitmproxy import http

from responses_relay.api import endpoints

if TYPE_CHECKING:  # A run that replays nothing does not wait for this import.
    from responses_relay.replay.player import Player

_ENDPOINT = re.compile(r"(.*)/(?:responses|chat/completions)", re.DOTALL)


class RecordedPaths:
    """Where a recording has its model. With no recording, every request stays where it is."""

    def __init__(self, player: "Player | None") -> None:
        self._targets = player.targets if player else []
        self._bases: dict[str, str] = {}

    def move(self, request: http.Request, base: str) -> None:
        """Move a request from under its upstream's path, `base`, to under the recording's."""
        recorded = self._base_for(base)
        if recorded != base and request.path.startswith(f"{base}/"):
            request.path = recorded + request.path.removeprefix(base)

    def _base_for(self, live: str) -> str:
        """The path under which the recording has its exchanges: `live`, if it has any there."""
        if live not in self._bases:
            self._bases[live] = self._find_base(live)
        return self._bases[live]

    def upstreams(self) -> list[str]:
        """The base URLs at which the recording has a model."""
        urls = {_base_of(target.url) for target in self._targets}
        return [url for url in urls if url is not None]

    def agents_that_listed_models(self) -> list[str]:
        """The user agents that asked for `/models`."""
        agents = set()
        for target in self._targets:
            if endpoints.bare_path(target.path).endswith("/models"):
                agents.add(target.user_agent)
        return sorted(agents)

    def _find_base(self, live: str) -> str:
        first = None
        for base in self._recorded_bases():
            is_below = live != "" and base.startswith(f"{live}/")
            if base == live or is_below:
                return live
            if first is None:
                first = base
        if first is None:
            return live
        return first

    def _recorded_bases(self) -> Iterator[str]:
        """The base paths of the recording's models or, with none, of its other endpoints."""
        others = []
        has_model = False
        for target in self._targets:
            base = _base_of(target.path)
            if base is None:
                others.append(endpoints.base_before_resource(endpoints.bare_path(target.path)))
            else:
                has_model = True
                yield base
        if not has_model:
            yield from (base for base in others if base is not None)


def _base_of(target: str) -> str | None:
    """What stands before a model's endpoint in this path or URL. None if it has none."""
    match = _ENDPOINT.fullmatch(endpoints.bare_path(target))
    if not match:
        return None
    return match[1]

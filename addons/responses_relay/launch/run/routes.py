"""Addresses on the relay that each lead to an upstream of their own, or to a refusal.

A route is a file in the run's private folder, so any process of the run can add one, and nobody
else can make the relay send a request to a server of their choice.
"""

import json
import re
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path

PREFIX = "/_relay-route/"
_PATH = re.compile(rf"{PREFIX}([0-9a-f]+)/[^/?]+(.*)", re.DOTALL)


@dataclass(frozen=True)
class UpstreamRoute:
    upstream: str = ""
    """A base URL, less its query."""
    refusal: str = ""
    """If there is no upstream, why not."""
    chat: bool = False
    """Whether the client's configuration says that the upstream has chat completions alone."""
    proxies: dict[str, str] = field(default_factory=dict)
    """Those that the client's variables name, less their logins."""
    home: str = ""
    """Codex's, whose `.env` may have those logins."""
    authorities: dict[str, str] = field(default_factory=dict)
    """The client's variables that name any."""


class RouteFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def is_empty(self) -> bool:
        return not any(self._folder.glob("*.route"))

    def add(self, route: UpstreamRoute, label: str) -> str:
        """Write the route, and return its path, which the upstream's own is put after.

        The relay ignores the label in it.
        """
        name = secrets.token_hex(8)
        (self._folder / f"{name}.route").write_text(json.dumps(asdict(route)))
        return f"{PREFIX}{name}/{label}"

    def find(self, path: str) -> tuple[UpstreamRoute, str]:
        """The route of a path that starts with `PREFIX`, and the path to ask its upstream for."""
        unknown = UpstreamRoute(refusal="this address is not one of this run's")
        match = _PATH.fullmatch(path)
        if not match:
            return unknown, "/"
        try:
            fields = json.loads((self._folder / f"{match[1]}.route").read_text())
        except OSError:
            return unknown, match[2]
        return UpstreamRoute(**fields), match[2]

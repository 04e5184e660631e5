"""What the command shows unless told otherwise: each exchange's line, and no connection chatter."""

import logging

from mitmproxy import ctx
from mitmproxy.addonmanager import Loader

from responses_relay.proxy.compat.options import is_unset, unset

_DEFAULTS = {"flow_detail": 0, "web_columns": ["path", "method", "status", "time", "comment"]}
_CONNECTION_LOG = logging.getLogger("mitmproxy.proxy.server")


class Display:
    name = "relay-display"

    def __init__(self) -> None:
        self._changed: list[str] = []
        self._earlier_level: int | None = None

    def load(self, loader: Loader) -> None:
        self._changed = [option for option in _DEFAULTS if is_unset(option)]
        for option in self._changed:
            setattr(ctx.options, option, _DEFAULTS[option])
        if is_unset("termlog_verbosity"):
            self._earlier_level = _CONNECTION_LOG.level
            _CONNECTION_LOG.setLevel(logging.WARNING)

    def done(self) -> None:
        """What the user has chosen in the meantime stays."""
        for option in self._changed:
            if getattr(ctx.options, option) == _DEFAULTS[option]:
                unset(option)
        if self._earlier_level is not None and _CONNECTION_LOG.level == logging.WARNING:
            _CONNECTION_LOG.setLevel(self._earlier_level)

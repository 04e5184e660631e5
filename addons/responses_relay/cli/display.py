"""What the command shows unless told otherwise: each exchange's line, and no connection chatter."""

import logging

from mitmproxy import ctx
from mitmproxy.addonmanager import Loader

from responses_relay.proxy.compat.master import is_unset


class Display:
    name = "relay-display"

    def load(self, loader: Loader) -> None:
        if is_unset("flow_detail"):
            ctx.options.flow_detail = 0
        if is_unset("web_columns"):
            ctx.options.web_columns = ["path", "method", "status", "time", "comment"]
        if is_unset("termlog_verbosity"):
            logging.getLogger("mitmproxy.proxy.server").setLevel(logging.WARNING)

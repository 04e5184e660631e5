"""What the relay needs of mitmweb's page."""

import sys

from mitmproxy import ctx, http

from responses_relay.api import flows


def is_running() -> bool:
    return "web_port" in ctx.options


def page_is_open() -> bool:
    app = sys.modules.get("mitmproxy.tools.web.app")
    return bool(getattr(getattr(app, "ClientConnection", None), "connections", None))


def redraw(flow: http.HTTPFlow) -> None:
    """Have the page fetch a flow's open view again.

    It does so only when the body or the number of messages changes. So it is told of the flow
    without them, and then of the flow as it is. No other addon sees the first.
    """
    if not page_is_open():
        return
    view, kept = ctx.master.addons.get("view"), (flow.request, flow.response)
    socket = flow.websocket
    last = socket.messages.pop() if socket and socket.messages else None
    try:
        flow.request = _bodiless(flow.request)
        flow.response = flow.response and _bodiless(flow.response)
        view.update([flow])
    finally:
        flow.request, flow.response = kept
        if socket and last:
            socket.messages.append(last)
    view.update([flow])


def _bodiless[M: http.Message](message: M) -> M:
    message = flows.twin(message)
    message.raw_content = None
    return message

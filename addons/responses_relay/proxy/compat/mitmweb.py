"""What the relay needs of mitmweb's page."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from mitmproxy import ctx, http
from mitmproxy.utils.emoji import emoji

from responses_relay import flows

_APP = "mitmproxy.tools.web.app"


def is_host() -> bool:
    """Whether the relay runs in mitmweb."""
    return hasattr(ctx.master, "web_url")


def page_url() -> str | None:
    """The address of mitmweb's page, with its token. None under mitmdump."""
    return getattr(ctx.master, "web_url", None)


def report_refusals(on_refused: Callable[[Iterable[str]], None]) -> Callable[[], None]:
    """Have the names of the options that the page is refused reported. Returns the undoing.

    No hook hears of a value of the wrong type, which is what the page sends for an empty number.
    """
    handler = sys.modules[_APP].Options
    stock = handler.put

    def put(request: Any) -> None:
        try:
            stock(request)
        except Exception:
            if isinstance(request.json, dict):
                on_refused(request.json)
            raise

    handler.put = put
    return lambda: setattr(handler, "put", stock)


def draw_markers_as(shown: Mapping[str, str]) -> None:
    """Have each marker drawn as another. A UI draws a red dot for one that it does not know."""
    emoji.update({marker: emoji[other] for marker, other in shown.items()})


def _page_is_open() -> bool:
    pages = getattr(sys.modules.get(_APP), "ClientConnection", None)
    return bool(getattr(pages, "connections", None))


def redraw(flow: http.HTTPFlow) -> None:
    """Have the page fetch a flow's open view again.

    It does so only when the body or the number of messages changes. So it is told of the flow
    without them, and then of the flow as it is. No other addon sees the first.
    """
    if not _page_is_open():
        return
    view = ctx.master.addons.get("view")
    request = flow.request
    response = flow.response
    socket = flow.websocket
    last_message = None
    if socket and socket.messages:
        last_message = socket.messages.pop()
    try:
        flow.request = _bodiless(request)
        if response:
            flow.response = _bodiless(response)
        view.update([flow])
    finally:
        flow.request = request
        flow.response = response
        if socket and last_message:
            socket.messages.append(last_message)
    view.update([flow])


def _bodiless[M: http.Message](message: M) -> M:
    message = flows.twin(message)
    message.raw_content = None
    return message

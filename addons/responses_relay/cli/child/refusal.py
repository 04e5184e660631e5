"""Answering a request that has no upstream which the relay may send it to."""

import logging

from mitmproxy import http

from responses_relay.api import flows
from responses_relay.api.errors import ApiError
from responses_relay.api.text import inert

logger = logging.getLogger(__name__)


def refuse(flow: http.HTTPFlow, why: str) -> None:
    """Codex shows a 400 at once. After a 426 it leaves its socket, and asks over HTTP."""
    message = f"relay: {inert(why)}"
    error = ApiError(400, message, "no_upstream")
    if flows.is_upgrade(flow.request):
        error = ApiError(426, message, "use_http")
    logger.warning(message)
    flow.request.stream = False
    flow.response = flows.error_response(error)

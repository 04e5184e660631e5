"""Recording and replaying the requests that are not to a model, such as uploads and embeddings."""

from typing import TYPE_CHECKING

from mitmproxy import http

from responses_relay import flows
from responses_relay.api import endpoints, jsontext
from responses_relay.proxy import filters, health
from responses_relay.proxy.log import warn
from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.stream_copy import StreamCopy
from responses_relay.recording import credential_replies
from responses_relay.recording.turns import RecordedTurn
from responses_relay.support.text import inert

if TYPE_CHECKING:
    from responses_relay.replay.player import PlayedReply

_COPY = flows.Slot[StreamCopy]("copy")
_INCLUDED = flows.Slot[bool]("included")
_TOO_LARGE = "it is over relay_max_request"


def include(flow: http.HTTPFlow, base: str) -> None:
    """Have this request recorded whatever its endpoint, if its path is under `base`.

    A relay that knows no base URL may be carrying a whole machine's traffic, so it records less.
    """
    _INCLUDED.set(flow, endpoints.is_under(flow.request.path, base))


def _is_recorded(runtime: Runtime, flow: http.HTTPFlow) -> bool:
    if runtime.reports.recorder is None or flows.is_upgrade(flow.request):
        return False
    if _INCLUDED.get(flow):
        return not (flows.api_of(flow.request) or health.is_asked_for(flow))
    return endpoints.worth_recording(flow.request.path)


def is_worth_keeping(flow: http.HTTPFlow) -> bool:
    """Whether a recording is of use for this flow's sake, though no model was asked."""
    request = flow.request
    if not _INCLUDED.get(flow) or flows.api_of(request) or flows.REPLAYED.get(flow):
        return False
    if _lists_models(flow):
        return False
    return flow.response is not None and 200 <= flow.response.status_code < 300


def _lists_models(flow: http.HTTPFlow) -> bool:
    return endpoints.bare_path(flow.request.path).endswith("/models")


async def replayed(runtime: Runtime, flow: http.HTTPFlow) -> "PlayedReply":
    """The recording's reply. None if the request is to go upstream."""
    if runtime.player is None or flows.is_upgrade(flow.request):
        return None
    body = flows.body_of(flow.request, runtime.settings.base.max_request)
    return await runtime.player.reply_to(flow.request, body.data)


def copy_stream(
    runtime: Runtime, flow: http.HTTPFlow, callback: filters.Filter | None, is_counted: bool
) -> None:
    """Keep a copy of a streamed reply that is recorded or counted. `callback` is an addon's."""
    if flow.response is None or not (is_counted or _is_recorded(runtime, flow)):
        return
    copy = StreamCopy(flow, flow.response, runtime.settings.base.max_request)

    def pass_on(chunk: bytes) -> list[bytes]:
        chunks = filters.passed_through(callback or bytes, chunk, last=not chunk)
        copy.add(b"".join(chunks))
        return chunks

    _COPY.set(flow, copy)
    flow.response.stream = pass_on


def record(runtime: Runtime, flow: http.HTTPFlow) -> None:
    """Add an ended flow to the recording, or warn at once that a replay will miss it."""
    copy = _COPY.get(flow)
    is_truncated = copy is not None and copy.close()
    if is_truncated and flow.response:
        flow.response.raw_content = None
    recorder = runtime.reports.recorder
    if recorder is None or not _is_recorded(runtime, flow) or RecordedTurn(flow).was_stopped:
        return
    if flow.error and (_lists_models(flow) or not _INCLUDED.get(flow)):
        return  # A client asks for its models on the side, and may leave without them.
    limit = runtime.settings.base.max_request
    obstacle = _TOO_LARGE if is_truncated else _obstacle_to_recording(flow, limit)
    if obstacle is None:
        recorder.add(flow, limit)
        return
    route = f"{flow.request.method} {endpoints.bare_path(flow.request.path)}"
    shown = inert(flows.caller_of(flow.request).redact(route))
    warn(f"{shown} is not recorded, since {obstacle}. Replay will miss it.")


def _obstacle_to_recording(flow: http.HTTPFlow, limit: int) -> str | None:
    if endpoints.handles_credentials(flow.request.path):
        return "it hands out credentials"
    if flow.websocket:
        return "only the Responses WebSocket can be replayed"
    for message in filter(None, (flow.request, flow.response)):
        if message.stream and message.raw_content is None:
            return "mitmproxy streamed a body and kept no copy"
        if len(message.raw_content or b"") > limit:
            return _TOO_LARGE
    response = flow.response
    if response is None or "json" not in response.headers.get("content-type", ""):
        return None
    if flow.request.method == "GET" and endpoints.is_content(flow.request.path):
        return None
    reply = jsontext.load_object(flows.body_of(response, limit).data or b"")
    if credential_replies.holds_credential(reply):
        return "it hands out credentials"
    return None

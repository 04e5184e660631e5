"""Requests that are no exchange, yet may need the relay's answer: upgrades and stored responses."""

from mitmproxy import ctx, http

from responses_relay.api import endpoints, flows
from responses_relay.api.config import Policy
from responses_relay.api.errors import ApiError
from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.sinks import SYNTHETIC

_USE_HTTP = ApiError(426, "The relay cannot serve this WebSocket. Use HTTP.", "use_http")


async def answer(runtime: Runtime, flow: http.HTTPFlow) -> None:
    if flow.response or not (reply := await _reply_to(runtime, flow)):
        return
    flow.response = flows.error_response(reply) if isinstance(reply, ApiError) else reply
    flow.marked = flow.marked or SYNTHETIC
    flow.comment = flow.comment or f"relay: answered by the relay, HTTP {flow.response.status_code}"


async def _reply_to(runtime: Runtime, flow: http.HTTPFlow) -> http.Response | ApiError | None:
    request = flow.request
    if flows.is_upgrade(request):
        config = runtime.config_for(flow, None)
        readable = ctx.options.websocket and request.headers.get("sec-websocket-version") == "13"
        unserved = runtime.player or config.chat or (config.store.fails_closed and not readable)
        return _USE_HTTP if unserved else None
    if runtime.player:
        body = flows.body_of(request, runtime.settings.base.max_request)
        if reply := runtime.player.answer(request, body.data):
            return reply
    target = endpoints.stored_response_at(request.path)
    if not (target and request.method in ("GET", "DELETE")):
        return None
    caller, local = flows.caller_of(request), runtime.engine.local
    if request.method == "DELETE":
        await runtime.engine.forget(caller.digest)
    if not local or runtime.config_for(flow, b"").store is not Policy.LOCAL:
        return None
    kept = await local.serve(caller, request.method, target, dict(request.query))
    return kept if isinstance(kept, ApiError) else flows.json_response(200, kept)

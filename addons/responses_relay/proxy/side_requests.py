"""Requests that are no exchange, yet may need the relay: paid calls, stored responses, health."""

from functools import partial

from mitmproxy import ctx, http

from responses_relay import flows
from responses_relay.api import endpoints
from responses_relay.api.errors import ApiError
from responses_relay.api.events import says_sse
from responses_relay.config.values import Policy
from responses_relay.proxy import filters, health, served_replies, side_recording, upgrades
from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.sinks.flow import annotate_own_reply
from responses_relay.recording import billing
from responses_relay.recording.turns import RecordedTurn
from responses_relay.replay import reply_script
from responses_relay.storage import policy


async def answer(runtime: Runtime, flow: http.HTTPFlow) -> None:
    """Give the flow the relay's own reply, if it is to have one."""
    if flow.response:
        return
    if health.is_asked_for(flow):
        flow.response = health.answer(runtime, flow.request)
        return
    played = await _refusal_at_limit(runtime, flow) or await side_recording.replayed(runtime, flow)
    if isinstance(played, list):
        served_replies.replay(flow, played)
        annotate_own_reply(flow, reply_script.head_of(played).status)
        return
    reply = (
        played
        or upgrades.answer(runtime, flow)
        or _refusal_of_storage(runtime, flow)
        or await _stored_response(runtime, flow)
    )
    if isinstance(reply, ApiError):
        reply = flows.error_response(reply)
    if reply:
        flow.response = reply
        annotate_own_reply(flow, reply.status_code)


async def _refusal_at_limit(runtime: Runtime, flow: http.HTTPFlow) -> ApiError | None:
    reports = runtime.reports
    if not _is_limited(runtime, flow):
        return None
    name = billing.paid_name(_as_recorded(runtime, flow))
    if name:
        await reports.wait_for_costs()
    refusal = reports.limits.refusal_of_others()
    if name and not refusal:
        reports.limits.begin_call(flow, name)
    return refusal


def _is_limited(runtime: Runtime, flow: http.HTTPFlow) -> bool:
    """Whether a limit applies: to all that a model's server gets, but what is known to be free."""
    limits = runtime.reports.limits
    if not limits.is_on or health.is_asked_for(flow):
        return False
    side = _as_recorded(runtime, flow)
    if billing.is_free(side):
        return False
    if billing.is_for_upstream(side):
        return True
    return limits.is_upstream(flows.caller_of(flow.request)) or billing.paid_name(side) is not None


def is_past_limit(runtime: Runtime, flow: http.HTTPFlow) -> bool:
    return _is_limited(runtime, flow) and runtime.reports.limits.refusal_of_others() is not None


def see_message(runtime: Runtime, flow: http.HTTPFlow) -> None:
    """Past a limit, refuse a client's message on a socket of another API, such as Realtime."""
    assert flow.websocket
    message = flow.websocket.messages[-1]
    if not (flow.live and message.from_client and _is_limited(runtime, flow)):
        return
    refusal = runtime.reports.limits.refusal_of_others()
    if refusal:
        message.drop()
        ctx.master.commands.call("inject.websocket", flow, True, refusal.frame(None))


def _refusal_of_storage(runtime: Runtime, flow: http.HTTPFlow) -> ApiError | None:
    if not flows.writes_conversation(flow.request):
        return None
    body = flows.body_of(flow.request, runtime.settings.base.max_request)
    store = runtime.config_for(flow, body.data).store
    return policy.conversation_refused(store) if store.fails_closed else None


async def _stored_response(
    runtime: Runtime, flow: http.HTTPFlow
) -> http.Response | ApiError | None:
    request = flow.request
    target = endpoints.stored_response_at(request.path)
    if target is None or request.method not in ("GET", "DELETE"):
        return None
    caller = flows.caller_of(request)
    if request.method == "DELETE":
        await runtime.services.forget(caller.digest)
    local = runtime.services.local
    if local is None or runtime.config_for(flow, b"").store is not Policy.LOCAL:
        return None
    kept = await local.serve(caller, request.method, target, dict(request.query))
    if isinstance(kept, ApiError):
        return kept
    return flows.json_response(200, kept)


def stream_reply(runtime: Runtime, flow: http.HTTPFlow) -> None:
    """Stream an SSE reply, which mitmproxy would buffer, and copy it if it may have counts."""
    response = flow.response
    if not (flow.live and response and response.raw_content is None and says_sse(response.headers)):
        return
    callback = filters.of(response)
    response.stream = callback or True
    side = _as_recorded(runtime, flow)
    is_counted = billing.awaited_in(runtime.reports.tracker, side) or billing.paid_name(side)
    side_recording.copy_stream(runtime, flow, callback, bool(is_counted))


def count(runtime: Runtime, flow: http.HTTPFlow) -> None:
    """Count a paid call, or the background response that this request has fetched."""
    reports = runtime.reports
    reports.limits.end_call(flow)
    side = _as_recorded(runtime, flow)
    billing.count_side_request(reports.tracker, side, partial(reports.add, flow=None))


def _as_recorded(runtime: Runtime, flow: http.HTTPFlow) -> RecordedTurn:
    return RecordedTurn(flow, None, runtime.settings.base.max_request)

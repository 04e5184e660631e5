"""What a client gets for an injected fault: the reply of a server that really has that fault.

No item is ever finished in one, so the client's retry asks the same as the request that failed.
"""

from responses_relay.api import sse
from responses_relay.api.endpoints import Api
from responses_relay.api.errors import ApiError
from responses_relay.api.events import Transport
from responses_relay.api.item_types import OUTPUT_TEXT
from responses_relay.api.jsontext import Object, dumps, string_at
from responses_relay.api.writer import EventWriter, as_sse, events_of, plain_response
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.sources import (
    STREAM_HEAD,
    BrokenOff,
    Pause,
    ReplyEnd,
    ReplyHead,
    ReplyScript,
)
from responses_relay.replay.injection import FaultKind, InjectedFault, Injector

_FIRST_WORDS = "This reply was"
_CODES = {
    401: "invalid_api_key",
    404: "model_not_found",
    413: "request_too_large",
    429: "rate_limit_exceeded",
}


def injected_into(exchange: Exchange, injector: Injector) -> ReplyScript | None:
    """Counts the exchange if it asks a model for a reply, and gives its fault if it has one."""
    if not exchange.is_turn:
        return None
    fault = injector.count_request()
    if fault is None:
        return None
    fields = exchange.request.fields if exchange.request else {}
    streamed = exchange.streamed or exchange.transport is Transport.SOCKET
    return _reply_for(fault, exchange.api, streamed, string_at(fields, "model") or "")


def _reply_for(fault: InjectedFault, api: Api, streamed: bool, model: str) -> ReplyScript:
    message = f"responses-relay injected this fault ({fault})."
    if fault.kind is FaultKind.STATUS:
        return _error(_of_status(int(fault.value), message))
    if fault.kind is FaultKind.STALL:  # A client that outwaits it meets a gateway's timeout.
        return [Pause(float(fault.value)), *_error(_of_status(504, message))]
    response = plain_response(f"resp_injected_{fault.number}", {"model": model}, [])
    response["status"] = "in_progress"
    if fault.kind is FaultKind.CUT and streamed:
        return [STREAM_HEAD, _opening(api, response), BrokenOff(message)]
    if fault.kind is FaultKind.CUT:
        body = dumps(response)
        return [_json_head(200, body), body[: len(body) // 2], BrokenOff(message)]
    error = ApiError(500, message, fault.value, "server_error")
    failed = response | {"status": "failed", "error": {"code": error.code, "message": message}}
    if streamed and api is Api.CHAT:
        return [STREAM_HEAD, _chat_chunk(response, "") + sse.encode(error.body()), ReplyEnd()]
    if streamed:
        return [STREAM_HEAD, as_sse(events_of(failed)), ReplyEnd()]
    if api is Api.RESPONSES:
        return _whole(200, dumps(failed))
    return _error(error)


def _of_status(status: int, message: str) -> ApiError:
    if status >= 500:
        return ApiError(status, message, "server_error", "server_error")
    if status == 429:
        return ApiError(status, message, _CODES[status], "rate_limit_error")
    return ApiError(status, message, _CODES.get(status))


def _error(error: ApiError) -> ReplyScript:
    return _whole(error.status, error.body())


def _whole(status: int, body: bytes) -> ReplyScript:
    return [_json_head(status, body), body, ReplyEnd()]


def _json_head(status: int, body: bytes) -> ReplyHead:
    return ReplyHead(status, {"content-type": "application/json", "content-length": str(len(body))})


def _opening(api: Api, response: Object) -> bytes:
    """A stream as far as its first words."""
    if api is Api.CHAT:
        return _chat_chunk(response, _FIRST_WORDS)
    writer = EventWriter(response)
    item_id = response["id"].replace("resp", "msg")
    writer.write(writer.open("message", OUTPUT_TEXT, id=item_id, role="assistant"), _FIRST_WORDS)
    return as_sse(writer.events)


def _chat_chunk(response: Object, text: str) -> bytes:
    choice = {"index": 0, "delta": {"role": "assistant", "content": text}, "finish_reason": None}
    chunk = {
        "id": response["id"].replace("resp", "chatcmpl"),
        "object": "chat.completion.chunk",
        "created": 0,
        "model": response["model"],
        "choices": [choice],
    }
    return sse.encode(dumps(chunk))

"""What a client gets for an injected fault: the reply of a server that really has that fault.

No item is ever finished in one, so the client's retry asks the same as the request that failed.
"""

from responses_relay.api import sse
from responses_relay.api.endpoints import Api
from responses_relay.api.errors import ApiError
from responses_relay.api.events import Transport
from responses_relay.api.jsontext import Object, dumps, string_at
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.sources import (
    BrokenOff,
    Pause,
    ReplyEnd,
    ReplyHead,
    ReplyScript,
)
from responses_relay.replay.injection import FaultKind, InjectedFault, Injector

_STREAM = ReplyHead(200, {"content-type": "text/event-stream; charset=utf-8"})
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
    fields: Object = {}
    if exchange.request:
        fields = exchange.request.fields
    streamed = exchange.streamed or exchange.transport is Transport.SOCKET
    return _reply_for(fault, exchange.api, streamed, string_at(fields, "model") or "")


def _reply_for(fault: InjectedFault, api: Api, streamed: bool, model: str) -> ReplyScript:
    message = f"responses-relay injected this fault ({fault})."
    if fault.kind is FaultKind.STATUS:
        return _error(_of_status(int(fault.value), message))
    if fault.kind is FaultKind.STALL:  # A client that outwaits it meets a gateway's timeout.
        return [Pause(float(fault.value)), *_error(_of_status(504, message))]
    response = _response(fault, model)
    if fault.kind is FaultKind.CUT and streamed:
        return [_STREAM, _opening(api, response), BrokenOff(message)]
    if fault.kind is FaultKind.CUT:
        body = dumps(response)
        return [_json_head(200, body), body[: len(body) // 2], BrokenOff(message)]
    error = ApiError(500, message, fault.value, "server_error")
    failed = response | {"status": "failed", "error": {"code": error.code, "message": message}}
    if streamed and api is Api.CHAT:
        return [_STREAM, _chat_chunk(response, "") + sse.encode(error.body()), ReplyEnd()]
    if streamed:
        last = {"type": "response.failed", "response": failed}
        return [_STREAM, _numbered([*_first_events(response), last]), ReplyEnd()]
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


def _response(fault: InjectedFault, model: str) -> Object:
    return {
        "id": f"resp_injected_{fault.number}",
        "object": "response",
        "created_at": 0,
        "model": model,
        "status": "in_progress",
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def _first_events(response: Object) -> list[Object]:
    return [
        {"type": "response.created", "response": response},
        {"type": "response.in_progress", "response": response},
    ]


def _opening(api: Api, response: Object) -> bytes:
    """A stream as far as its first words."""
    if api is Api.CHAT:
        return _chat_chunk(response, _FIRST_WORDS)
    item_id = response["id"].replace("resp", "msg")
    item = {"type": "message", "id": item_id, "role": "assistant", "status": "in_progress"}
    place = {"item_id": item_id, "output_index": 0, "content_index": 0}
    part = {"type": "output_text", "text": "", "annotations": []}
    events = [
        *_first_events(response),
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", **place, "part": part},
        {"type": "response.output_text.delta", **place, "delta": _FIRST_WORDS, "logprobs": []},
    ]
    return _numbered(events)


def _numbered(events: list[Object]) -> bytes:
    return b"".join(
        sse.encode(dumps(event | {"sequence_number": number}), event["type"])
        for number, event in enumerate(events)
    )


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

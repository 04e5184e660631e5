"""A recorded reply as the script that is played to a client: its head, its body and its end."""

from mitmproxy import http

from responses_relay import flows
from responses_relay.api import endpoints, writer
from responses_relay.api.endpoints import Api
from responses_relay.api.errors import ApiError
from responses_relay.exchange.sources import BrokenOff, Pause, ReplyEnd, ReplyHead, ReplyScript
from responses_relay.recording import replies
from responses_relay.recording.endings import Unfinished, ending_of
from responses_relay.recording.turns import RecordedTurn
from responses_relay.replay import other_form
from responses_relay.replay.renaming import Renaming, renamed

_NO_REPLY = ApiError(
    502, "When this request was recorded, it got no reply.", "no_reply", "api_error"
)
_CUT = BrokenOff("The recorded reply ends here.")
_STREAM = "text/event-stream"
_POLL_AFTER_MS = "10"
# A stall outlasts the timeout that the client had, even on a slower machine. A client that still
# waits then has none, as when a person pressed Ctrl-C.
_TIMES_AS_LONG = 2
_MORE_SECONDS = 5
_MOST_SECONDS = 600


def of_turn(
    turn: RecordedTurn, renaming: Renaming, as_stream: bool | None = None
) -> ReplyScript | ApiError | None:
    """The turn's reply, or an error if it got none. None if the recording lacks its body.

    `as_stream` is given only for a client that asks for another form than was recorded. Raises
    `CannotMove`.
    """
    ending = ending_of(turn)
    body = turn.reply_body
    if turn.status is None or (ending and body is None):
        return [_stall(ending), *of_error(_NO_REPLY)] if ending and ending.stalled else _NO_REPLY
    if body is None or not turn.has_whole_reply:
        return None
    if renaming.changes:
        body = renamed(body, renaming)
    headers = turn.reply_headers()
    for framing in ("transfer-encoding", "connection", "keep-alive"):
        headers.pop(framing, None)
    if as_stream is not None and turn.status == 200:
        api = endpoints.api_at(turn.flow.request.path) or Api.RESPONSES
        said = replies.read_body(api, 200, body)
        if as_stream and said.whole is not None:
            headers["content-type"] = _STREAM
            body = other_form.as_stream(api, said.whole)
        elif not (as_stream or ending) and said.events is not None:
            headers["content-type"] = "application/json"
            body = other_form.as_whole(said)
    if ending is None:
        return _whole(turn.status, headers, body)
    headers.pop("content-length", None)
    head = ReplyHead(turn.status, headers)
    return [head, body, _stall(ending), _CUT] if ending.stalled else [head, body, _CUT]


def of_error(error: ApiError) -> ReplyScript:
    return _whole(error.status, flows.error_response(error).headers, error.body())


def of_warm_up(response_id: str, model: object) -> ReplyScript:
    """A stream with no output, for a request that only readies a socket."""
    events = writer.events_of(writer.plain_response(response_id, {"model": model}, output=[]))
    return _whole(200, http.Headers(content_type=_STREAM), writer.as_sse(events))


def body_of(script: ReplyScript) -> bytes:
    return b"".join(part for part in script if isinstance(part, bytes))


def head_of(script: ReplyScript) -> ReplyHead:
    return next(part for part in script if isinstance(part, ReplyHead))


def hurry_polling(script: ReplyScript) -> None:
    """Have an SDK poll again at once, where it would wait a second."""
    headers = head_of(script).headers
    assert isinstance(headers, http.Headers)
    headers["openai-poll-after-ms"] = _POLL_AFTER_MS


def _whole(status: int, headers: http.Headers, body: bytes) -> ReplyScript:
    headers["content-length"] = str(len(body))
    return [ReplyHead(status, headers), body, ReplyEnd()]


def _stall(ending: Unfinished) -> Pause:
    waited = ending.seconds
    return Pause(_TIMES_AS_LONG * waited + _MORE_SECONDS if waited else _MOST_SECONDS)

"""The content views: Responses, and one that gives a socket's lesser events a line each."""

from mitmproxy import contentviews, http
from mitmproxy.addonmanager import Loader
from mitmproxy.websocket import WebSocketMessage

from responses_relay import flows
from responses_relay.api import endpoints, jsontext
from responses_relay.api.endpoints import Api
from responses_relay.api.observers import FINAL_EVENTS, type_of
from responses_relay.api.outcome import Failure
from responses_relay.support.text import clip, inert
from responses_relay.views import flow_notes, socket_view, transcript
from responses_relay.views.layout import WIDTH, divider, row

# Of the views that could show something, mitmproxy takes the one with the highest priority.
_FIRST_CHOICE = 3
_SECOND_CHOICE = 2
_UNFIT = -1

_MAIN_EVENTS = {"response.create", "error", *FINAL_EVENTS}
_REQUEST_EDITED = "edited since it was sent; Replay sends it as it is now"
_ALREADY_SENT = "this reply was already sent to the client as it streamed, so no edit reaches it"
_REPLY_EDITED = "edited after the relay read it; the comment describes the original"


class ResponsesView(contentviews.Contentview):
    @property
    def name(self) -> str:
        return "Responses"

    def load(self, loader: Loader) -> None:
        contentviews.add(self)
        contentviews.add(EventView())

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        flow = metadata.flow
        if isinstance(flow, http.HTTPFlow) and _suits(flow, metadata.websocket_message, data):
            return _FIRST_CHOICE
        return _UNFIT

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        flow = metadata.flow
        message = metadata.websocket_message
        if not isinstance(flow, http.HTTPFlow):
            raise ValueError("This is not an HTTP flow.")
        if message:
            turn = socket_view.turn_shown_at(flow, message)
            if not turn:
                return EventView().prettify(data, metadata)
            return socket_view.message_text(flow, message, turn)
        if flow.websocket:
            return socket_view.overview(flow)
        if flow.response and metadata.http_message is not flow.request:
            return _reply(flow, flow.response, data)
        return _request(flow, data)


def _suits(flow: http.HTTPFlow, message: WebSocketMessage | None, data: bytes) -> bool:
    is_socket = flow.websocket is not None and flows.is_upgrade(flow.request)
    if not is_socket:
        return message is None and flows.api_of(flow.request) is not None
    if not flows.has_ui():  # mitmdump prints each message while it is its turn's last.
        return type_of(jsontext.load_object(data) or {}) in _MAIN_EVENTS
    return message is None or socket_view.turn_shown_at(flow, message) is not None


def _request(flow: http.HTTPFlow, data: bytes) -> str:
    facts = flow_notes.facts_of(flow)
    notes = []
    if flow_notes.edited(flow, flow.request):
        facts = {}
        notes = row("note", _REQUEST_EDITED)
    body = jsontext.load_object(data)
    if body is None:
        raise ValueError("The request is not a JSON object.")
    lines = [*notes, transcript.request(body, facts)]
    translated = flow_notes.TRANSLATED.get(flow)
    if facts.get("dialect") and translated:
        lines.append(transcript.translated(translated))
    return "\n".join(lines)


def _reply(flow: http.HTTPFlow, response: http.Response, data: bytes) -> str:
    facts = flow_notes.facts_of(flow)
    streamed = "truncated" in facts
    notes = []
    if flow_notes.edited(flow, response):
        facts = {}
        if streamed:
            notes = [*row("note", _ALREADY_SENT), *divider("as edited, and not sent")]
        else:
            notes = row("note", _REPLY_EDITED)
    elif streamed and flow.intercepted:
        notes = row("note", _ALREADY_SENT)
    api = endpoints.api_at(flow.request.path) or Api.RESPONSES
    return "\n".join([*notes, transcript.reply(api, data, response.status_code, facts)])


class EventView(contentviews.Contentview):
    @property
    def name(self) -> str:
        return "Responses event"

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        flow = metadata.flow
        message = metadata.websocket_message
        if message is None or message.from_client or not isinstance(flow, http.HTTPFlow):
            return _UNFIT
        if flows.is_upgrade(flow.request) and flows.has_ui():
            return _SECOND_CHOICE
        return _UNFIT

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        event = jsontext.load_object(data) or {}
        kind = type_of(event)
        if not kind:
            raise ValueError("This is not an event.")
        detail = jsontext.string_at(event, "delta") or Failure.read(event).message
        line = f"{kind} {detail}".rstrip()
        message = metadata.websocket_message
        if message and message.dropped:
            line = f"(held back from the client) {line}"
        return clip(inert(clip(line, WIDTH)), WIDTH)

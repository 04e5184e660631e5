"""The content views: Responses, and one that gives a socket's lesser events a line each."""

from mitmproxy import contentviews, http
from mitmproxy.addonmanager import Loader

from responses_relay.api import endpoints, flows, jsontext
from responses_relay.api.config import Api
from responses_relay.api.observer import FINAL_EVENTS, type_of
from responses_relay.api.outcome import Failure
from responses_relay.api.text import clip, inert
from responses_relay.proxy import ui
from responses_relay.views import socket_view, transcript
from responses_relay.views.layout import WIDTH, divider, row

_MAIN_EVENTS = {"response.create", "error", *FINAL_EVENTS}
_IN_FLIGHT = (
    "until the reply begins, the headers above and the other views show what went upstream; "
    "this is the client's request"
)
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

    def request(self, flow: http.HTTPFlow) -> None:
        if not flow.live and flows.has_ui() and flows.api_of(flow.request):
            ui.loaded(flow)

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        flow, message = metadata.flow, metadata.websocket_message
        if not isinstance(flow, http.HTTPFlow):
            return -1
        if flow.websocket and flows.is_upgrade(flow.request):
            if not flows.has_ui():  # mitmdump prints each message while it is its turn's last.
                return 3 if type_of(jsontext.load_object(data) or {}) in _MAIN_EVENTS else -1
            return 3 if not message or socket_view.turn_shown_at(flow, message) else -1
        return 3 if not message and flows.api_of(_client_request(flow)) else -1

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        flow, message = metadata.flow, metadata.websocket_message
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


def _client_request(flow: http.HTTPFlow) -> http.Request:
    sent = ui.SENT.get(flow)
    return sent.client if sent and flow.request is sent.upstream else flow.request


def _request(flow: http.HTTPFlow, data: bytes) -> str:
    client, facts, sent, notes = _client_request(flow), ui.facts_of(flow), ui.SENT.get(flow), []
    if client.raw_content != flow.request.raw_content:
        data, notes = client.get_content(strict=False) or b"", row("note", _IN_FLIGHT)
    if ui.edited(flow, client):
        facts, notes = {}, row("note", _REQUEST_EDITED)
    if (body := jsontext.load_object(data)) is None:
        raise ValueError("The request is not a JSON object.")
    lines = [*notes, transcript.request(body, facts)]
    if facts.get("dialect") and sent and sent.translated:
        lines.append(transcript.translated(sent.translated))
    return "\n".join(lines)


def _reply(flow: http.HTTPFlow, response: http.Response, data: bytes) -> str:
    facts, notes = ui.facts_of(flow), []
    streamed = "truncated" in facts
    if not ui.edited(flow, response):
        notes = row("note", _ALREADY_SENT) if streamed and flow.intercepted else []
    elif streamed:
        notes = [*row("note", _ALREADY_SENT), *divider("as edited, and not sent")]
        facts = {}
    else:
        facts, notes = {}, row("note", _REPLY_EDITED)
    api = endpoints.api_at(flow.request.path) or Api.RESPONSES
    return "\n".join([*notes, transcript.reply(api, data, response.status_code, facts)])


class EventView(contentviews.Contentview):
    @property
    def name(self) -> str:
        return "Responses event"

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        flow, message = metadata.flow, metadata.websocket_message
        ours = message and isinstance(flow, http.HTTPFlow) and flows.is_upgrade(flow.request)
        return 2 if ours and message and not message.from_client and flows.has_ui() else -1

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        event, message = jsontext.load_object(data) or {}, metadata.websocket_message
        if not (kind := type_of(event)):
            raise ValueError("This is not an event.")
        held = "(held back from the client) " if message and message.dropped else ""
        detail = jsontext.string_at(event, "delta") or Failure.read(event).message
        return clip(inert(clip(f"{held}{kind} {detail}".rstrip(), WIDTH)), WIDTH)

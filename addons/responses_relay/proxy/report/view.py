"""The Responses content view."""

from mitmproxy import contentviews, http
from mitmproxy.addonmanager import Loader

from responses_relay.core.config import Api
from responses_relay.core.reply.observer import FINAL_EVENTS, type_of
from responses_relay.core.report import transcript
from responses_relay.core.wire import endpoints, jsontext
from responses_relay.proxy import flows

_SHOWN_MESSAGES = {"response.create", "error", *FINAL_EVENTS}


class ResponsesView(contentviews.Contentview):
    @property
    def name(self) -> str:
        return "Responses"

    def load(self, loader: Loader) -> None:
        contentviews.add(self)

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        flow = metadata.flow
        if not (data and isinstance(flow, http.HTTPFlow)):
            return -1
        if metadata.websocket_message:
            kind = flows.is_upgrade(flow.request) and type_of(jsontext.load_object(data) or {})
            return 2 if kind in _SHOWN_MESSAGES else -1
        return 2 if flows.api_of(flow.request) else -1

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        flow, message = metadata.flow, metadata.websocket_message
        if not isinstance(flow, http.HTTPFlow):
            raise ValueError("This is not an HTTP flow.")
        facts = flow.metadata.get("relay", {})
        if message and "turns" in facts:
            facts = next((t for t in facts["turns"] if message.timestamp in t["messages"]), {})
        if message.from_client if message else metadata.http_message is flow.request:
            if (body := jsontext.load_object(data)) is None:
                raise ValueError("The request is not a JSON object.")
            return transcript.request(body, facts)
        status = flow.response.status_code if flow.response else 200
        return transcript.reply(
            endpoints.api_at(flow.request.path) or Api.RESPONSES, data, status, facts
        )

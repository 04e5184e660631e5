"""A chat completion that a Petals server answers."""

import secrets
import time

from mitmproxy import http

from responses_relay.core.dialects import petals
from responses_relay.core.errors import ApiError
from responses_relay.core.report.facts import Decision
from responses_relay.core.wire import jsontext
from responses_relay.proxy import flows
from responses_relay.proxy.http.driver import Passage


class PetalsPassage(Passage):
    _job: petals.Job | None = None
    """Set while Petals' reply is still to be translated."""

    async def prepare(self) -> None:
        exchange, client = self.exchange, self._flow.request
        try:
            if exchange.request is None:
                raise petals.unreadable(exchange.problem, exchange.oversized)
            self._job = petals.translate(jsontext.loads(exchange.request.document.data))
        except petals.Untranslatable as refusal:
            self._flow.response = flows.error_response(exchange.answer(refusal.error))
            return
        exchange.observe_only(Decision.PETALS)
        exchange.sent = len(self._job.form)
        headers = {
            "content-type": "application/x-www-form-urlencoded",
            "accept": "application/json",
        }
        # No other header of the client's goes on, so no other credential can.
        if (token := client.headers.get("authorization", "")).lower().startswith("bearer "):
            headers["authorization"] = token
        request = http.Request.make("POST", exchange.config.petals or "", self._job.form)
        request.headers.update(headers)
        request.host_header = flows.authority(request.scheme, request.host, request.port)
        if not (client.is_http11 or client.is_http10):
            # mitmproxy then closes an HTTP/1 connection that it will not use again.
            request.http_version = client.http_version
            request.authority = request.headers.pop("host")
        self.outgoing = request

    def wants_stream(self) -> bool:
        return False

    def open_stream(self, oversized: bool = False) -> bool:
        return False

    def substitute(self, problem: str) -> http.Response:
        self._job = None
        response = flows.error_response(petals.bad_gateway(f"Petals gave no answer: {problem}"))
        if self._flow.request.is_http11:
            # mitmproxy would not try that server again for this client connection.
            response.headers["connection"] = "close"
        return response

    async def read_whole(self) -> None:
        job, self._job = self._job, None
        if job and (upstream := self._flow.response):
            body = flows.body_of(upstream, self.exchange.config.max_request).data
            output = petals.generated(upstream.status_code, body)
            if isinstance(output, ApiError):
                response = flows.error_response(output)
                if wait := upstream.headers.get("retry-after"):
                    response.headers["retry-after"] = wait
            else:
                body = petals.completion(job, output, secrets.token_hex(12), int(time.time()))
                kind = "text/event-stream" if job.stream else "application/json"
                response = http.Response.make(200, body, {"content-type": kind})
            self._flow.response = response
        await super().read_whole()

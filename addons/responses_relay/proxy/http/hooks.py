"""The HTTP hooks: which passage a flow takes, and the requests that need none."""

import asyncio
import logging
from dataclasses import replace
from typing import Any

from mitmproxy import ctx, http
from mitmproxy.addonmanager import Loader
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from responses_relay.core.config import Api, Policy
from responses_relay.core.errors import FAULT, ApiError
from responses_relay.core.exchange import Exchange
from responses_relay.core.report.facts import Decision
from responses_relay.core.wire import endpoints
from responses_relay.core.wire.coding import Body
from responses_relay.proxy import bugs, flows
from responses_relay.proxy.addon import Runtime
from responses_relay.proxy.compat import stream as internals
from responses_relay.proxy.http.driver import Passage
from responses_relay.proxy.http.petals import PetalsPassage
from responses_relay.proxy.report import sinks as journal

logger = logging.getLogger(__name__)

_PASSAGE = flows.Slot[Passage]("passage")
_ORIGINAL = flows.Slot[http.Request]("original")
_USE_HTTP = ApiError(426, "The relay cannot serve this WebSocket. Use HTTP.", "use_http")


class HttpHooks:
    name = "relay-http"

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def load(self, loader: Loader) -> None:
        if missing := internals.install(self):
            logger.warning(
                f"relay: this mitmproxy lacks {missing}, so deltas and the bridge are off, "
                "and relay_store=local keeps no streamed reply."
            )

    def done(self) -> None:
        internals.uninstall()

    async def relay_wait(self, task: asyncio.Task[Any]) -> None:
        await asyncio.wait([task])

    @property
    def limit(self) -> int:
        return self._runtime.settings.base.max_request

    def must_read(self, flow: http.HTTPFlow) -> bool:
        config = self._runtime.settings.config_for(flow, None)
        chat = flows.api_of(flow.request) is Api.CHAT
        return bool(
            self._runtime.settings.replay or (config.petals if chat else config.store.fails_closed)
        )

    async def begin(self, flow: http.HTTPFlow, unread: int | None) -> Passage | None:
        try:
            passage = await self._begin(flow, unread)
        except Exception as error:
            bugs.report(error)
            if self.must_read(flow):
                flow.response = flows.error_response(FAULT)
            return None
        _PASSAGE.set(flow, passage)
        return passage

    async def _begin(self, flow: http.HTTPFlow, unread: int | None) -> Passage:
        runtime = self._runtime
        if unread:
            declared = flow.request.headers.get("content-length", "")
            body = Body.too_large(int(declared) if declared.isdecimal() else unread, self.limit)
        else:
            body = flows.body_of(flow.request, self.limit)
        exchange = self._exchange(flow, body)
        if runtime.player and (reply := runtime.player.answer(flow.request, body.data)):
            exchange.observe_only(Decision.REPLAYED)
            flow.response = (
                flows.error_response(exchange.answer(reply))
                if isinstance(reply, ApiError)
                else reply
            )
            return Passage(runtime, flow, exchange)
        passage: Passage
        if exchange.api is Api.CHAT and exchange.config.petals:
            passage = PetalsPassage(runtime, flow, exchange)
        elif exchange.api is Api.RESPONSES and exchange.config.bridge and runtime.pool:
            from responses_relay.proxy.bridge.driver import BridgedPassage

            passage = BridgedPassage(runtime, flow, exchange, runtime.pool)
        else:
            passage = Passage(runtime, flow, exchange)
        await passage.prepare()
        return passage

    def _exchange(self, flow: http.HTTPFlow, body: Body) -> Exchange:
        config = self._runtime.settings.config_for(flow, body.data)
        if not internals.carries(flow):  # Nothing could resend a refused delta.
            config = replace(config, delta=False, bridge=False)
        api = flows.api_of(flow.request) or Api.RESPONSES
        return Exchange(
            self._runtime.engine.context, flows.caller_of(flow.request), config, body, api
        )

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if not flow.live or internals.carries(flow) or not flows.api_of(flow.request):
            return
        if ctx.options.stream_large_bodies and self.must_read(flow):
            # mitmproxy could send the body before the `request` hook sees it.
            self._runtime.journal.warn_once(
                "relay: unset stream_large_bodies; requests are refused."
            )
            flow.kill()

    async def request(self, flow: http.HTTPFlow) -> None:
        if flow.response or flow.error or not flow.live:
            return
        if not flows.api_of(flow.request):
            await self._other_request(flow)
        elif not internals.carries(flow) and (passage := await self.begin(flow, None)):
            if passage.exchange.streamed and passage.exchange.keeping:
                passage.exchange.keeping.kept = False  # The last event cannot wait for the store.
            if passage.outgoing:
                _ORIGINAL.set(flow, flow.request)
                flow.request = passage.outgoing

    async def _other_request(self, flow: http.HTTPFlow) -> None:
        runtime, request = self._runtime, flow.request
        answer: http.Response | ApiError | None = None
        stored = endpoints.stored_response_at(request.path)
        if flows.is_upgrade(request):
            readable = (
                ctx.options.websocket and request.headers.get("sec-websocket-version") == "13"
            )
            if runtime.player or (not readable and self.must_read(flow)):
                answer = _USE_HTTP
        elif runtime.player:
            answer = runtime.player.answer(request, flows.body_of(request, self.limit).data)
        if not answer and stored and request.method in ("GET", "DELETE"):
            answer = await self._stored_response(flow, stored)
        if answer:
            flow.response = flows.error_response(answer) if isinstance(answer, ApiError) else answer
            flow.marked = flow.marked or journal.SYNTHETIC
            flow.comment = (
                flow.comment or f"relay: answered by the relay, HTTP {flow.response.status_code}"
            )

    async def _stored_response(
        self, flow: http.HTTPFlow, target: endpoints.StoredResponse
    ) -> http.Response | ApiError | None:
        runtime, request = self._runtime, flow.request
        caller = flows.caller_of(request)
        if request.method == "DELETE":
            await runtime.engine.forget(caller.digest)
        policy = runtime.settings.config_for(flow, b"", target.base).store
        if policy is not Policy.LOCAL or not runtime.engine.keeper:
            return None
        body = await runtime.engine.keeper.serve(
            caller, request.method, target, dict(request.query)
        )
        return body if isinstance(body, ApiError) else flows.json_response(200, body)

    def server_connect(self, data: ServerConnectionHookData) -> None:
        if self._runtime.offline:
            data.server.error = "relay_replay is set, so no upstream is contacted."

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        response, passage = flow.response, _PASSAGE.get(flow)
        if not (flow.live and response) or response.raw_content is not None:
            return
        if passage is None:
            response.stream = response.stream or flows.says_sse(response)
        elif internals.carries(flow):
            response.stream = response.stream or passage.wants_stream()
        elif passage.outgoing and passage.open_stream():
            response.stream = passage.stream_callback

    async def response(self, flow: http.HTTPFlow) -> None:
        if not flow.live:
            return
        with bugs.contained():
            if not _PASSAGE.get(flow) and flows.api_of(flow.request):
                # Another addon has answered, such as server replay.
                exchange = self._exchange(flow, flows.body_of(flow.request, self.limit))
                exchange.observe_only(Decision.REPLAYED)
                _PASSAGE.set(flow, Passage(self._runtime, flow, exchange))
            recorder = self._runtime.journal.recorder
            if recorder and not _PASSAGE.get(flow) and endpoints.worth_recording(flow.request.path):
                recorder.add(flow, self.limit)
        await self.error(flow)

    async def error(self, flow: http.HTTPFlow) -> None:
        if passage := _PASSAGE.get(flow):
            _PASSAGE.set(flow, None)
            flow.request = _ORIGINAL.get(flow) or flow.request
            _ORIGINAL.set(flow, None)
            with bugs.contained():
                await passage.finish()

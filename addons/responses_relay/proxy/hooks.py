"""The HTTP hooks. They stand at three places among mitmproxy's addons:

- `First` sees a reply before any other addon, so that none meets an attempt that is given up.
- `HttpHooks` stands where the script does, and reports each exchange before `-w` saves it.
- `Last` plans a request once every other addon and the user have had their say.
"""

import gc
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakSet

from mitmproxy import ctx, http
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import AddonHalt
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from responses_relay.api import endpoints, faults, flows, worker
from responses_relay.api.coding import Body
from responses_relay.api.config import Api, Policy
from responses_relay.api.errors import FAULT, ApiError, unreadable_request
from responses_relay.delta.misses import Cause, Miss
from responses_relay.dialects.base import Stack
from responses_relay.dialects.choice import dialects_for
from responses_relay.exchange.exchange import Exchange
from responses_relay.proxy import filters, messages, other
from responses_relay.proxy.compat import master
from responses_relay.proxy.control import CONTROL
from responses_relay.proxy.driver import Driver
from responses_relay.proxy.runtime import Runtime
from responses_relay.usage.facts import Decision

if TYPE_CHECKING:
    from responses_relay.proxy.compat.stream import Job

logger = logging.getLogger(__name__)

_DRIVER = flows.Slot[Driver]("driver")
_REQUEST_FILTER = flows.Slot[filters.Filter]("request_filter")


class Last:
    name = "relay-last"

    def __init__(self, runtime: Runtime) -> None:
        self.open: WeakSet[http.HTTPFlow] = WeakSet()
        self._runtime = runtime

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request, control = flow.request, CONTROL.get(flow)
        if not (flow.live and self._api_of(flow)):
            return
        must_read = self._runtime.must_read(flow)
        if control:
            control.limit = self._runtime.settings.base.max_request
            control.drop_excess = must_read
        large = request.stream or "content-length" not in request.headers
        streams = large and getattr(ctx.options, "stream_large_bodies", None)
        if must_read and streams and not (control and control.buffers):
            # mitmproxy could send the body before the `request` hook sees it.
            self._runtime.reports.warn_once("unset stream_large_bodies; requests are refused.")
            flow.kill()
        _REQUEST_FILTER.set(flow, filters.of(request))
        if control:
            control.request_filter = filters.of(request)
        request.stream = False

    async def request(self, flow: http.HTTPFlow) -> None:
        if request_filter := _REQUEST_FILTER.get(flow):
            _REQUEST_FILTER.set(flow, None)
            filters.apply(request_filter, flow, flow.request)
        if flow.intercepted:  # mitmproxy itself would wait only after this hook.
            master.refresh(flow)
            await flow.wait_for_resume()
        if flow.error or not flow.live:
            return
        if not (api := self._api_of(flow)):
            await other.answer(self._runtime, flow)
            return
        exchange = None
        try:
            exchange = await self._exchange(flow, api)
            _DRIVER.set(flow, driver := Driver(self._runtime, flow, exchange))
            self.open.add(flow)
            if not self._answered(flow, exchange):
                await driver.send()
        except Exception as error:
            faults.report(error)
            if not flow.response and self._runtime.must_read(flow):
                flow.response = flows.error_response(exchange.answer(FAULT) if exchange else FAULT)
            elif exchange:
                exchange.observe_only(Decision.WHOLE, Miss.of(Cause.FAULT))

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if driver := _DRIVER.get(flow):
            with faults.contained():
                driver.open_stream()
        elif flow.live and flow.response and flow.response.raw_content is None:
            flow.response.stream = flow.response.stream or flows.says_sse(flow.response)

    def _api_of(self, flow: http.HTTPFlow) -> Api | None:
        """Under `local`, a count of tokens needs its ids expanded just as a compaction does."""
        if (api := flows.api_of(flow.request)) or not _counts_tokens(flow):
            return api
        return Api.COMPACT if self._runtime.config_for(flow, None).store is Policy.LOCAL else None

    async def _exchange(self, flow: http.HTTPFlow, api: Api) -> Exchange:
        runtime, control = self._runtime, CONTROL.get(flow)
        limit = runtime.settings.base.max_request
        if control and not control.limit:  # Another addon has made this request ours.
            control.limit = limit
        if control and control.excess:
            declared = flow.request.headers.get("content-length", "")
            body = Body.too_large(int(declared) if declared.isdecimal() else control.excess, limit)
        else:
            body = await worker.attempt(partial(flows.body_of, flow.request, limit))
        config = runtime.config_for(flow, body.data)
        if not control:  # Nothing could resend a refused delta.
            config = replace(config, delta=False, bridge=False)
        if flow.is_replay == "request":  # A person asks again on purpose.
            config = replace(config, failure_ttl=0)
        context, caller, stack = runtime.engine.context, flows.caller_on(flow), None
        if config.chat or config.petals:
            read = partial(context.histories.read, caller.digest)
            dialects = dialects_for(api, config, secrets.token_hex(12), int(time.time()), read)
            stack = Stack(dialects) if dialects else None
        make = partial(Exchange, context, caller, config, body, api, dialects=stack)
        return await worker.attempt(make)

    def _answered(self, flow: http.HTTPFlow, exchange: Exchange) -> bool:
        """By another addon, or from a recording."""
        player, control = self._runtime.player, CONTROL.get(flow)
        if flow.response:
            replayed = flow.is_replay == "response"
            exchange.observe_only(Decision.REPLAYED if replayed else Decision.OTHER_ADDON)
            return True
        reply = player.answer(flow.request, exchange.body.data) if player else None
        if not reply and control and control.excess and control.drop_excess:
            reply = exchange.screen() or unreadable_request(f"This is {exchange.problem}.", True)
        if isinstance(reply, ApiError):
            flow.response = flows.error_response(exchange.answer(reply))
        elif reply:
            flow.response = reply
            exchange.observe_only(Decision.REPLAYED)
        return bool(reply)


def _counts_tokens(flow: http.HTTPFlow) -> bool:
    return flow.request.method == "POST" and endpoints.counts_tokens(flow.request.path)


class First:
    name = "relay-first"

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def responseheaders(self, flow: http.HTTPFlow) -> None:
        if driver := _DRIVER.get(flow):
            await _halt_if_given_up(driver, driver.see_head)

    async def response(self, flow: http.HTTPFlow) -> None:
        driver = _DRIVER.get(flow)
        if flow.live and flow.response and 300 <= flow.response.status_code < 400:
            body = driver.exchange.body.data if driver else None
            if flows.api_of(flow.request) is Api.RESPONSES or flows.is_upgrade(flow.request):
                messages.keep_redirect_here(flow, lambda f: self._runtime.config_for(f, body).store)
        if driver:
            await _halt_if_given_up(driver, driver.see_reply)

    async def error(self, flow: http.HTTPFlow) -> None:
        if driver := _DRIVER.get(flow):
            await _halt_if_given_up(driver, driver.see_error)

    async def relay_job(self, job: "Job") -> None:
        """What a `Control` has its stream wait for."""
        with faults.contained():
            await job.run()
        raise AddonHalt  # No other addon has this hook, and asking each costs more than the job.


async def _halt_if_given_up(driver: Driver, step: Callable[[], Awaitable[None]]) -> None:
    with faults.contained():
        await step()
    if driver.starting_over:
        raise AddonHalt


class HttpHooks:
    name = "relay-http"

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._first, self._last = First(runtime), Last(runtime)

    def load(self, loader: Loader) -> None:
        master.add_first(self._first)
        ctx.master.addons.add(self._last)
        if ctx.master.addons.get("proxyserver") and not master.install_stream():
            logger.warning(
                "relay: this mitmproxy cannot hold a reply or resend a request as the relay needs, "
                "so deltas and the bridge are off, and relay_store=local keeps no streamed reply."
            )

    def running(self) -> None:
        # A full collection stops every stream, mostly to walk the modules that are loaded by now.
        gc.freeze()

    def done(self) -> None:
        gc.unfreeze()
        master.uninstall_stream()
        for addon in (self._first, self._last):
            ctx.master.addons.remove(addon)
        for flow in list(self._last.open) if ctx.master.should_exit.is_set() else ():
            if driver := _DRIVER.get(flow):
                driver.stop()
                self.response(flow)

    def server_connect(self, data: ServerConnectionHookData) -> None:
        if self._runtime.offline:
            data.server.error = "relay_replay is set, so no upstream is contacted."

    def response(self, flow: http.HTTPFlow) -> None:
        driver = _DRIVER.get(flow)
        reported = bool(driver) and not _counts_tokens(flow)
        _DRIVER.set(flow, None)
        with faults.contained():
            if driver:
                driver.finish(reported)
            if flow.live and not (reported or flow.error):
                self._runtime.reports.record_other(flow, self._runtime.settings.base.max_request)

    error = response

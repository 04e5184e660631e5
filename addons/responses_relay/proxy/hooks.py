"""The traffic hooks. They stand at three places among mitmproxy's addons:

- `LastHooks` plans a request once every other addon and the user have had their say.
- `FirstHooks` sees a reply before any other addon, so that none meets an attempt that is given up.
- `ScriptHooks` stands where the script does, and reports each exchange before `-w` saves it.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakSet

from mitmproxy import connection, ctx, http
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import AddonHalt
from mitmproxy.flow import Flow
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from responses_relay import flows
from responses_relay.api import endpoints
from responses_relay.api.coding import Body
from responses_relay.api.endpoints import Api
from responses_relay.api.errors import FAULT
from responses_relay.api.outcome import Cut
from responses_relay.config.values import Config, Policy
from responses_relay.exchange import admission
from responses_relay.exchange.admission import Exchange
from responses_relay.proxy import (
    file_reading,
    filters,
    health,
    marks,
    messages,
    own_address,
    redaction,
    served_replies,
    side_recording,
    side_requests,
    upgrades,
)
from responses_relay.proxy.compat import comment_column, master, mitmweb
from responses_relay.proxy.compat.channel import CHANNEL, Buffer
from responses_relay.proxy.dryrun import FileFlows
from responses_relay.proxy.http_adapter import HttpAdapter
from responses_relay.proxy.log import warn
from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.socket_adapter import SOCKET_ADAPTER, SocketAdapter
from responses_relay.support import faults, worker
from responses_relay.views.contentviews import EventView, ResponsesView

if TYPE_CHECKING:
    from responses_relay.proxy.compat.stream import Job

_ADAPTER = flows.Slot[HttpAdapter]("adapter")
_BUFFER = flows.Slot[Buffer]("buffer")
# To an HTTP/1 upstream, each stream of an HTTP/2 client needs a connection. mitmproxy allows five.
_MOST_CONNECTIONS = 1000


class LastHooks:
    name = "relay-last"

    def __init__(self, runtime: Runtime, file_flows: FileFlows) -> None:
        self.open: WeakSet[http.HTTPFlow] = WeakSet()
        self.has_stopped = False
        """mitmproxy goes on serving until the last addon is done, but the relay cannot."""
        self._runtime = runtime
        self._file_flows = file_flows

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        """Have the body buffered, since it may be edited."""
        await self._wait_for_options(flow)
        if not (flow.live and (self._api_of(flow) or self._may_not_store(flow))):
            is_streamed = flow.request.stream or _may_be_streamed(flow.request)
            if is_streamed and side_requests.is_past_limit(self._runtime, flow):
                flow.kill()  # The `request` hook would refuse it only after it was sent.
            return
        if self.has_stopped:
            flow.kill()
            return
        request = flow.request
        must_read = self._must_read(flow)
        limit = self._runtime.settings.base.max_request
        buffer = Buffer(limit, must_read, filters.of(request))
        _BUFFER.set(flow, buffer)
        channel = CHANNEL.get(flow)
        if channel:
            channel.commands.append(buffer)
        if must_read and _may_be_streamed(request) and not (channel and channel.buffers):
            # mitmproxy could send the body before the `request` hook sees it.
            self._runtime.reports.log.warn_once("unset stream_large_bodies; requests are refused.")
            flow.kill()
        request.stream = False

    async def request(self, flow: http.HTTPFlow) -> None:
        """Plan the exchange, and leave in the flow what goes upstream or the relay's own answer."""
        buffer = _BUFFER.get(flow)
        if buffer and buffer.request_filter:
            filters.apply(buffer.request_filter, flow, flow.request)
        if flow.intercepted:  # mitmproxy itself would wait only after this hook.
            master.refresh(flow)
            await flow.wait_for_resume()
        await self._wait_for_options(flow)
        if not (flow.live or buffer):
            await self._file_flows.add(flow)
            return
        if flow.error or not flow.live:
            return
        if flow.is_replay == "request" and not self._runtime.offline:
            warning = file_reading.placeholder_warning(flow.request)
            if warning:
                self._runtime.reports.log.warn_once(warning)
        if self._lacks_upstream(flow):
            self._runtime.reports.log.warn_once(own_address.NO_UPSTREAM.message)
            flow.response = flows.error_response(own_address.NO_UPSTREAM)
            return
        api = self._api_of(flow)
        if api is None:
            await side_requests.answer(self._runtime, flow)
            return
        if self.has_stopped:
            flow.kill()
            return
        adapter = None
        try:
            exchange = await self._read(flow, api)
            adapter = HttpAdapter(self._runtime, flow, exchange)
            _ADAPTER.set(flow, adapter)
            self.open.add(flow)
            await adapter.start(was_dropped=self._was_dropped(flow))
        except Exception as error:
            faults.report(error)
            self._after_fault(flow, adapter)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        adapter = _ADAPTER.get(flow)
        if adapter is None:
            side_requests.stream_reply(self._runtime, flow)
            return
        try:
            adapter.open_reply()
        except Exception as error:
            faults.report(error)

    async def _wait_for_options(self, flow: http.HTTPFlow) -> None:
        changes = self._runtime.changes
        if changes.are_waiting and flow.live and not health.is_asked_for(flow):
            await changes.wait()

    def _lacks_upstream(self, flow: http.HTTPFlow) -> bool:
        """Whether the request needs an upstream, and the relay has none.

        A replay, Petals, the health routes and another addon's answer need none.
        """
        if not own_address.leads_nowhere(flow) or flow.response or health.is_asked_for(flow):
            return False
        return not (self._runtime.player or self._runtime.config_for(flow, None).petals)

    def _api_of(self, flow: http.HTTPFlow) -> Api | None:
        """The API under which the request is an exchange, or None.

        Under `local`, a count of tokens needs its ids expanded just as a compaction does.
        """
        api = flows.api_of(flow.request)
        if api is None and _counts_tokens(flow):
            is_local = self._runtime.config_for(flow, None).store is Policy.LOCAL
            if is_local:
                return Api.COMPACT
        return api

    def _may_not_store(self, flow: http.HTTPFlow) -> bool:
        """Whether this would write to a conversation at the upstream, against the policy."""
        if not flows.writes_conversation(flow.request):
            return False
        return self._runtime.config_for(flow, None).store.fails_closed

    def _must_read(self, flow: http.HTTPFlow) -> bool:
        """Whether this request is turned down, rather than sent on, if it cannot be read."""
        config = self._runtime.config_for(flow, None)
        if self._runtime.offline:
            return True
        if flows.api_of(flow.request) is Api.CHAT:
            return bool(config.petals) or config.store.fails_closed
        return config.chat or config.store.fails_closed

    def _was_dropped(self, flow: http.HTTPFlow) -> bool:
        buffer = _BUFFER.get(flow)
        channel = CHANNEL.get(flow)
        return bool(buffer and buffer.drop_excess and channel and channel.excess)

    async def _read(self, flow: http.HTTPFlow, api: Api) -> Exchange:
        limit = self._runtime.settings.base.max_request
        channel = CHANNEL.get(flow)
        if channel and not _BUFFER.get(flow):  # Another addon has made this request ours.
            channel.commands.append(Buffer(limit))
        if channel and channel.excess:
            body = Body.too_large(_declared_length(flow.request) or channel.excess, limit)
        else:
            body = await worker.attempt(partial(flows.body_of, flow.request, limit))
        config = self._config_for(flow, body)
        arrived = Exchange(flows.caller_on(flow), config, body, api, flow.request.path)
        return await admission.read(self._runtime.services, arrived)

    def _config_for(self, flow: http.HTTPFlow, body: Body) -> Config:
        config = self._runtime.config_for(flow, body.data)
        if not CHANNEL.get(flow):  # Nothing could resend a refused delta.
            config = replace(config, delta=False, bridge=False, resends=False)
        if flow.is_replay == "request":  # A person asks again on purpose.
            config = replace(config, failure_ttl=0)
        return config

    def _after_fault(self, flow: http.HTTPFlow, adapter: HttpAdapter | None) -> None:
        if flow.response is None and self._must_read(flow):
            flow.response = flows.error_response(FAULT)
            if adapter:
                adapter.driver.refuse(FAULT)
        elif adapter:
            adapter.driver.let_through()


class FirstHooks:
    name = "relay-first"

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def update(self, updated: Sequence[Flow]) -> None:
        """Give each flow its client's request back.

        This follows the last addon's `request` hook at once, before a UI hears of the flow.
        """
        for flow in updated:
            channel = CHANNEL.get(flow)
            if channel and isinstance(flow, http.HTTPFlow):
                channel.put_back_request(flow)

    async def responseheaders(self, flow: http.HTTPFlow) -> None:
        adapter = _ADAPTER.get(flow)
        if adapter:
            await _halt_if_given_up(adapter, adapter.see_head)

    async def response(self, flow: http.HTTPFlow) -> None:
        adapter = _ADAPTER.get(flow)
        if flow.live and flow.response and 300 <= flow.response.status_code < 400:
            self._see_redirect(flow, adapter)
        if adapter:
            await _halt_if_given_up(adapter, adapter.see_reply)
        else:
            upgrades.see_reply(self._runtime, flow)

    async def error(self, flow: http.HTTPFlow) -> None:
        adapter = _ADAPTER.get(flow)
        if adapter:
            await _halt_if_given_up(adapter, adapter.see_error)
        else:
            upgrades.see_error(self._runtime, flow)

    async def relay_job(self, job: "Job") -> None:
        """The work of a command to the stream."""
        try:
            await job.run()
        except Exception as error:
            faults.report(error)
        raise AddonHalt  # No other addon has this hook, and asking each costs more than the job.

    def _see_redirect(self, flow: http.HTTPFlow, adapter: HttpAdapter | None) -> None:
        body = adapter.driver.exchange.body.data if adapter else None
        sets_store = adapter is not None and "store" in adapter.driver.attempt.admitted.changes()
        is_responses = flows.api_of(flow.request) is Api.RESPONSES or flows.is_upgrade(flow.request)
        if is_responses or sets_store:
            messages.keep_redirect_here(flow, partial(self._runtime.config_for, body=body))


class ScriptHooks:
    name = "relay-hooks"

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._file_flows = FileFlows(runtime)
        self._first = FirstHooks(runtime)
        self._last = LastHooks(runtime, self._file_flows)
        self._sockets: WeakSet[SocketAdapter] = WeakSet()

    def response(self, flow: http.HTTPFlow) -> None:
        adapter = _ADAPTER.get(flow)
        _ADAPTER.set(flow, None)
        is_exchange = adapter is not None and not _counts_tokens(flow)
        try:
            if self._runtime.player or self._runtime.injector.is_counting:
                served_replies.give_up(flow)
            if adapter:
                adapter.finish(report=is_exchange)
            if flow.live and not is_exchange:
                side_recording.record(self._runtime, flow)
                side_requests.count(self._runtime, flow)
        except Exception as error:
            faults.report(error)

    error = response

    def websocket_start(self, flow: http.HTTPFlow) -> None:
        if flow.live and flows.is_upgrade(flow.request):
            adapter = SocketAdapter(self._runtime, flow)
            SOCKET_ADAPTER.set(flow, adapter)
            self._sockets.add(adapter)

    async def websocket_message(self, flow: http.HTTPFlow) -> None:
        if not SOCKET_ADAPTER.get(flow):  # The script was loaded while this socket was open.
            self.websocket_start(flow)
        adapter = SOCKET_ADAPTER.get(flow)
        if not (adapter and flow.websocket):
            side_requests.see_message(self._runtime, flow)
            return
        message = flow.websocket.messages[-1]
        if self._runtime.changes.are_waiting and flows.starts_turn(message):
            await self._runtime.changes.wait()
        if self._last.has_stopped:
            message.drop()
            return
        with faults.contained():
            await adapter.see_message(message)

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        adapter = SOCKET_ADAPTER.get(flow)
        if adapter:
            SOCKET_ADAPTER.set(flow, None)
            with faults.contained():
                adapter.end()

    def client_connected(self, client: connection.Client) -> None:
        master.allow_connections(client, _MOST_CONNECTIONS)

    def server_connect(self, data: ServerConnectionHookData) -> None:
        if self._runtime.offline:
            data.server.error = "relay_replay is set, so no upstream is contacted."

    def load(self, loader: Loader) -> None:
        file_reading.begin()
        master.add_first(self._first)
        ctx.master.addons.add(self._last)
        comment_column.widen()
        mitmweb.draw_markers_as(marks.combined_markers())
        redaction.begin()
        problem = master.install_stream() if master.is_proxy() else None
        if problem:
            warn(
                "this mitmproxy cannot hold a reply or resend a request as the relay needs "
                f"({problem}), so deltas and the bridge are off, and relay_store=local keeps no "
                "streamed reply."
            )

    def running(self) -> None:
        self._file_flows.begin()

    def done(self) -> None:
        master.uninstall_stream()
        file_reading.end()
        master.remove_views(ResponsesView, EventView)
        comment_column.restore()
        if ctx.master.should_exit.is_set():
            self._last.has_stopped = True
            self._stop_open_exchanges()
        else:
            redaction.end()  # At exit it stays, for the flows that are then cut and printed.
            ctx.master.addons.remove(self._first)
            ctx.master.addons.remove(self._last)
        self._file_flows.end()

    def _stop_open_exchanges(self) -> None:
        for flow in list(self._last.open):
            adapter = _ADAPTER.get(flow)
            if adapter:
                adapter.stop()
                self.response(flow)
        for socket in list(self._sockets):
            socket.end(Cut.RELAY_STOPPED)


async def _halt_if_given_up(adapter: HttpAdapter, step: Callable[[], Awaitable[None]]) -> None:
    try:
        await step()
    except Exception as error:
        faults.report(error)
    if adapter.driver.starting_over:
        raise AddonHalt


def _counts_tokens(flow: http.HTTPFlow) -> bool:
    return flow.request.method == "POST" and endpoints.counts_tokens(flow.request.path)


def _may_be_streamed(request: http.Request) -> bool:
    """Whether `stream_large_bodies` could have this request's body sent as it arrives."""
    may_be_large = request.stream or "content-length" not in request.headers
    return bool(may_be_large and getattr(ctx.options, "stream_large_bodies", None))


def _declared_length(request: http.Request) -> int | None:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal():
        return int(declared)
    return None


_latest: tuple[Runtime, ScriptHooks] | None = None


def make_addons() -> list[object]:
    """The script's addons.

    A hot reload does not load the package again, so it gets the same addons, turns and all.
    """
    global _latest
    if _latest is None or not _latest[0].unloading:
        runtime = Runtime()
        _latest = (runtime, ScriptHooks(runtime))
    runtime, hooks = _latest
    # At exit, the hooks report before the runtime closes anything.
    return [hooks, runtime, ResponsesView()]

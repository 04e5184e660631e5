"""The relay's addons, driven through mitmproxy's hooks with no network."""

import contextlib

from mitmproxy import http
from mitmproxy.proxy.layers import http as layer
from mitmproxy.test import taddons, tflow

from responses_relay.proxy.hooks import make_addons


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


class Hooks:
    def __init__(self, master):
        self._fire = master.addons.handle_lifecycle

    async def send(self, request, reply=None, chunk=4096):
        """Returns the flow, the request that went upstream if any, and what the client got."""
        flow, sent, shown = tflow.tflow(req=request.copy()), None, None
        await self._fire(layer.HttpRequestHeadersHook(flow))
        await self._fire(layer.HttpRequestHook(flow))
        if flow.response is None:
            sent, flow.response = flow.request, reply.copy()
            flow.response.raw_content = None
            await self._fire(layer.HttpResponseHeadersHook(flow))
            if callback := flow.response.stream:
                chunks = [*pieces(reply.raw_content, chunk), b""]
                shown = b"".join(part for data in chunks for part in callback(data))
            else:
                flow.response.raw_content = reply.raw_content
        await self._fire(layer.HttpResponseHook(flow))
        return flow, sent, flow.response.raw_content if shown is None else shown


@contextlib.contextmanager
def hooks(**options):
    addons = make_addons()
    with taddons.context(*addons) as context:
        try:
            context.options.update(**options)
            yield Hooks(context.master)
        finally:
            for addon in addons:
                context.master.addons.remove(addon)


def request(method, url, body=b"", **headers):
    return http.Request.make(method, url, body, headers)

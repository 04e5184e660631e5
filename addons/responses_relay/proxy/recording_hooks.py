"""Bodies that mitmproxy would lose or misread on their way to or from a recording."""

from mitmproxy import ctx, http

from responses_relay.api import endpoints, flows
from responses_relay.proxy.runtime import Runtime
from responses_relay.recording import files


class _Copy:
    """A stream callback that passes each chunk on. Past its limit, it keeps nothing."""

    def __init__(self, limit: int) -> None:
        self.chunks: list[bytes] = []
        self.room = limit

    def __call__(self, chunk: bytes) -> list[bytes]:
        self.room -= len(chunk)
        if self.room < 0:
            self.chunks.clear()
        else:
            self.chunks.append(chunk)
        return [chunk] if chunk else []


class RecordingHooks:
    name = "relay-recording"

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def request(self, flow: http.HTTPFlow) -> None:
        if not flow.live and (getattr(ctx.options, "rfile", None) or "").lower().endswith(".har"):
            files.in_utf8(flow)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        """A response that is fetched as a stream is no exchange, so nothing else copies it."""
        request, response = flow.request, flow.response
        if not (self._runtime.reports.recorder and request.method == "GET" and response):
            return
        arriving = flow.live and response.raw_content is None and not callable(response.stream)
        if arriving and flows.says_sse(response) and endpoints.worth_recording(request.path):
            response.stream = _Copy(self._runtime.settings.base.max_request)

    def response(self, flow: http.HTTPFlow) -> None:
        if flow.response and isinstance(copy := flow.response.stream, _Copy) and copy.room >= 0:
            flow.response.raw_content = b"".join(copy.chunks)

"""Translating between mitmproxy's flows and the rules' terms."""

from collections.abc import Callable

from mitmproxy import ctx, http
from mitmproxy.net.http.url import hostport
from mitmproxy.websocket import WebSocketMessage

from responses_relay.api import endpoints, jsontext
from responses_relay.api.caller import Caller
from responses_relay.api.coding import Body, coding_of
from responses_relay.api.endpoints import Api
from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import Object
from responses_relay.api.text_secrets import KnownSecrets


class Slot[T]:
    """Keeps an object with a connection, the master or a flow, whose `metadata` is plain data."""

    def __init__(self, name: str) -> None:
        self._name = f"_relay_{name}"

    def get(self, holder: object) -> T | None:
        value: T | None = getattr(holder, self._name, None)
        return value

    def set(self, holder: object, value: T | None) -> None:
        setattr(holder, self._name, value)


REPLAYED = Slot[bool]("replayed")
"""Set on a flow whose reply came from a recording."""

PARSED_REQUEST = Slot[tuple[bytes, Object]]("parsed_request")
"""A request's body with its value, on a flow whose reader had the value first."""


def twin[M: http.Message](message: M) -> M:
    """A copy with headers of its own. `message.copy()` checks every field's type, which is slow."""
    other = _shallow(message)
    other.data = _shallow(message.data)
    other.data.headers = _shallow(message.headers)
    return other


def _shallow[T](original: T) -> T:
    """As `copy.copy`, less its way round through the pickle protocol."""
    other = object.__new__(type(original))
    vars(other).update(vars(original))
    return other


def api_of(request: http.Request) -> Api | None:
    if request.method != "POST":
        return None
    return endpoints.api_at(request.path)


def writes_conversation(request: http.Request) -> bool:
    return request.method == "POST" and endpoints.is_conversation(request.path)


def is_upgrade(request: http.Request) -> bool:
    """Whether this opens a Responses WebSocket."""
    upgrade = "websocket" in request.headers.get("upgrade", "").lower()
    return upgrade and endpoints.api_at(request.path) is Api.RESPONSES


def is_from_codex(request: http.Request) -> bool:
    """Whether the client is Codex, the one that goes on over HTTP when an upgrade gets 426."""
    return "originator" in request.headers


def starts_turn(message: WebSocketMessage) -> bool:
    """Whether a client asks for a response. An injected message may be the relay's own resend."""
    if message.injected or not message.from_client:
        return False
    return jsontext.string_at(jsontext.load_object(message.content), "type") == "response.create"


def header_pairs(headers: http.Headers) -> list[tuple[str, str]]:
    return list(headers.items(multi=True))


def authority(scheme: str, host: str, port: int) -> str:
    """As in a URL or a Host header, where an IPv6 address needs its brackets."""
    if ":" in host:
        host = f"[{host}]"
    return hostport(scheme, host, port)


def caller_of(request: http.Request) -> Caller:
    # In transparent mode the host is an address, which many sites may share.
    origin = f"{request.scheme}://{request.host}:{request.port} {request.pretty_host}"
    return Caller.of(origin, request.path, header_pairs(request.headers), credential_headers())


_LAST_CALLER = Slot[tuple[object, Caller]]("caller")


def caller_on(flow: http.HTTPFlow) -> Caller:
    """As `caller_of`. The requests on one connection nearly always differ only in their length."""
    head = flow.request.data
    fields = [field for field in head.headers.fields if field[0].lower() != b"content-length"]
    key = (
        head.scheme,
        head.host,
        head.port,
        head.authority,
        head.path,
        fields,
        credential_headers(),
    )
    last = _LAST_CALLER.get(flow.client_conn)
    if last is None or last[0] != key:
        last = (key, caller_of(flow.request))
        _LAST_CALLER.set(flow.client_conn, last)
    return last[1]


_CREDENTIAL_HEADERS = Slot[frozenset[str]]("credential_headers")


def credential_headers() -> frozenset[str]:
    """The `relay_credential_headers` in effect. There are none with no mitmproxy running."""
    return _CREDENTIAL_HEADERS.get(getattr(ctx, "master", None)) or frozenset()


def use_credential_headers(names: frozenset[str]) -> None:
    _CREDENTIAL_HEADERS.set(ctx.master, names)


_KNOWN_SECRETS = Slot[Callable[[], KnownSecrets]]("known_secrets")


def known_secrets() -> KnownSecrets:
    """Those of the variables that the relay knows. There are none with no mitmproxy running."""
    current = _KNOWN_SECRETS.get(getattr(ctx, "master", None))
    return current() if current else KnownSecrets()


def use_known_secrets(current: Callable[[], KnownSecrets]) -> None:
    _KNOWN_SECRETS.set(ctx.master, current)


def content_coding(message: http.Message) -> str:
    return coding_of(message.headers.get("content-encoding", ""))


def body_of(message: http.Message, limit: int) -> Body:
    """A message's body. Unlike `message.content`, this does not inflate without bound."""
    if message.raw_content is None:
        return Body(b"", 0, problem="missing: mitmproxy streamed it without keeping a copy")
    return Body.read(message.raw_content, content_coding(message), limit)


def set_body(message: http.Message, raw: bytes) -> None:
    """Set a body that is already in the message's coding."""
    message.raw_content = raw
    if "transfer-encoding" not in message.headers:
        message.headers["content-length"] = str(len(raw))


def frame(response: http.Response, request: http.Request) -> None:
    """Without framing, an HTTP/1 client could not tell a cut stream from its end."""
    if request.is_http11 and "content-length" not in response.headers:
        response.headers.setdefault("transfer-encoding", "chunked")
        if response.is_http10:
            response.http_version = "HTTP/1.1"


def json_response(status: int, body: bytes) -> http.Response:
    return http.Response.make(status, body, {"content-type": "application/json"})


def error_response(error: ApiError) -> http.Response:
    response = json_response(error.status, error.body())
    if error.status < 500 and error.status not in (408, 429):
        response.headers["x-should-retry"] = "false"
    return response


def has_ui() -> bool:
    return ctx.master.addons.get("view") is not None


def idle_limit() -> int:
    """The seconds for which mitmproxy lets a connection be silent."""
    return int(ctx.options.tcp_timeout)


def timed_out(silent_seconds: float) -> bool:
    """Whether a disconnect is in truth that limit, which mitmproxy reports in the same words."""
    return silent_seconds >= 0.95 * idle_limit()

"""The connections of `check`. It counts each request, and takes the key to no redirect."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import SplitResult, quote

import httpx2
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import InvalidMessage, InvalidStatus, WebSocketException

from responses_relay.api import credentials, jsontext
from responses_relay.api.endpoints import SOCKET_BETA, Api
from responses_relay.api.jsontext import Object
from responses_relay.checking import probes
from responses_relay.checking.models import ListedModel, read_models
from responses_relay.checking.replies import LARGEST_REPLY, ProbeReader, ProbeReply, refusal
from responses_relay.support.text import clip, inert
from responses_relay.support.websocket_client import Connect

MOST_REQUESTS = 25
PATHS = {Api.RESPONSES: "/responses", Api.CHAT: "/chat/completions"}
_NO_ROOM = ProbeReply(f"not tried, to keep within {MOST_REQUESTS} requests")
_MOST_TIMEOUTS = 2
# LiteLLM's ids would crowd the rest out of a message.
_LONG_ID = re.compile(r"(resp_[\w=-]{20})[\w=-]{50,}")
_USER_AGENT = "responses-relay (check)"


@dataclass(frozen=True)
class Target:
    url: SplitResult
    key: str
    proxy: str | None
    tls: ssl.SSLContext
    model_seconds: float = 45
    other_seconds: float = 10


class ProbeClient:
    """Sends the probes, and deletes what they store.

    No method raises for what a server does: that is the reply's `problem`, safe to show.
    """

    def __init__(self, target: Target, show: Callable[[str], None] = lambda _: None) -> None:
        """`show` is told how far the check has come."""
        self._show = show
        self.base = target.url
        self.model = ""
        self.requests = 0
        self._target = target
        self._timeouts = 0
        self._stored: list[str] = []
        self._unasked_deletion: ProbeReply | None = None
        """How it went, the first time that the server stored a response unasked."""
        self._stores_on_sockets = False
        self._was_cut_before_id = False
        self._refused_fields: dict[Api, set[str]] = {api: set() for api in PATHS}
        self._headers = {"user-agent": _USER_AGENT}
        if target.key:
            self._headers["authorization"] = f"Bearer {target.key}"
        pairs = list(self._headers.items())
        self._secrets = credentials.secrets(f"/?{target.url.query}", pairs, frozenset(), b"")
        proxy = None
        if target.proxy and target.proxy.startswith("https:"):
            proxy = httpx2.Proxy(target.proxy, ssl_context=target.tls)
        self._http = httpx2.AsyncClient(
            verify=target.tls, proxy=proxy or target.proxy, trust_env=False, timeout=None
        )

    @property
    def shown_url(self) -> str:
        return self.base._replace(query="").geturl()

    @property
    def has_key(self) -> bool:
        return bool(self._target.key)

    @property
    def has_timed_out(self) -> bool:
        return self._timeouts > 0

    def shown(self, text: str) -> str:
        """A server's words as part of one line."""
        one_line = " ".join(credentials.redacted(text, self._secrets).split())
        return inert(clip(_LONG_ID.sub(r"\1…", one_line), 200))

    async def models(self, path: str = "") -> tuple[ProbeReply, list[ListedModel] | None]:
        """The reply to `GET /models`, or to this whole `path`, and the models that it lists."""
        url = self.base._replace(path=path).geturl() if path else self._url("/models")
        body = bytearray()

        async def get() -> ProbeReply:
            async with self._request("GET", url) as reply:
                body.extend(await _body_of(reply))
                if reply.is_success and read_models(bytes(body)) is not None:
                    return ProbeReply()
                return refusal(reply.status_code, bytes(body), reply.headers.get("location", ""))

        if not self._has_room(1):
            return _NO_ROOM, None
        reply = await self._spend(get(), self._target.other_seconds)
        if reply.problem:
            return reply, None
        return reply, read_models(bytes(body))

    async def ask(
        self, api: Api, body: Object, socket: ClientConnection | None = None
    ) -> ProbeReply:
        """Send a probe. A field that the server refuses by name is left out from then on."""
        refused = self._refused_fields[api]
        while True:
            will_delete = bool(body.get("store")) or (api is Api.RESPONSES and self._deletes_all)
            will_delete |= bool(socket) and self._stores_on_sockets
            if not self._has_room(1 + int(will_delete)):
                return _NO_ROOM
            if self._timeouts >= _MOST_TIMEOUTS:
                return ProbeReply("not tried, since the server has stopped answering")
            sent = {"model": self.model, **probes.without(body, refused)}
            reply = await self._ask_once(api, sent, socket, will_delete)
            field = probes.field_refused(sent, reply)
            if not field:
                return reply
            refused.add(field)

    @property
    def _deletes_all(self) -> bool:
        return bool(self._unasked_deletion and self._unasked_deletion.accepted)

    def _has_room(self, requests: int) -> bool:
        """Whether this many more requests fit, beside one to delete each stored response."""
        return self.requests + len(self._stored) + requests <= MOST_REQUESTS

    async def _ask_once(
        self, api: Api, body: Object, socket: ClientConnection | None, will_delete: bool
    ) -> ProbeReply:
        reader = ProbeReader(api)
        if socket:
            request = _turn_on(socket, body, reader)
        else:
            request = self._post(api, body, reader)
        if will_delete:
            request = self._deleting_later(request, reader)
        reply = await self._spend(request, self._target.model_seconds)
        # LiteLLM calls every response stored, yet can delete none. One try shows which this is.
        is_first_unasked = reader.says_stored and not (will_delete or self._unasked_deletion)
        if is_first_unasked and reader.id and socket:  # The next turn may rest on it.
            self._stores_on_sockets = True
            self._stored.append(reader.id)
        elif is_first_unasked and reader.id:
            self._unasked_deletion = await self._delete(reader.id)
        return reply

    async def _deleting_later(
        self, request: Awaitable[ProbeReply], reader: ProbeReader
    ) -> ProbeReply:
        """Await a request, and note its response for `close` to delete, however it ends."""
        try:
            return await request
        except asyncio.CancelledError:  # The user has stopped the check, or the time is up.
            self._was_cut_before_id |= not reader.id
            raise
        finally:
            if reader.id and reader.id not in self._stored:
                self._stored.append(reader.id)

    async def _post(self, api: Api, body: Object, reader: ProbeReader) -> ProbeReply:
        async with self._request("POST", self._url(PATHS[api]), jsontext.dumps(body)) as reply:
            if not reply.is_success:
                location = reply.headers.get("location", "")
                return refusal(reply.status_code, await _body_of(reply), location)
            async for chunk in reply.aiter_bytes():
                reader.feed(chunk)
                if reader.is_done:
                    break
        return reader.result()

    @asynccontextmanager
    async def socket(self) -> AsyncIterator[ClientConnection | ProbeReply]:
        """Gives the connection, or why there is none."""
        opened: list[ClientConnection] = []

        async def upgrade() -> ProbeReply:
            url = self._url(PATHS[Api.RESPONSES]).replace("http", "ws", 1)
            try:
                opened.append(await Connect(url, **self._socket_options()))
            except InvalidMessage as error:
                if not isinstance(error.__cause__, ValueError | NotImplementedError):
                    raise
                # As from a server of HTTP/1.0. The bridge would get no socket there either.
                return ProbeReply(f"its answer is not for a socket: {error.__cause__}", 400)
            return ProbeReply()

        if not self._has_room(1):
            yield _NO_ROOM
            return
        reply = await self._spend(upgrade(), self._target.other_seconds)
        if not opened:
            yield reply
            return
        async with opened[0] as connection:
            yield connection

    def _socket_options(self) -> dict[str, Any]:
        target = self._target
        options: dict[str, Any] = {
            "additional_headers": self._headers | {"openai-beta": SOCKET_BETA},
            "user_agent_header": None,
            "proxy": target.proxy,
            "max_size": LARGEST_REPLY,
            "open_timeout": None,
            "close_timeout": 1,
        }
        if self.base.scheme == "https":
            options["ssl"] = target.tls
        if target.proxy and target.proxy.startswith("https:"):
            options["proxy_ssl"] = target.tls
        return options

    async def close(self) -> list[str]:
        """Deletes what was stored. Returns a sentence for each response that may be left."""
        left = []
        if self._unasked_deletion and self._unasked_deletion.problem:
            left.append(
                "The server calls its responses stored even with store: false, and did not "
                f"delete one ({self._unasked_deletion.problem}), so it may keep them all."
            )
        if self._was_cut_before_id:
            left.append("A request was stopped before its id came, so it may stay stored.")
        async with aclosing(self._http):
            for name in reversed(self._stored):
                reply = await self._delete(name)
                if reply.problem:
                    response = self.shown(name)
                    left.append(f"{response} was not deleted, if it was stored ({reply.problem}).")
        return left

    async def _delete(self, name: str) -> ProbeReply:
        path = f"{PATHS[Api.RESPONSES]}/{quote(name, safe='=', errors='replace')}"

        async def delete() -> ProbeReply:
            async with self._request("DELETE", self._url(path)) as reply:
                if reply.is_success:
                    return ProbeReply()
                return ProbeReply(f"HTTP {reply.status_code}", reply.status_code)

        if self.requests >= MOST_REQUESTS:
            return _NO_ROOM
        return await self._spend(delete(), self._target.other_seconds)

    def _url(self, path: str) -> str:
        return self.base._replace(path=self.base.path + path).geturl()

    def _request(
        self, method: str, url: str, body: bytes | None = None
    ) -> AbstractAsyncContextManager[httpx2.Response]:
        headers = dict(self._headers)
        if body:
            headers["content-type"] = "application/json"
        return self._http.stream(method, url, headers=headers, content=body)

    async def _spend(self, request: Awaitable[ProbeReply], seconds: float) -> ProbeReply:
        self.requests += 1
        self._show(f"request {self.requests} of at most {MOST_REQUESTS}")
        try:
            async with asyncio.timeout(seconds):
                reply = await request
        except TimeoutError:
            self._timeouts += 1
            reply = ProbeReply(f"no answer in {seconds:g} s")
        except InvalidStatus as error:
            reply = ProbeReply(f"HTTP {error.response.status_code}", error.response.status_code)
        except (httpx2.HTTPError, httpx2.InvalidURL, WebSocketException, OSError) as error:
            reply = ProbeReply(_cause_of(error))
        return replace(reply, problem=self.shown(reply.problem))


def _cause_of(error: BaseException) -> str:
    """Why a request failed, in the system's own words if those lie under the library's."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            why = getattr(cause, "verify_message", cause)
            return (
                f"its certificate is not trusted: {why}; add its authority to the system's store, "
                "or name that in SSL_CERT_FILE"
            )
        if isinstance(cause, ConnectionRefusedError):
            return "the connection was refused"
        cause = cause.__cause__ or cause.__context__
    return str(error) or "the connection was lost"


async def _body_of(reply: httpx2.Response) -> bytes:
    body = bytearray()
    async for chunk in reply.aiter_bytes():
        body += chunk
        if len(body) > LARGEST_REPLY:
            break
    return bytes(body)


async def _turn_on(socket: ClientConnection, body: Object, reader: ProbeReader) -> ProbeReply:
    message = {"type": "response.create", **probes.without(body, {"stream"})}
    await socket.send(jsontext.dumps(message), text=True)
    while not reader.is_done:
        reader.see(await socket.recv(decode=False))
    return reader.result()

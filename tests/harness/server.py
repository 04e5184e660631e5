"""A loopback server for HTTP/1.1, HTTP/2 and WebSocket that can misbehave at any byte."""

import asyncio
import contextlib
import ssl
import threading
from dataclasses import dataclass, field

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h11
import wsproto
import wsproto.events

RESET = object()


class Torn(bytes):
    """A socket message of which only the first `length` bytes are sent."""

    length = 0


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    raw: bytes
    protocol: str


@dataclass
class Reply:
    """Each part is bytes to send, seconds to pause, a `threading.Event` to wait for, or RESET."""

    status: int = 200
    headers: dict = field(default_factory=dict)
    parts: list = field(default_factory=list)


async def play(parts, send):
    """Returns False at a RESET."""
    for part in parts:
        if part is RESET:
            return False
        if isinstance(part, float):
            await asyncio.sleep(part)
        elif isinstance(part, threading.Event):
            async with asyncio.timeout(60):
                while not part.is_set():
                    await asyncio.sleep(0.005)
        elif part:
            await send(part)
    return True


class Socket:
    def __init__(self, request, protocol, writer):
        self.request, self.protocol, self.writer = request, protocol, writer
        self.latest = {}
        self.lanes = {}

    async def send(self, data):
        frame = self.protocol.send(wsproto.events.TextMessage(data.decode()))
        self.writer.write(frame[: data.length] if isinstance(data, Torn) else frame)
        await self.writer.drain()

    def close(self):
        self.writer.close()

    def go_silent(self):
        """As when a NAT forgets the connection."""
        self.writer.transport.pause_reading()


class Server:
    """Subclasses give `respond(request)`, and `on_message(socket, data)` if they take sockets."""

    upgrade_status = 101
    """With None, an upgrade is never answered."""
    upgrade_headers = ()
    before_upgrade = ()
    largest_message = float("inf")

    def __init__(self, certificate=None, alpn=("http/1.1",)):
        self.sockets = set()
        self.upgrades = []
        self.too_large = 0
        self.connections = set()
        self._tls = None
        if certificate:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(certificate)
            self._tls.set_alpn_protocols(alpn)

    async def listen(self):
        self.loop = asyncio.get_running_loop()
        self._server = await asyncio.start_server(
            self._serve, "127.0.0.1", 0, ssl=self._tls, backlog=2048
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"

    def __enter__(self):
        ready = threading.Event()

        async def main():
            await self.listen()
            self._stop = asyncio.Event()
            ready.set()
            await self._stop.wait()
            self._server.close()

        self._thread = threading.Thread(target=asyncio.run, args=(main(),), daemon=True)
        self._thread.start()
        assert ready.wait(10)
        return self

    def __exit__(self, *_):
        if self._thread.is_alive():
            self.loop.call_soon_threadsafe(self._stop.set)
            self._thread.join(10)

    def close_sockets(self, choose=lambda socket: True, how=Socket.close):
        async def close():
            for socket in filter(choose, list(self.sockets)):
                how(socket)

        asyncio.run_coroutine_threadsafe(close(), self.loop).result(10)

    async def _serve(self, reader, writer):
        tls = writer.get_extra_info("ssl_object")
        serve = self._http2 if tls and tls.selected_alpn_protocol() == "h2" else self._http1
        self.connections.add(writer)
        try:
            with contextlib.suppress(OSError, h11.ProtocolError, asyncio.CancelledError):
                await serve(reader, writer)
        finally:
            self.connections.discard(writer)
            writer.close()

    async def _http1(self, reader, writer):
        connection, head, body = h11.Connection(h11.SERVER), None, []

        async def send(data):
            writer.write(connection.send(h11.Data(data=data)))
            await writer.drain()

        while True:
            event = connection.next_event()
            if event is h11.NEED_DATA:
                connection.receive_data(await reader.read(1 << 20))
            elif isinstance(event, h11.Request):
                head, body = event, []
            elif isinstance(event, h11.Data):
                body.append(event.data)
            elif isinstance(event, h11.EndOfMessage):
                headers = {k.decode(): v.decode() for k, v in head.headers}
                method, path = head.method.decode(), head.target.decode()
                request = Request(method, path, headers, b"".join(body), "http/1.1")
                if "upgrade" in headers:
                    self.upgrades.append(request)
                    await play(self.before_upgrade, None)
                    if self.upgrade_status is None:
                        return await reader.read()
                    if self.upgrade_status == 101:
                        return await self._websocket(request, head, reader, writer)
                    reply = Reply(self.upgrade_status, {"location": self.url + "/elsewhere"})
                else:
                    reply = self.respond(request)
                if reply is RESET:
                    return None
                start = h11.Response(status_code=reply.status, headers=list(reply.headers.items()))
                writer.write(connection.send(start))
                if not await play(reply.parts, send):
                    return None
                writer.write(connection.send(h11.EndOfMessage()))
                connection.start_next_cycle()
            else:
                return None

    async def _http2(self, reader, writer):
        config = h2.config.H2Configuration(client_side=False, header_encoding="utf-8")
        connection, requests = h2.connection.H2Connection(config), {}
        connection.initiate_connection()

        async def answer(stream, request):
            async def send(data):
                while data:
                    room = min(connection.local_flow_control_window(stream), 16384)
                    connection.send_data(stream, data[:room])
                    writer.write(connection.data_to_send())
                    data = data[room:]
                    await asyncio.sleep(0 if room else 0.005)

            with contextlib.suppress(h2.exceptions.ProtocolError):
                reply = self.respond(request)
                if reply is not RESET:
                    status = [(":status", str(reply.status))]
                    connection.send_headers(stream, status + list(reply.headers.items()))
                    writer.write(connection.data_to_send())
                if reply is not RESET and await play(reply.parts, send):
                    connection.end_stream(stream)
                else:
                    connection.reset_stream(stream)
                writer.write(connection.data_to_send())

        async with asyncio.TaskGroup() as tasks:
            writer.write(connection.data_to_send())
            while data := await reader.read(1 << 20):
                for event in connection.receive_data(data):
                    if isinstance(event, h2.events.RequestReceived):
                        headers = dict(event.headers)
                        method, path = headers[":method"], headers[":path"]
                        requests[event.stream_id] = Request(method, path, headers, b"", "h2")
                    elif isinstance(event, h2.events.DataReceived):
                        requests[event.stream_id].raw += event.data
                        connection.acknowledge_received_data(len(event.data), event.stream_id)
                    elif isinstance(event, h2.events.StreamEnded):
                        tasks.create_task(answer(event.stream_id, requests.pop(event.stream_id)))
                writer.write(connection.data_to_send())

    async def _websocket(self, request, head, reader, writer):
        protocol = wsproto.WSConnection(wsproto.ConnectionType.SERVER)
        protocol.initiate_upgrade_connection(list(head.headers), head.target)
        writer.write(
            protocol.send(wsproto.events.AcceptConnection(extra_headers=list(self.upgrade_headers)))
        )
        socket, pieces, tasks = Socket(request, protocol, writer), [], set()
        self.sockets.add(socket)
        try:
            while data := await reader.read(1 << 20):
                protocol.receive_data(data)
                for event in protocol.events():
                    if isinstance(event, wsproto.events.Message):
                        pieces.append(
                            event.data.encode() if type(event.data) is str else event.data
                        )
                        if event.message_finished and sum(map(len, pieces)) > self.largest_message:
                            self.too_large += 1
                            writer.write(protocol.send(wsproto.events.CloseConnection(1009)))
                            return
                        if event.message_finished:
                            task = asyncio.create_task(self.on_message(socket, b"".join(pieces)))
                            tasks.add(task)
                            task.add_done_callback(tasks.discard)
                            pieces = []
                    elif isinstance(event, wsproto.events.Ping):
                        writer.write(protocol.send(event.response()))
                    elif isinstance(event, wsproto.events.CloseConnection):
                        writer.write(protocol.send(event.response()))
                        return
        finally:
            self.sockets.discard(socket)
            for task in tasks:
                task.cancel()


class Canned(Server):
    """Gives whatever `reply` holds, and notes each request."""

    reply = Reply()

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.requests = []

    def respond(self, request):
        self.requests.append(request)
        return self.reply

"""An HTTP reply's body on its way to the client: decoded, translated, framed and received.

Once its attempt is accepted, a stream that no rule edits goes on chunk by chunk as it came.
Otherwise each event goes on when it is whole, in the coding that the client was told.
"""

import re
from collections.abc import Iterator

from responses_relay.api import coding, sse
from responses_relay.api.coding import Body
from responses_relay.api.config import Api, Policy
from responses_relay.api.events import (
    Ended,
    Event,
    Filler,
    Received,
    Unread,
    Whole,
    error_in_stream,
)
from responses_relay.api.outcome import Cut
from responses_relay.dialects.base import StreamTranslator
from responses_relay.exchange.attempt import State
from responses_relay.exchange.commands import Commands, Deliver, Hold, Resend
from responses_relay.exchange.exchange import Exchange

# Nearly every chunk is some whole `….delta` events, which tell the observer nothing. This matches
# only those that are flat, valid JSON of that one type, so skipping them cannot change a count.
_NAME = rb"response\.[a-z_]++\.delta"
_STRING = rb'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_MEMBER = rb'"(?!type")[a-z_]++": ?(?:%b|0|[1-9][0-9]{0,15}|\[\]|null)' % _STRING
DELTA_EVENT = rb'\{(?:%b, ?)*+"type": ?"(%b)"(?:, ?%b)*+\}' % (_MEMBER, _NAME, _MEMBER)
_ONLY_DELTAS = re.compile(rb"(?:(?:event: %b\n)?data: %b\n\n)++" % (_NAME, DELTA_EVENT))


class Stream:
    """Reads one attempt's stream. `Deliver` and `Hold` carry bytes in no coding, unless `as_is`."""

    def __init__(
        self,
        exchange: Exchange,
        content_coding: str,
        translator: StreamTranslator | None = None,
        continues: bool = False,
    ) -> None:
        """`continues` if the client already has the head of an earlier attempt."""
        self._exchange, self._translator = exchange, translator
        self._decoder = coding.Decoder(content_coding) if content_coding else None
        self._framer = sse.Framer(exchange.config.max_event)
        self._edits = exchange.storage.policy is not Policy.CLIENT
        checking = exchange.attempt.state is State.CHECKING
        self.as_is = not (self._edits or checking or translator or continues)
        """The client gets the upstream's very bytes, in their coding and of their length."""
        self._by_event = self._edits or checking
        self._unwritten = bytearray()  # What has come, and has not gone on.
        self._blind = self._accepted = False

    def skips(self, chunk: bytes) -> bool:
        """Whether `feed` would do nothing with this chunk but deliver it."""
        return not (self._decoder or self._translator) and self._tells_nothing(chunk)

    def feed(self, chunk: bytes) -> Commands:
        yield from self._read(self._translated(self._decoded(chunk)))
        if self.as_is:
            yield Deliver(chunk)

    def end(self, cut: Cut | None = None, clean: bool = True) -> Commands:
        """`clean` if the body came to its end; `cut` if something else is the cause."""
        if self._translator and not self._blind:
            yield from self._read(iter([self._translator.end(clean)]))
        where = Cut.INSIDE_EVENT if self._framer.inside_event else Cut.BETWEEN_EVENTS
        yield from self._stop_reading(Ended(cut or where, clean))

    def give_up(self, chunk: bytes) -> Commands:
        """After a fault with this chunk: hand over what is held, and let the rest through."""
        if self.as_is:
            yield Deliver(chunk)
        yield from self._stop_reading(Ended(Cut.UNREADABLE, clean=True))

    def _stop_reading(self, ended: Ended) -> Commands:
        rest, self._blind = bytes(self._unwritten), True
        self._unwritten.clear()
        commands = list(self._exchange.receive(ended))
        if rest and not any(isinstance(command, Resend) for command in commands):
            yield Deliver(rest)
        yield from commands

    def _decoded(self, chunk: bytes) -> Iterator[bytes | None]:
        """None where the coding turns out to be broken."""
        try:
            yield from self._decoder.feed(chunk) if self._decoder else (chunk,)
        except coding.Undecodable:
            self._decoder = None
            yield None

    def _translated(self, pieces: Iterator[bytes | None]) -> Iterator[bytes | None]:
        for piece in pieces:
            yield self._translator.feed(piece) if self._translator and piece else piece

    def _read(self, pieces: Iterator[bytes | None]) -> Commands:
        for piece in pieces:
            if piece is None:
                yield from self._stop_reading(Ended(Cut.UNREADABLE, clean=True))
                self.as_is = True
                continue
            skipped = self._blind or self._tells_nothing(piece)
            if not skipped:
                self._unwritten += b"" if self.as_is else piece
                for frame in self._framer.feed(piece):
                    yield from self._receive(frame)
            if skipped and not self.as_is:
                yield Deliver(piece)
            self._by_event &= self._edits or not self._accepted
            if self._unwritten and not self._by_event:
                rest = bytes(self._unwritten)
                self._unwritten.clear()
                yield Deliver(rest)

    def _tells_nothing(self, piece: bytes) -> bool:
        exchange = self._exchange
        if not (self._accepted and exchange.api is Api.RESPONSES and self._framer.at_rest):
            return False
        if len(piece) > exchange.config.max_event or not _ONLY_DELTAS.fullmatch(piece):
            return False
        return piece.isascii() or piece.decode(errors="ignore").encode() == piece

    def _receive(self, frame: sse.Frame) -> Commands:
        received: Received
        match frame:
            case sse.Message():
                received, raw = Event.read(frame.data, frame.name), frame.raw
            case sse.ErrorField():
                received, raw = Event.read(frame.value, b"error"), b""
            case sse.Oversized():
                received, raw = Unread(oversized=True), b""
            case _:
                received, raw = Filler(frame), frame
        passed = False
        for command in self._exchange.receive(received):
            if not isinstance(command, Deliver | Hold):
                yield command
                continue
            passed = True
            self._accepted |= isinstance(command, Deliver) and isinstance(received, Event)
            if self._by_event and isinstance(frame, sse.Message) and command.data is not frame.data:
                yield Deliver(frame.with_data(command.data))
            elif self._by_event:
                yield type(command)(raw)
        del self._unwritten[: len(raw) if self._by_event else 0]
        if not passed:  # The client is to wait through a reply that it does not get.
            yield Hold(sse.KEEPALIVE)


def read_whole(exchange: Exchange, status: int, body: Body, streamed: bool) -> Commands:
    """Receive a reply that has all arrived. What is delivered is its body, in no coding."""
    if streamed and body.data is not None:
        stream = Stream(exchange, "")
        yield from stream.feed(body.data)
        yield from stream.end()
    else:
        yield from exchange.receive(Whole(status, body.data))


class LateError:
    """Reads a second attempt's reply that is no stream, once the client has a stream's head."""

    as_is = False

    def __init__(self, exchange: Exchange, status: int, content_coding: str) -> None:
        self._exchange, self._status, self._coding = exchange, status, content_coding
        self._raw = bytearray()

    def skips(self, chunk: bytes) -> bool:
        return False

    def feed(self, chunk: bytes) -> Commands:
        self._raw += chunk[: self._exchange.config.max_event - len(self._raw)]
        return iter(())

    def end(self, cut: Cut | None = None, clean: bool = True) -> Commands:
        body = Body.read(bytes(self._raw), self._coding, self._exchange.config.max_event).data
        status = self._status if self._status >= 400 else 502
        for command in self._exchange.receive(Whole(status, body)):
            yield (
                Deliver(error_in_stream(status, body)) if isinstance(command, Deliver) else command
            )

    give_up = feed

"""An SSE reply on its way to the client: decoded, framed, observed, and edited if a policy says so.

Without an edit, the client gets each chunk as it came, compressed or not. With one, it gets each
event once that is whole, in the reply's own coding.
"""

import re
from collections.abc import Iterator

from responses_relay.core.config import Api
from responses_relay.core.exchange import Exchange
from responses_relay.core.reply.outcome import Cut
from responses_relay.core.wire import coding, sse

# Nearly every chunk is some whole `….delta` events, which tell the observer nothing. This matches
# only those that are flat, valid JSON of that one type, so skipping them cannot change a count.
_NAME = rb"response\.[a-z_]++\.delta"
_STRING = rb'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_MEMBER = rb'"(?!type")[a-z_]++": ?(?:%b|0|[1-9][0-9]{0,15}|\[\]|null)' % _STRING
_DELTA = rb'\{(?:%b, ?)*+"type": ?"%b"(?:, ?%b)*+\}' % (_MEMBER, _NAME, _MEMBER)
_ONLY_DELTAS = re.compile(rb"(?:(?:event: %b\n)?data: %b\n\n)++" % (_NAME, _DELTA))


class Stream:
    """After any call: stop if the exchange is `refused`. If it is `unsaved`, save and `resume`."""

    def __init__(self, exchange: Exchange, content_coding: str) -> None:
        self._exchange = exchange
        self._coding = content_coding
        self._decoder = coding.Decoder(content_coding) if content_coding else None
        self._encoder: coding.Encoder | None = None
        self._framer = sse.Framer(exchange.config.max_event)
        self._edits = exchange.edits_reply
        self._blind = False
        self._may_skip = False
        self._unwritten = bytearray()  # When editing: decoded, and not yet in `_out`.
        self._out = bytearray()
        self._pieces: Iterator[bytes] = iter(())
        self._work: Iterator[None] = iter(())

    def feed(self, chunk: bytes) -> bytes:
        """What to send on now."""
        if self._may_skip and self._tells_nothing(chunk):
            return chunk
        self._may_skip = False
        if not self._edits:
            self._out += chunk
        self._pieces = self._decode(self._decoder, chunk) if self._decoder else iter((chunk,))
        self._work = self._read()
        return self.resume()

    def _tells_nothing(self, chunk: bytes) -> bool:
        if len(chunk) > self._exchange.config.max_event or not _ONLY_DELTAS.fullmatch(chunk):
            return False
        return chunk.isascii() or chunk.decode(errors="ignore").encode() == chunk

    def resume(self) -> bytes:
        for _ in self._work:
            return b""
        if self._exchange.holding:
            if len(self._out) > self._exchange.config.max_event:
                self._exchange.refuse("too much came before its first event")
            return b""
        begun = self._exchange.api is Api.RESPONSES and self._exchange.first_event is not None
        self._may_skip = begun and self._framer.at_rest and not self._coding
        out = bytes(self._out)
        self._out.clear()
        return out

    def end(self, cut: Cut | None = None, clean: bool = True) -> bytes:
        """The rest. `clean` if the body came to its end; `cut` if something else is the cause."""
        exchange = self._exchange
        if clean and exchange.first_event is not None:
            exchange.refuse("the reply does not name its parent")
        where = Cut.INSIDE_EVENT if self._framer.inside_event else Cut.BETWEEN_EVENTS
        exchange.end(Cut.UNREADABLE if self._blind else cut or where)
        self._stop_reading()
        if self._encoder and self._decoder:
            self._out += self._encoder.finish() if self._decoder.finished else self._encoder.flush()
        self._encoder, self._work = None, iter(())
        return self.resume()

    def give_up(self) -> bytes:
        """After a fault: hand over what is held, and let the rest through unread."""
        self._stop_reading()
        self._work = self._read()
        return self.resume()

    def _stop_reading(self) -> None:
        self._exchange.refuse("its reply could not be read")
        self._blind = True
        self._write(bytes(self._unwritten), len(self._unwritten))

    def _decode(self, decoder: coding.Decoder, chunk: bytes) -> Iterator[bytes]:
        try:
            yield from decoder.feed(chunk)
        except coding.Undecodable:
            self._stop_reading()
            self._decoder, self._encoder, self._coding = None, None, ""
            yield chunk

    def _read(self) -> Iterator[None]:
        """Stops at each point where the exchange needs its driver."""
        exchange, edits = self._exchange, self._edits
        for piece in self._pieces:
            if self._blind:
                self._write(piece if edits else b"", 0)
                continue
            if edits:
                self._unwritten += piece
            for frame in self._framer.feed(piece):
                if isinstance(frame, sse.Event):
                    event = exchange.see_event(frame.data, frame.name)
                elif isinstance(frame, sse.ErrorField):
                    exchange.see_error_field(frame.value)
                elif isinstance(frame, sse.Oversized):
                    exchange.see_oversized()
                if exchange.unsaved or exchange.refused:
                    yield
                if edits and isinstance(frame, sse.Event):
                    data = exchange.show_event(frame.data, event)
                    shown = frame.raw if data is frame.data else frame.with_data(data)
                    self._write(shown, len(frame.raw))
                elif edits and isinstance(frame, bytes):
                    self._write(frame, len(frame))
        if self._encoder:
            self._out += self._encoder.flush()

    def _write(self, data: bytes, in_place_of: int) -> None:
        del self._unwritten[:in_place_of]
        if self._coding and data:
            self._encoder = self._encoder or coding.encoder(self._coding)
            data = self._encoder.write(data)
        self._out += data

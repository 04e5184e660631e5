"""A streamed reply on its way to the client: decoded, translated, framed, and held or written.

Once its attempt is accepted, a stream that no rule edits goes on chunk by chunk as it came.
Otherwise each event goes on when it is whole, in the coding that the client was told. A body that
turns out to be no events at all is read whole at its end, and the client gets it unchanged.
"""

import re
from collections.abc import Iterator

from responses_relay.api import coding, other_replies, sse
from responses_relay.api.endpoints import Api
from responses_relay.api.events import Ended, Event, Filler, Received, Unread
from responses_relay.api.outcome import Cut
from responses_relay.dialects.base import StreamTranslator
from responses_relay.exchange.attempt import Attempt
from responses_relay.exchange.commands import AttemptCommands, Deliver, Hold, Resend
from responses_relay.exchange.stream_opening import StreamOpening

# Nearly every chunk is some whole `….delta` events, which tell the observer nothing. This matches
# only those that are flat, valid JSON of that one type, so skipping them cannot change a count.
_NAME = rb"response\.[a-z_]++\.delta"
_STRING = rb'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_MEMBER = rb'"(?!type")[a-z_]++": ?(?:%b|0|[1-9][0-9]{0,15}|\[\]|null)' % _STRING
DELTA_EVENT = rb'\{(?:%b, ?)*+"type": ?"(%b)"(?:, ?%b)*+\}' % (_MEMBER, _NAME, _MEMBER)
_ONLY_DELTAS = re.compile(rb"(?:(?:event: %b\n)?data: %b\n\n)++" % (_NAME, DELTA_EVENT))
_LATER_DELTAS = re.compile(rb"\n\n(%b)" % _ONLY_DELTAS.pattern)
_MOST_HELD = 64 * 1024


class Stream:
    """Reads one attempt's stream. `Deliver` and `Hold` carry bytes in no coding, unless `as_is`."""

    def __init__(
        self,
        attempt: Attempt,
        content_coding: str = "",
        translator: StreamTranslator | None = None,
        continues: bool = False,
    ) -> None:
        """`continues` if the client already has the head of an earlier attempt."""
        exchange = attempt.admitted.exchange
        self._attempt = attempt
        self._translator = translator
        self._opening = StreamOpening() if translator else None
        self._decoder = coding.Decoder(content_coding) if content_coding else None
        self._max_event = exchange.config.max_event
        self._gate = other_replies.StreamGate(self._max_event)
        self._framer = sse.Framer(self._max_event)
        self._has_text_deltas = exchange.api is Api.RESPONSES
        self._edits = attempt.admitted.storage is not None
        self._by_event = self._edits or attempt.holds_events
        self.as_is = not (self._by_event or translator or continues)
        """The client gets the upstream's very bytes, in their coding and of their length."""
        self._pieces: Iterator[bytes | None] = iter(())  # What is left of the chunk in hand.
        self._unwritten = bytearray()  # What has come, and has not gone on.
        self._has_stopped_reading = False
        self._accepted = False

    def skips(self, chunk: bytes) -> bool:
        """Whether `feed` would do nothing with this chunk but deliver it."""
        return not (self._decoder or self._translator) and self._tells_nothing(chunk)

    def feed(self, chunk: bytes) -> AttemptCommands:
        self._pieces = self._decoded(chunk)
        yield from self._read_pieces()
        if self.as_is:
            yield Deliver(chunk)

    def _read_pieces(self) -> AttemptCommands:
        for piece in self._pieces:
            if piece is None:
                yield from self._stop_reading(Ended(Cut.UNREADABLE, clean=True))
                self.as_is = True
            else:
                yield from self._read_upstream(self._gate.feed(piece))

    def _read_upstream(self, piece: bytes) -> AttemptCommands:
        if self._opening and piece:
            return self._read_opening(self._opening, piece)
        if self._translator and piece:
            return self._read(self._translator.feed(piece))
        return self._read(piece)

    def _read_opening(self, opening: StreamOpening, piece: bytes) -> AttemptCommands:
        """Nothing is translated until it is known that no other form of the request is needed."""
        opening.feed(piece)
        if opening.is_over:
            yield from self._end_opening(opening)
        elif piece.startswith(b":"):
            yield Hold(sse.KEEPALIVE)

    def _end_opening(self, opening: StreamOpening) -> AttemptCommands:
        assert self._translator
        self._opening = None
        if opening.error and (yield from self._attempt.receive_opening_error(opening.error)):
            self._has_stopped_reading = True
        elif opening.data:
            yield from self._read(self._translator.feed(opening.data))

    def end(self, cut: Cut | None = None, clean: bool = True) -> AttemptCommands:
        """End the stream: `clean` if the body came to its end, `cut` if there is another cause."""
        body = self._gate.open()
        is_translatable = self._translator and other_replies.opens_object(body)
        if cut is None and other_replies.is_other(body) and not is_translatable:
            self._keep_unwritten(body)
            yield from self._stop_reading(Ended(Cut.UNREADABLE, clean, body))
            return
        if body:
            yield from self._read_upstream(body)
        if self._opening and not self._has_stopped_reading:
            yield from self._end_opening(self._opening)
        if self._translator and not self._has_stopped_reading:
            yield from self._read(self._translator.end(clean))
        if cut is None and self._framer.inside_event:
            cut = Cut.INSIDE_EVENT
        yield from self._stop_reading(Ended(cut or Cut.BETWEEN_EVENTS, clean))

    def give_up(self, chunk: bytes) -> AttemptCommands:
        """After a fault with this chunk: hand over what is held, and let the rest through."""
        if self.as_is:
            yield Deliver(chunk)
        yield from self._stop_reading(Ended(Cut.UNREADABLE, clean=True))
        yield from self._read_pieces()

    def _stop_reading(self, ended: Ended) -> AttemptCommands:
        self._has_stopped_reading = True
        self._keep_unwritten(self._gate.open())
        rest = self._take_unwritten()
        commands = list(self._attempt.receive(ended))
        if rest and not any(isinstance(command, Resend) for command in commands):
            yield Deliver(rest)
        yield from commands

    def _keep_unwritten(self, data: bytes) -> None:
        if not self.as_is:
            self._unwritten += data

    def _take_unwritten(self) -> bytes:
        rest = bytes(self._unwritten)
        self._unwritten.clear()
        return rest

    def _decoded(self, chunk: bytes) -> Iterator[bytes | None]:
        """The chunk's decoded pieces, and then None if the coding turns out to be broken."""
        if self._decoder is None:
            yield chunk
            return
        try:
            yield from self._decoder.feed(chunk)
        except coding.Undecodable:
            self._decoder = None
            yield None

    def _read(self, piece: bytes) -> AttemptCommands:
        # A fault drops the later parts, which is harmless only where the chunk goes on as it came.
        for part in _cut_round_deltas(piece) if self.as_is else [piece]:
            yield from self._read_part(part)

    def _read_part(self, piece: bytes) -> AttemptCommands:
        if self._has_stopped_reading or self._tells_nothing(piece):
            if not self.as_is:
                yield Deliver(piece)
        else:
            self._keep_unwritten(piece)
            for frame in self._framer.feed(piece):
                yield from self._receive(frame)
        if self._accepted and not self._edits:
            self._by_event = False
        if self._unwritten and not self._by_event:
            yield Deliver(self._take_unwritten())

    def _tells_nothing(self, piece: bytes) -> bool:
        if not (self._accepted and self._has_text_deltas and self._framer.at_rest):
            return False
        if self._attempt.busy.can_repeat:  # A delta would be the first output, which ends that.
            return False
        if len(piece) > self._max_event or not _ONLY_DELTAS.fullmatch(piece):
            return False
        return piece.isascii() or piece.decode(errors="ignore").encode() == piece

    def _receive(self, frame: sse.Frame) -> AttemptCommands:
        received, raw = _received_in(frame)
        passed = False
        for command in self._attempt.receive(received):
            if not isinstance(command, Deliver | Hold):
                yield command
                continue
            passed = True
            if isinstance(command, Deliver) and isinstance(received, Event):
                self._accepted = True
            if not self._by_event:
                continue
            if isinstance(frame, sse.Message) and command.data is not frame.data:
                yield type(command)(frame.with_data(command.data))
            else:
                yield type(command)(raw)
        if self._by_event:
            del self._unwritten[: len(raw)]
        if not passed:  # The client is to wait through a reply that it does not get.
            yield Hold(sse.KEEPALIVE)


def _cut_round_deltas(piece: bytes) -> list[bytes]:
    """The piece in parts, so that deltas are skipped also where they come with other events."""
    run = _LATER_DELTAS.search(piece)
    if run is None or run.end() == len(piece):
        return [piece]
    return [piece[: run.start(1)], run[1], piece[run.end() :]]


def _received_in(frame: sse.Frame) -> tuple[Received, bytes]:
    """What a frame is to an attempt, and the bytes of the stream that it accounts for."""
    match frame:
        case sse.Message():
            return Event.read(frame.data, frame.name), frame.raw
        case sse.ErrorField():
            return Event.read(frame.value, b"error"), b""
        case sse.Oversized():
            return Unread(oversized=True), b""
        case _:
            return Filler(frame), frame


class Outbox:
    """What the client is to get of a stream. It outlasts an attempt once it has begun."""

    def __init__(self, content_coding: str) -> None:
        self.begun = False
        """The client has the head, or is about to."""
        self.coding = content_coding
        self._encoder: coding.Encoder | None = None
        self._held = b""
        self._ready: list[bytes] = []

    def hold(self, data: bytes) -> None:
        self._held += data
        if self.begun or len(self._held) > _MOST_HELD:
            self.deliver(b"")

    def deliver(self, data: bytes, encoded: bool = False) -> None:
        """Data that is not `encoded` gets the coding that the head names."""
        data = self._held + data
        self._held = b""
        self.begun = True
        if data and self.coding and not encoded:
            self._encoder = self._encoder or coding.encoder(self.coding)
            data = self._encoder.write(data)
        self._ready.append(data)

    def take(self, last: bool) -> bytes:
        if self._encoder and last:
            self._ready.append(self._encoder.finish())
            self._encoder = None
        elif self._encoder and self._ready:
            self._ready.append(self._encoder.flush())
        data = b"".join(self._ready)
        self._ready.clear()
        return data

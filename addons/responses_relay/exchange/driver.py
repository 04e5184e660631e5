"""The one way through for an HTTP request: what is sent, what is held, and what is sent again.

Whoever carries the traffic tells the driver what has happened, and carries out its commands:

    start → a Send, Supply or Refuse
    see_head, then open → a Streaming, or None to have the reply buffered
    see_chunk … see_end, or see_body → Write, Edit, Wait, End …
    finish → the Record

After a `StartOver`, its dispatch stands in the place of `start`, and the rest follows again.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from responses_relay.api import coding
from responses_relay.api.coding import Body
from responses_relay.api.errors import FAULT, ApiError
from responses_relay.api.events import Ended, Head, Lost, Transport, Whole, is_stream, says_sse
from responses_relay.api.outcome import Cut
from responses_relay.delta.misses import Cause, Miss
from responses_relay.dialects.base import Reply
from responses_relay.exchange import admission
from responses_relay.exchange.admission import Admitted, Exchange
from responses_relay.exchange.attempt import Attempt, first_attempt, save
from responses_relay.exchange.bridge import Bridge, BridgedRequest, Dialer
from responses_relay.exchange.commands import (
    AttemptCommands,
    Commands,
    Deliver,
    Dispatch,
    Edit,
    End,
    Hold,
    Refuse,
    Resend,
    Save,
    Send,
    StartOver,
    Translate,
    Wait,
    Write,
)
from responses_relay.exchange.record import Decision, Record
from responses_relay.exchange.services import Services
from responses_relay.exchange.sources import ReplyHead
from responses_relay.exchange.states import Stage
from responses_relay.exchange.stream import LateError, Outbox, Stream
from responses_relay.support import worker

_TOO_LARGE = ApiError(
    502,
    "The upstream's reply is over relay_max_request, so it cannot be translated.",
    "bad_gateway",
    "api_error",
)


@dataclass(frozen=True, slots=True)
class Streaming:
    """How a reply goes to the client as it arrives."""

    as_is: bool
    """Its length stays."""
    continues: bool
    """The client already has the head of an earlier attempt, and gets no other."""
    translated: bool
    """It becomes SSE in no coding."""
    held: bool
    """Its head waits for the first `Write`. After `MOST_HOLD` seconds, call `stop_holding`."""


class Driver:
    def __init__(self, services: Services, exchange: Exchange) -> None:
        self.exchange = exchange
        self.starting_over = False
        """The reply in hand is of an attempt that has been given up."""
        self._services = services
        self._attempt: Attempt | None = None
        self._bridged: BridgedRequest | None = None
        self._reader: Stream | LateError | None = None
        self._outbox: Outbox | None = None
        self._first_error: Reply | None = None
        self._delivered: list[bytes] = []  # Of a reply that was buffered.
        self._is_read = False
        self._is_own_answer = False
        self._record: Record | None = None

    @property
    def attempt(self) -> Attempt:
        """An exchange that ends before its first attempt has one that sent nothing."""
        if self._attempt is None:
            self._attempt = self._only_reading(admission.watched(self.exchange, Decision.WHOLE))
        return self._attempt

    # The request.

    async def start(
        self, cache_key: str | None = None, bridge: tuple[Bridge, Dialer] | None = None
    ) -> Dispatch:
        admitted = await admission.admit(self._services, self.exchange, cache_key)
        if admitted.refusal:
            self._attempt = self._only_reading(admitted)
            return Refuse(admitted.refusal)
        if bridge and admitted.plan and admitted.plan.suits_bridge:
            self._bridged = BridgedRequest(self._services, admitted, admitted.plan, *bridge)
            begun = await self._bridged.first_attempt()
            if begun:
                self._attempt, supply = begun
                return supply
            admitted = replace(admitted, remark=self._bridged.obstacle)
        begin = partial(first_attempt, self._services, admitted, Transport.HTTP)
        self._attempt, send = await worker.run(begin, admitted.large)
        return send

    def watch(self, decision: Decision) -> None:
        """In place of `start`, when the reply comes from a recording or from another addon."""
        self._attempt = self._only_reading(admission.watched(self.exchange, decision))

    def refuse(self, error: ApiError) -> Refuse:
        """In place of `start`."""
        self._attempt = self._only_reading(admission.refused(self.exchange, error))
        return Refuse(error)

    def let_through(self) -> None:
        """After a fault in `start`: the request goes on as the client sent it."""
        admitted = admission.watched(self.exchange, Decision.WHOLE, Miss.of(Cause.FAULT))
        self._attempt = Attempt(self._services, admitted, Transport.HTTP, Send(b""))

    def _only_reading(self, admitted: Admitted) -> Attempt:
        return Attempt(self._services, admitted, Transport.HTTP)

    def _start_over(self, dispatch: Callable[[], Awaitable[Dispatch]]) -> StartOver:
        self.starting_over = True
        if self._outbox and not self._outbox.begun:
            self._outbox = None
        return StartOver(partial(self._begin_again, dispatch))

    async def _begin_again(self, dispatch: Callable[[], Awaitable[Dispatch]]) -> Dispatch:
        self.starting_over = False
        self._reader = None
        self._is_read = False
        try:
            return await dispatch()
        except Exception as error:
            self._services.report_fault(error)
            return await self._answer(Refuse(FAULT))

    async def _resend(self) -> Dispatch:
        replaced = self.attempt
        if self._bridged and replaced.changes_form:
            self._bridged.leave()
        elif self._bridged:
            begun = await self._bridged.next_attempt(replaced)
            if begun:
                self._attempt, supply = begun
                return supply
        again = partial(replaced.again, Transport.HTTP)
        self._attempt, send = await worker.run(again, replaced.admitted.large)
        return send

    async def _answer(self, refuse: Refuse) -> Dispatch:
        self._is_own_answer = True
        return refuse

    # A reply that arrives in parts.

    def see_head(self, head: ReplyHead) -> Commands:
        begun = self._bridged is not None and self._bridged.has_begun
        return self._follow(self.attempt.receive(Head(head.status, begun)))

    def open(self, head: ReplyHead) -> Streaming | None:
        """None if the reply is to be buffered, and then given to `see_body`."""
        attempt = self.attempt
        dialects = attempt.admitted.dialects
        content_coding = coding.coding_of(head.headers.get("content-encoding", ""))
        continues = self._outbox is not None
        translator = None
        if not continues and self._must_see_whole(head):
            return None
        if is_stream(head.status, head.headers, self.exchange.streamed):
            if dialects:
                translator = dialects.stream()
            if dialects and not translator:
                return None
            self._reader = Stream(attempt, content_coding, translator, continues)
        elif continues:
            self._reader = LateError(attempt, head.status, content_coding)
        else:
            return None

        if translator:
            content_coding = ""
        self._outbox = self._outbox or Outbox(content_coding)
        is_overdue = self._bridged is not None and self._bridged.is_overdue
        held = attempt.machine.stage is Stage.CHECKING and not is_overdue
        if not held:
            self._outbox.deliver(b"")
        return Streaming(self._reader.as_is, continues, translator is not None, held)

    def _must_see_whole(self, head: ReplyHead) -> bool:
        """Before chat completions are known to exist, a page that says 200 may be anything."""
        if self._first_error_to_give() and not says_sse(head.headers):
            return True
        return self.attempt.admitted.needs_whole_reply

    def _first_error_to_give(self) -> Reply | None:
        """The reply from `/responses` while chat has done no better, or why chat cannot."""
        forms = self.attempt.admitted.forms
        if forms and forms.refusal:
            return Reply(forms.refusal.status, forms.refusal.body())
        if forms and forms.missing_endpoint:
            return self._first_error
        return None

    def skips(self, chunk: bytes) -> bool:
        """Whether `see_chunk` would do nothing with this chunk but write it."""
        if self._reader is None or self._outbox is None or self._outbox.coding:
            return False
        return self._reader.skips(chunk)

    def see_chunk(self, chunk: bytes) -> Commands:
        if self._reader:
            yield from self._follow(self._reader.feed(chunk), chunk)
            yield from self._write()
        else:
            yield Write(chunk)

    def stop_holding(self) -> Commands:
        """The first event is late. The head goes through, and a resend continues its stream."""
        if self._outbox and not (self._outbox.begun or self.starting_over):
            self._outbox.deliver(b"")
            yield from self._write()

    def see_end(self, cut: Cut | None = None, clean: bool = True) -> Commands:
        """`clean` if the body came to its end; `cut` if something else is the cause."""
        if self._is_read and clean:
            return
        self._is_read = True
        if self._reader:
            yield from self._follow(self._reader.end(cut, clean))
        else:
            yield from self._follow(self.attempt.receive(Ended(cut or Cut.NO_REPLY)))
        yield from self._write(last=clean)

    def see_no_reply(self, problem: str) -> Commands:
        """A dialect may have an answer of its own. If there is no command, call `see_end`."""
        dialects = self.attempt.admitted.dialects
        if dialects is None or self._outbox:
            return
        error = dialects.no_reply(problem)
        forms = self.attempt.admitted.forms
        if forms and forms.missing_endpoint:
            error = forms.missing_endpoint.as_error()
        if error:
            yield self._start_over(partial(self._answer, Refuse(error, closes=True)))

    def see_lost_socket(self) -> Commands:
        return self._follow(self.attempt.receive(Lost()))

    # A reply that was buffered.

    def see_body(self, head: ReplyHead, body: Body) -> Commands:
        if self._is_read:
            return
        self._is_read = True
        dialects = self.attempt.admitted.dialects
        given = Reply(head.status, body.data, says_sse(head.headers))
        reply = given
        if dialects and not self._is_own_answer:
            reply = dialects.reply(given)
        streamed = reply.streamed
        if reply is given:
            streamed = is_stream(head.status, head.headers, self.exchange.streamed)

        self._delivered = []
        yield from self._follow(self._read_body(reply.status, reply.body, streamed))
        if self.starting_over:
            content_type = head.headers.get("content-type")
            self._first_error = replace(given, content_type=content_type)
            return
        first_error = self._first_error_to_give()
        if first_error and not self._is_own_answer:
            yield Translate(first_error)
            return
        shown = reply.body
        if reply.body and self._delivered:
            shown = b"".join(self._delivered)
        if reply is not given:
            yield Translate(Reply(reply.status, shown, reply.streamed))
        elif shown and shown != body.data:
            yield Edit(body.encode(shown))

    def _read_body(self, status: int, data: bytes | None, streamed: bool) -> AttemptCommands:
        if streamed and data is not None:
            stream = Stream(self.attempt)
            yield from stream.feed(data)
            yield from stream.end()
        else:
            yield from self.attempt.receive(Whole(status, data))

    def see_large_body(self, head: ReplyHead) -> Commands:
        """It has outgrown the buffer. Unless the driver starts over, it passes unread."""
        if self.attempt.admitted.dialects:
            yield self._start_over(partial(self._answer, Refuse(_TOO_LARGE)))
            return
        yield from self._follow(self.attempt.receive(Whole(head.status, None)))
        if not self.starting_over:
            self._outbox = Outbox("")
            self._outbox.deliver(b"")

    # The attempt's commands.

    def _follow(self, commands: AttemptCommands, chunk: bytes = b"") -> Commands:
        """After a fault, the reply passes unread."""
        try:
            yield from self._carry_out(commands)
            return
        except Exception as error:
            self._services.report_fault(error)
        try:
            if self._reader:
                yield from self._carry_out(self._reader.give_up(chunk))
            else:
                yield from self._carry_out(self.attempt.receive(Ended(Cut.UNREADABLE, clean=True)))
        except Exception as error:
            self._services.report_fault(error)

    def _carry_out(self, commands: AttemptCommands) -> Commands:
        outbox = self._outbox
        for command in commands:
            match command:
                case Deliver(data) if outbox:
                    outbox.deliver(data, encoded=self._reader is None or self._reader.as_is)
                case Deliver(data):
                    self._delivered.append(data)
                case Hold(data) if outbox:
                    outbox.hold(data)
                case Save():
                    yield Wait(partial(save, self._services, command))
                case Wait():
                    yield command
                case Resend():
                    yield self._start_over(self._resend)
                    return
                case End():
                    self._record = command.record
                    if self._bridged and command.checkpoints:
                        self._bridged.release(command.checkpoints)
                    yield command

    def _write(self, last: bool = False) -> Commands:
        if self._outbox and self._outbox.begun and not self.starting_over:
            yield Write(self._outbox.take(last), last)

    def finish(self) -> Record:
        """Let go of everything. Events that came after the `End` may have added to the record."""
        if self._bridged:
            self._bridged.finish(as_chat=self.attempt.admitted.is_chat)
        if self._record and self.attempt.is_described_by(self._record):
            return self._record
        return self.attempt.record()

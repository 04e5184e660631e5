"""The one way through for an HTTP request: what is sent, what is held, and what is sent again.

Whoever carries the traffic tells the driver what has happened, and carries out its commands:

    start → a Send, Supply or Refuse
    see_head, then open → a Streaming, or None to have the reply buffered
    see_chunk … see_end, or see_body → Write, Edit, Wait, End …
    finish → the Record

After a `StartOver`, its dispatch stands in the place of `start`, and the rest follows again. If
that is a `Postpone`, its wait is the source of the reply, and ends in `see_wait_over`. For as long
as the driver `needs_keepalive`, call `keep_alive` once a second.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from responses_relay.api.coding import Body
from responses_relay.api.errors import FAULT, ApiError
from responses_relay.api.events import Ended, Head, Lost, Transport, Whole, is_stream, says_sse
from responses_relay.api.outcome import Cut
from responses_relay.delta.bridge_choice import suits_bridge
from responses_relay.delta.misses import Cause, Miss
from responses_relay.dialects.base import Reply
from responses_relay.exchange import admission, keep_alive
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
    Postpone,
    Refuse,
    Resend,
    Save,
    Send,
    StartOver,
    Translate,
    Wait,
    Withhold,
    Write,
)
from responses_relay.exchange.late_reply import LateReply, rest_of_stream
from responses_relay.exchange.record import Decision, Record
from responses_relay.exchange.services import Services
from responses_relay.exchange.sources import ReplyHead
from responses_relay.exchange.states import HOLDING
from responses_relay.exchange.stream import Outbox, Stream
from responses_relay.exchange.waits import STOPPING, BusyWait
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
        self._reader: Stream | None = None
        self._late: LateReply | None = None
        self._wait: BusyWait | None = None
        self._withheld: list[bytes] = []
        self._outbox: Outbox | None = None
        self._first_error: Reply | None = None
        self._delivered: list[bytes] = []  # Of a reply that was buffered.
        self._is_read = False
        self._is_own_answer = False
        self._record: Record | None = None

    @property
    def attempt(self) -> Attempt:
        """The latest attempt. An exchange that has made none has one that sent nothing."""
        if self._attempt is None:
            self._attempt = self._only_reading(admission.watched(self.exchange, Decision.WHOLE))
        return self._attempt

    @property
    def has_sent_head(self) -> bool:
        return self._outbox is not None and self._outbox.begun

    # The request.

    async def start(
        self, cache_key: str | None = None, bridge: tuple[Bridge, Dialer] | None = None
    ) -> Dispatch:
        admitted = await admission.admit(self._services, self.exchange, cache_key)
        if admitted.refusal:
            self._attempt = self._only_reading(admitted)
            return Refuse(admitted.refusal)
        if bridge and admitted.plan and suits_bridge(admitted.plan):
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
        self._withheld = []
        if self._outbox and not self._outbox.begun:
            self._outbox = None
        return StartOver(partial(self._begin_again, dispatch))

    async def _begin_again(self, dispatch: Callable[[], Awaitable[Dispatch]]) -> Dispatch:
        self.starting_over = False
        self._reader = None
        self._late = None
        self._wait = None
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

    # A pause for a busy server.

    async def _postpone(self, postpone: Postpone) -> Dispatch:
        self._wait = postpone.wait
        if self._bridged:
            self._bridged.leave()
        if not self._outbox:
            self._wait.opens_stream_at = keep_alive.head_is_due(self.exchange)
        return postpone

    def see_wait_over(self, begin: Callable[[], Awaitable[Dispatch]]) -> Commands:
        """Send the request again. After an injected fault, `begin` dispatches it as a new one."""
        if self._services.is_stopping:
            yield self._start_over(partial(self._answer, self.refuse(STOPPING)))
        elif self.attempt.admitted.decision is Decision.INJECTED:
            yield self._start_over(begin)
        else:
            yield self._start_over(self._resend)

    @property
    def needs_keepalive(self) -> bool:
        return self.has_sent_head and self.attempt.needs_keepalive

    def keep_alive(self) -> Commands:
        if not (self._outbox and self.needs_keepalive):
            return
        if self.attempt.accept_if_late():
            self._deliver(b"")
        else:
            self._outbox.hold(keep_alive.in_stream(self.exchange))
        yield from self._write()

    # A reply that arrives in parts.

    def see_head(self, head: ReplyHead) -> Commands:
        begun = self._bridged is not None and self._bridged.has_begun
        self.attempt.busy.headers = head.headers
        if self._bridged and self._bridged.has_output:
            self.attempt.busy.can_repeat = False
        return self._follow(self.attempt.receive(Head(head.status, begun)))

    def open(self, head: ReplyHead) -> Streaming | None:
        """None if the reply is to be buffered, and then given to `see_body`."""
        continues = self._outbox is not None
        if self._wait:
            self._outbox = Outbox("")
            self._outbox.deliver(b"")
            return Streaming(as_is=False, continues=False, translated=False, held=False)
        streaming = self._open_stream(head, continues)
        if streaming or not continues:
            return streaming
        self._late = LateReply(head, self.exchange.config.max_request)
        return Streaming(as_is=False, continues=True, translated=False, held=False)

    def _open_stream(self, head: ReplyHead, continues: bool) -> Streaming | None:
        attempt = self.attempt
        if self._must_see_whole(head):
            return None
        if not is_stream(head.status, head.headers, self.exchange.streamed):
            return None
        dialects = attempt.admitted.dialects
        translator = dialects.stream() if dialects else None
        if dialects and not translator:
            return None
        self._reader = Stream(attempt, head.coding, translator, continues)
        self._outbox = self._outbox or Outbox("" if translator else head.coding)
        is_overdue = self._bridged is not None and self._bridged.is_overdue
        may_be_replaced = attempt.machine.stage in HOLDING or bool(self._first_error_to_give())
        held = may_be_replaced and not (is_overdue or continues)
        if not held:
            self._outbox.deliver(b"")
        return Streaming(self._reader.as_is, continues, translator is not None, held)

    def _must_see_whole(self, head: ReplyHead) -> bool:
        """Whether the reply must be buffered, even if it is a stream.

        Before chat completions are known to exist, a page that says 200 may be anything.
        """
        if self._first_error_to_give() and not says_sse(head.headers):
            return True
        return self.attempt.admitted.needs_whole_reply

    def _first_error_to_give(self) -> Reply | None:
        """The reply from `/responses` while chat has done no better, or why chat cannot."""
        forms = self.attempt.admitted.forms
        if forms and forms.refusal:
            return Reply(forms.refusal.status, forms.refusal.body())
        if forms and forms.missing_endpoint and not self._has_waited_in_vain:
            first = forms.missing_endpoint  # One from inside a stream has no reply of its own.
            return self._first_error or Reply(first.status or 502, first.body)
        return None

    @property
    def _has_waited_in_vain(self) -> bool:
        return self.exchange.waits is not None and self.attempt.busy.is_turned_away

    def skips(self, chunk: bytes) -> bool:
        """Whether `see_chunk` would do nothing with this chunk but write it."""
        if self._reader is None or self._outbox is None or self._outbox.coding:
            return False
        return self._reader.skips(chunk)

    def see_chunk(self, chunk: bytes) -> Commands:
        if self._reader:
            yield from self._follow(self._reader.feed(chunk), chunk)
            yield from self._write()
        elif self._late:
            self._late.feed(chunk)
        else:
            yield Write(chunk)

    def stop_holding(self) -> Commands:
        """The first event is late. The head goes through, and a resend continues its stream."""
        if self._outbox and not (self._outbox.begun or self.starting_over):
            self._outbox.deliver(b"")
            yield from self._write()

    def see_end(self, cut: Cut | None = None, clean: bool = True) -> Commands:
        """End the reply: `clean` if the body came to its end, `cut` if there is another cause."""
        if self._is_read and clean:
            return
        if self._late and clean:
            yield from self.see_body(self._late.head, self._late.body())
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
        given = Reply(head.status, body.data, says_sse(head.headers))
        reply = self._translated(given)
        streamed = reply.streamed
        if reply is given:
            streamed = is_stream(head.status, head.headers, self.exchange.streamed)
        status = reply.status
        if self._outbox and status < 400 and not (streamed and reply.body):
            status = 502  # The stream that the client has begun can take nothing but events.

        self._delivered = []
        was_chat = self.attempt.admitted.is_chat
        yield from self._follow(self._read_body(status, reply.body, streamed))
        if self.starting_over:
            if self.attempt.changes_form and not was_chat:
                content_type = head.headers.get("content-type")
                self._first_error = replace(given, content_type=content_type)
            return
        first_error = None if self._is_own_answer else self._first_error_to_give()
        shown = reply.body
        if reply.body and self._delivered:
            shown = b"".join(self._delivered)
        if self._outbox:
            last = first_error or Reply(status, shown, streamed and status < 400)
            self._outbox.deliver(rest_of_stream(last, self.exchange.api))
            yield from self._write(last=True)
        elif first_error:
            yield Translate(first_error)
        elif reply is not given:
            yield Translate(Reply(reply.status, shown, reply.streamed))
        elif shown and shown != body.data:
            yield Edit(body.encode(shown))

    def _translated(self, given: Reply) -> Reply:
        dialects = self.attempt.admitted.dialects
        return dialects.reply(given) if dialects and not self._is_own_answer else given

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
        """Carry out an attempt's commands. After a fault, the reply passes unread."""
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
        for command in commands:
            match command:
                case Deliver(data):
                    self._deliver(data)
                case Withhold(data):
                    self._withheld.append(data)
                case Hold(data) if self._outbox and self._reader:
                    self._outbox.hold(data)
                case Save():
                    yield Wait(partial(save, self._services, command))
                case Wait():
                    yield command
                case Resend(first):
                    dispatch = partial(self._postpone, first) if first else self._resend
                    yield self._start_over(dispatch)
                    return
                case End():
                    if self._withheld:
                        self._deliver(b"")
                    self._record = command.record
                    if self._bridged and command.checkpoints:
                        self._bridged.release(command.checkpoints)
                    yield command

    def _deliver(self, data: bytes) -> None:
        if self._withheld:
            data = b"".join([*self._withheld, data])
            self._withheld = []
        if self._outbox and self._reader:
            self._outbox.deliver(data, encoded=self._reader.as_is)
        else:
            self._delivered.append(data)

    def _write(self, last: bool = False) -> Commands:
        if self._outbox and self._outbox.begun and not self.starting_over:
            yield Write(self._outbox.take(last), last)

    def finish(self) -> Record:
        """Let go of everything. Events that came after the `End` may have added to the record."""
        if self._wait:
            self._wait.is_given_up = True
        if self._bridged:
            self._bridged.finish(as_chat=self.attempt.admitted.is_chat)
        if self._record and self.attempt.is_described_by(self._record):
            return self._record
        return self.attempt.record()

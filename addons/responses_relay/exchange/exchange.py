"""One request, from plan to outcome. HTTP, sockets, the bridge, dry runs and replay all drive this.

    screen → wanted → (the state is read) → recall → start → receive … → report

`start` gives what to send. `receive` takes each event of the reply and gives the commands for it,
by the table in `attempt.py`.
"""

from collections.abc import Iterator
from functools import cached_property, partial

from responses_relay.api import credentials, pacing
from responses_relay.api.caller import Caller
from responses_relay.api.coding import Body
from responses_relay.api.config import Api, Config, Policy, Transport
from responses_relay.api.errors import ApiError
from responses_relay.api.events import Event, Filler, Received, Unread, Whole
from responses_relay.api.items import History
from responses_relay.api.jsontext import Unparsable
from responses_relay.api.observer import Observer, ResponsesObserver, observer_for
from responses_relay.api.outcome import Result
from responses_relay.api.request import Request
from responses_relay.delta import checkpoints
from responses_relay.delta.check import Check
from responses_relay.delta.checkpoints import Checkpoints, Delta
from responses_relay.delta.misses import Cause, Miss, opening_of
from responses_relay.delta.plan import Plan, Recorded, Socket
from responses_relay.dialects.base import Stack, Untranslatable
from responses_relay.exchange import outgoing
from responses_relay.exchange.attempt import Attempt, State
from responses_relay.exchange.commands import Commands, End, Save, Send
from responses_relay.exchange.context import Context
from responses_relay.exchange.retries import Retries, StoppedRetry
from responses_relay.storage import policy
from responses_relay.storage.kept import Expansion
from responses_relay.storage.notes import Note, Notes
from responses_relay.storage.policy import Storage
from responses_relay.usage.facts import Decision
from responses_relay.usage.turns import CountedTurn, ReplyFacts

_MAX_THREAD = 64


class Exchange:
    """Its attributes are there to be read. Only its own methods change them."""

    def __init__(
        self,
        context: Context,
        caller: Caller,
        config: Config,
        body: Body,
        api: Api = Api.RESPONSES,
        transport: Transport = Transport.HTTP,
        dialects: Stack | None = None,
        recorded: Recorded | None = None,
    ) -> None:
        self.context, self.caller, self.config, self.body = context, caller, config, body
        self.api, self.transport, self.dialects, self.recorded = api, transport, dialects, recorded
        self.started = context.clock()
        self.first_event: float | None = None
        self.request: Request | None = None
        self.problem = body.problem
        """Why there is no `request`."""
        try:
            self.request = None if body.data is None else self.read(body.data)
        except Unparsable as error:
            self.problem = str(error)
        self.place = context.conversations.place(caller, self.request, self.started)
        self.turn: CountedTurn | None = None
        self.decision = Decision.WHOLE
        self.delta: Delta | None = None
        self.miss: Miss | None = None
        self.sent: list[int] = []
        """The size of each attempt's body."""
        self.lost_history = False
        """A streamed delta was accepted, and too late its token count showed that it failed."""
        self.storage = Storage(config.store if api is Api.RESPONSES else Policy.CLIENT)
        self.attempt = Attempt(observer_for(api, config.max_request), None)

        self._plan: Plan | None = None
        self._check: Check | None = None
        self._retries: Retries | None = None
        self._found: Notes | None = {}
        self._status: int | None = None
        self._end: End | None = None

    def read(self, data: bytes) -> Request:
        """Raises `Unparsable`."""
        key = "messages" if self.api is Api.CHAT else "input"
        request = self.context.prefixes.read(self.caller.digest, data, key)
        request.field_digests  # noqa: B018 - Nesting that is too deep shows here.
        return request

    @property
    def streamed(self) -> bool:
        return bool(self.request and self.request.fields.get("stream") is True)

    @property
    def large(self) -> bool:
        """Whether a pass over its request would hold up other traffic."""
        return self.request.large if self.request else len(self.body.data or b"") > pacing.LARGE

    @property
    def is_first_turn(self) -> bool:
        return not (self.request and self.request.history.from_model(1))

    @property
    def observer(self) -> Observer:
        return self.attempt.observer

    # Before the request is sent.

    def screen(self) -> ApiError | None:
        """The error for a request that the store policy or a dialect does not let through."""
        store, request = self.storage.policy, self.request
        if store.fails_closed and request:
            return policy.forbidden(store, request, self.transport)
        if store.fails_closed:
            return policy.unreadable(store, self.problem, self.body.oversized)
        dialects = None if request else self.dialects
        return dialects.unreadable(self.problem, self.body.oversized) if dialects else None

    def expand(self, expansion: Expansion) -> None:
        """Under `local`, take the request with its conversation put in."""
        self.request, self.storage = expansion.request, Storage(self.storage.policy, expansion)

    def wanted(self, inherited: History | None = None) -> list[bytes]:
        """The keys to read from the state.

        `inherited` is the conversation behind the client's own parent id, where it is known.
        """
        request, caller = self.request, self.caller.digest
        if request is None or not request.comparable or self.api is Api.COMPACT:
            return []
        keys: list[bytes] = []
        if self.config.failure_ttl:
            self._retries = Retries(caller, request, inherited)
            keys.append(self._retries.flag)
        if self.api is Api.RESPONSES and not self.dialects:
            thread = (self.caller.conversation or "").encode(errors="replace")[:_MAX_THREAD]
            thread = thread or opening_of(inherited or request.history)
            self._plan = Plan(
                self.context, caller, thread, request, inherited, self.config, self.recorded
            )
            keys += self._plan.wanted()
        return keys

    def wanted_further(self, found: Notes) -> list[bytes]:
        """The keys for a second read, which most turns do without."""
        on_socket = self.transport is Transport.SOCKET or self.checkpoints_for_bridge
        parts = (self._retries, None if on_socket else self._plan)
        return [key for part in parts if part for key in part.wanted_further(found)]

    def recall(self, found: Notes | None) -> Iterator[StoppedRetry]:
        """Take what the state had, or None if it is down. Gives the failures that this retries."""
        self._found = found
        return self._retries.match(found) if self._retries and found else iter(())

    def translate(self, target: str) -> ApiError | None:
        """Have the dialects translate the request, or give the error for one that they cannot."""
        if self.dialects and self.request:
            self.decision = Decision.PETALS if self.api is Api.CHAT else self.decision
            try:
                self.dialects.request(target, self._edited(self.request))
            except Untranslatable as refusal:
                return refusal.error
        return None

    def answer(self, error: ApiError, decision: Decision = Decision.REJECTED) -> ApiError:
        """End the exchange with an error of the relay's own."""
        self.observe_only(decision)
        self.observer.see_error(error.body(), f"HTTP {error.status}")
        return error

    def observe_only(self, decision: Decision, miss: Miss | None = None) -> None:
        """Leave the exchange as it is, and learn nothing from it."""
        self.decision, self.miss, self.storage = decision, miss, Storage(Policy.CLIENT)
        self.delta = self.dialects = self._plan = self._check = self._retries = None
        self.attempt = Attempt(self.observer, None)
        self.sent = [] if decision.is_synthetic else [self.body.length]

    def lose_track(self) -> None:
        """The events that follow may be another request's: remember no failure, keep no turn."""
        self._retries = None
        self.storage.kept_as(None)

    @property
    def checkpoints_for_bridge(self) -> Checkpoints | None:
        """What to find a socket of the bridge's by. None if the request is to use HTTP."""
        plan, config = self._plan, self.config
        # A request that rests on the upstream's storage gains nothing from a socket.
        if not (config.bridge and plan) or plan.own_state:
            return None
        return plan.checkpoints if config.bridge_stored or plan.told_not_to_store() else None

    def awaits_evidence(self, socket: Socket) -> bool:
        return bool(self._plan and self._plan.awaits_evidence(socket))

    def start(self, transport: Transport, socket: Socket | None = None) -> Send:
        """Choose delta or whole. Until its body has left, this may be called again."""
        if self._check:
            self._check.conclude(None, refused=False)
        chosen = self._plan.choose(self._found, socket) if self._plan else None
        self._check = chosen if isinstance(chosen, Check) else None
        self.delta = self._check.delta if self._check else None
        self.miss = chosen if isinstance(chosen, Miss) else None
        self.sent = []
        return self._send(transport, None if self.recorded else self._check)

    def resend(self, transport: Transport) -> Send:
        """Make the whole attempt that a `Resend` has asked for."""
        if len(self.sent) == 1:
            refused = self.attempt.refusal and Miss.of(
                Cause.REFUSED, f"{self.attempt.refusal}; resent"
            )
            self.miss = refused or Miss.of(Cause.SOCKET_LOST, "resent")
        self.delta = self.first_event = self._status = None
        return self._send(transport, None)

    def _send(self, transport: Transport, check: Check | None) -> Send:
        self.transport = transport
        observer = observer_for(self.api, self.config.max_request)
        self.attempt = Attempt(observer, check, transport is not Transport.SOCKET)
        translated = self.dialects.outgoing if self.dialects else None
        body = translated.body if translated else self.body.raw
        if self.request and not translated:
            body = self._edited(self.request)
            body = self.body.encode(body) if transport is Transport.HTTP else body
        self.sent.append(len(body) or self.body.length)
        return Send(body, translated)

    def _edited(self, request: Request) -> bytes:
        keyed = self.config.cache_key and self.api is Api.RESPONSES
        key = self.place.conversation.cache_key if keyed else None
        bridged_for = self.caller if self.transport is Transport.BRIDGE else None
        store = self.storage.policy.upstream_store
        return outgoing.edited(request, store, key, bridged_for, self.delta)

    # The reply.

    def receive(self, received: Received) -> Commands:
        if isinstance(received, Event):
            self._status = self._status or received.status
            if self.first_event is None:
                self.first_event = self.context.clock() - self.started
        elif isinstance(received, Whole) and not 200 <= received.status < 300:
            self._status = received.status
        return self.attempt.receive(received, self)

    def shown(self, received: Received) -> bytes:
        """What the client gets of an event: the same object if no rule changes it."""
        match received:
            case Event(data) if received.response:
                return self.storage.shown(data, in_event=True)
            case Whole(status, data) if data and 200 <= status < 300:
                return self.storage.shown(data, in_event=False)
            case Event(data) | Filler(data) | Unread(_, data) | Whole(_, data):
                return data or b""
        return b""

    def to_save(self, attempt: Attempt) -> Save | None:
        """What to write to the state, now that an attempt is over."""
        observer, answered, slow = attempt.observer, None, None
        if attempt.state is State.REPLACED:
            notes = self._drop("its delta was refused")
            if self._check and self.delta:
                self._check.replaced(observer.usage)
        else:
            self.count()
            if self.large and observer.outcome and observer.outcome.failure:
                slow = partial(self._failure_notes, observer)
            notes = [] if slow else self._failure_notes(observer)
            if self._end is None and isinstance(observer, ResponsesObserver):
                notes += self._conclude(observer)
                answered = self.storage.answered(observer)
        if notes or answered or slow:
            return Save(self.caller.digest, notes, answered, self.storage.kept_as, slow)
        return None

    def count(self) -> CountedTurn:
        """Add the turn to its conversation, once, and before the client can send the next."""
        if self.turn is None:
            reply = ReplyFacts.of(self.observer, compacts=self.api is Api.COMPACT)
            self.turn = self.context.conversations.close(self.place, reply, self.context.clock())
        return self.turn

    def ending(self) -> End:
        return self._end or End()

    def _drop(self, why: str) -> list[Note]:
        over_http = self.transport is Transport.HTTP
        return [checkpoints.drop(self.delta, why)] if self.delta and over_http else []

    def _conclude(self, observer: ResponsesObserver) -> list[Note]:
        """Leave a checkpoint, or drop the one that has not served."""
        self._end, check, outcome = End(), self._check, observer.outcome
        good = bool(outcome and outcome.result in (Result.COMPLETED, Result.INCOMPLETE))
        if check and not self.recorded:
            refused = bool(self.miss and self.miss.cause is Cause.REFUSED)
            check.conclude(observer.usage if good and (refused or self.delta) else None, refused)
            if check.finding and self.miss:
                self.miss = Miss(self.miss.cause, f"{self.miss.text}; {check.finding}")
            self.lost_history = bool(good and self.delta and check.lost_history(observer.usage))
        if self.lost_history:
            self.context.backoff.stop(self.caller.digest)
            self.storage.kept_as(None)
            return self._drop("the upstream lost history")
        if not (good and self._plan):
            return self._drop("its last delta did not complete")
        if self.transport is Transport.HTTP:
            return self._plan.checkpoint(observer, on_socket=False)
        believed = self.delta.held if self.delta else 0
        made = self._plan.checkpoint(observer, on_socket=True, believed=believed)
        notes = {note.key: note.value for note in made}
        own = self.transport is Transport.SOCKET
        self._end = End(notes, self._plan.conversation_after(observer) if own else None)
        return []

    def _failure_notes(self, observer: Observer) -> list[Note]:
        """Clients know what to do with an HTTP status, so only a failure inside a 200 counts."""
        if not (observer.outcome and observer.outcome.failure):
            return []
        secrets = self._secrets  # The report will need them too, and cannot wait for a thread.
        if not self._retries or (self._status and self.first_event is None):
            return []
        status = self._status if self.transport is Transport.BRIDGE else None
        notes = self._retries.notes(observer, status, self.config, secrets)
        self._retries = None if notes else self._retries
        return notes

    def redact(self, text: str) -> str:
        """An upstream's text, without the credentials that it may quote from this request."""
        return credentials.redacted(text, self._secrets)

    @cached_property
    def _secrets(self) -> list[str]:
        return self.caller.secrets_with(self.body.data or b"")

"""One request, from plan to outcome. HTTP, sockets, the bridge, dry runs and replay all drive this.

Data goes one way:

    screen → wanted → (state is read) → plan → outgoing → see_… → take_notes → (state is written)

Invariants:
- What goes upstream is the client's bytes, but for the members that a rule sets.
- While `holding`, none of the reply may reach the client. If it turns out `refused`, none ever
  does: the driver calls `restart` and sends `outgoing` again, now whole.
- While `unsaved`, the event just seen must wait until the state has been written. Only then does
  `show_…` give what the client is to get.
"""

from collections.abc import Callable, Iterator

from responses_relay.core import retries as failures
from responses_relay.core.caller import Caller
from responses_relay.core.config import Api, Config, Policy, Transport
from responses_relay.core.delta.checkpoints import Backoff
from responses_relay.core.delta.misses import Cause, Miss, Trails, opening_of
from responses_relay.core.delta.plan import Continuation, Rehearsal
from responses_relay.core.errors import ApiError
from responses_relay.core.notes import Note, Notes
from responses_relay.core.reply.observer import ResponsesObserver, observer_for, type_of
from responses_relay.core.reply.outcome import Cut, Failure, Result
from responses_relay.core.report.facts import Decision, Report
from responses_relay.core.retries import Doomed, Retries
from responses_relay.core.storage import policy as store
from responses_relay.core.storage.kept import Keeping
from responses_relay.core.text import clip, inert
from responses_relay.core.wire import jsontext
from responses_relay.core.wire.coding import Body
from responses_relay.core.wire.items import History
from responses_relay.core.wire.jsontext import Object, Unparsable, dumps, string_at
from responses_relay.core.wire.prefixes import Prefixes
from responses_relay.core.wire.request import Request

_MAX_CACHE_KEY = 64  # OpenAI's limit.


class Context:
    """What the exchanges of one process share. All of it is bounded, and safe to lose."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.prefixes = Prefixes()
        self.trails = Trails()
        self.backoff = Backoff(clock)


class Exchange:
    def __init__(
        self,
        context: Context,
        caller: Caller,
        config: Config,
        body: Body,
        api: Api = Api.RESPONSES,
        transport: Transport = Transport.HTTP,
    ) -> None:
        self.caller, self.config, self.api, self.transport = caller, config, api, transport
        self.policy = config.store if api is Api.RESPONSES else Policy.CLIENT
        self.observer = observer_for(api, config.max_request)
        self.request: Request | None = None
        self.problem, self.oversized = body.problem, body.oversized
        """Why there is no `request`."""
        self.continuation: Continuation | None = None
        self.keeping: Keeping | None = None
        self.unkept = False
        """The response is ready for the conversation store, and not yet in it."""
        self.decision = Decision.WHOLE
        self.sent = 0
        self.started = context.clock()
        self.first_event: float | None = None

        self._context, self._body = context, body
        self._retries: Retries | None = None
        self._found: Notes | None = {}
        self._notes: list[Note] = []
        self._remembered = self._resent = self._concluded = False
        if body.data is not None:
            self.read(body.data)
        self.conversation = self._conversation_id()

    # The request.

    def read(self, data: bytes) -> None:
        """Take this as the request: first as the client sent it, then as `local` expands it."""
        key = "messages" if self.api is Api.CHAT else "input"
        try:
            self.request = self._context.prefixes.read(self.caller.digest, data, key)
            self.request.field_digests  # noqa: B018 - Nesting that is too deep shows here.
        except Unparsable as error:
            self.request, self.problem = None, str(error)

    def _conversation_id(self) -> str:
        request = self.request
        own = self.caller.conversation or (
            request and string_at(request.fields, "prompt_cache_key")
        )
        if own and len(own) <= _MAX_CACHE_KEY and own.isprintable():
            return own
        instructions = request.field_digests.get("instructions", b"") if request else b""
        opening = opening_of(request.history) if request else b""
        return jsontext.digest(own or (self.caller.digest + instructions + opening).hex()).hex()

    @property
    def streamed(self) -> bool:
        return bool(self.request and self.request.fields.get("stream") is True)

    def screen(self) -> ApiError | None:
        """The error for a request that the store policy does not let through."""
        if not self.policy.fails_closed:
            return None
        if self.request is None:
            return store.unreadable(self.policy, self.problem, self.oversized)
        return store.forbidden(self.policy, self.request, self.transport)

    def wanted(self, inherited: History | None = None) -> list[bytes]:
        """The keys to read from the state before planning.

        `inherited` is the conversation behind the client's own parent id, where it is known.
        """
        request, caller, context = self.request, self.caller.digest, self._context
        if request is None or not request.comparable:
            return []
        keys: list[bytes] = []
        if self.config.failure_ttl:
            self._retries = Retries(caller, request, inherited)
            keys.append(self._retries.flag)
        if self.api is Api.RESPONSES:
            # Changed instructions change the conversation id, and that is a miss to explain.
            thread = (self.caller.conversation or "").encode(errors="replace")[:_MAX_CACHE_KEY]
            thread = thread or opening_of((inherited or History()) + request.history)
            self.continuation = Continuation(
                caller, thread, request, inherited, self.config, context.backoff, context.trails
            )
            keys += self.continuation.wanted()
        return keys

    def wanted_further(self, found: Notes) -> list[bytes]:
        """The keys for a second read, which most turns do without."""
        parts = (self._retries, self.continuation)
        return [key for part in parts if part for key in part.wanted_further(found)]

    def recall(self, found: Notes | None) -> Iterator[Doomed]:
        """Take what the state had, or None if it is down. Gives the failures that this retries."""
        self._found = found
        return self._retries.match(found) if self._retries and found else iter(())

    def answer(self, error: ApiError, decision: Decision = Decision.REJECTED) -> ApiError:
        """End the exchange with an error of the relay's own."""
        self.observe_only(decision)
        self.observer.see_error(error.body(), f"HTTP {error.status}")
        return error

    def observe_only(self, decision: Decision = Decision.WHOLE) -> None:
        """Leave the exchange as it is, and learn nothing from it."""
        self.decision, self.policy = decision, Policy.CLIENT
        self.continuation = self._retries = self.keeping = None

    def distrust(self) -> None:
        """The events that follow may be another request's: remember no failure, keep no turn."""
        self._retries = None
        if self.keeping:
            self.keeping.kept = False

    def bridge_candidates(self) -> list[bytes] | None:
        """The checkpoints to look for a bridge's socket by. None if the request is to use HTTP."""
        continuation = self.continuation
        # A request that rests on the upstream's storage gains nothing from a socket.
        if self.config.bridge and continuation and not continuation.own_state:
            return continuation.candidates()
        return None

    def plan(
        self,
        socket: Notes | None = None,
        obstacle: Miss | None = None,
        rehearsal: Rehearsal | None = None,
    ) -> None:
        """Choose delta or whole. `socket` has the checkpoints of the socket that will carry it."""
        if self.continuation:
            self.continuation.rehearsal = rehearsal
            self.continuation.plan(self._found, socket, obstacle)

    def outgoing(self) -> bytes:
        """The body for the upstream: the client's own object if no rule changes it."""
        body = self._body.raw
        if self.request and self.api is Api.RESPONSES:
            body = self.request.document.edit(self._request_changes(self.request))
            body = self._body.encode(body) if self.transport is Transport.HTTP else body
        self.sent += len(body) or self._body.length
        return body

    def _request_changes(self, request: Request) -> dict[str, bytes | None]:
        changes: dict[str, bytes | None] = {}
        if self.policy.upstream_store is not None:
            changes["store"] = dumps(self.policy.upstream_store)
        if self.config.cache_key and "prompt_cache_key" not in request.fields:
            changes["prompt_cache_key"] = dumps(self.conversation)
        if self.transport is Transport.BRIDGE:
            changes |= dict.fromkeys(("stream", "background", "stream_id"))
            changes["type"] = b'"response.create"'
        if self.continuation and (delta := self.continuation.delta):
            changes["input"] = request.items_from(delta.held)
            changes["previous_response_id"] = dumps(delta.parent)
        return changes

    # The reply.

    @property
    def holding(self) -> bool:
        return self.continuation is not None and self.continuation.on_trial

    @property
    def refused(self) -> bool:
        return self.continuation is not None and self.continuation.refused

    @property
    def unsaved(self) -> bool:
        return bool(self._notes or self.unkept)

    @property
    def edits_reply(self) -> bool:
        return self.policy is not Policy.CLIENT

    def refuse(self, why: str) -> None:
        """Give up a delta whose reply cannot be checked. Does nothing unless `holding`."""
        if self.continuation:
            self.continuation.refuse(why)

    def restart(self, transport: Transport, miss: Miss | None = None) -> None:
        """Begin the second attempt. `miss` says why, unless it was a refusal."""
        self.transport, self._resent, self.first_event = transport, True, None
        self.observer = observer_for(self.api, self.config.max_request)
        if self.continuation:
            self.continuation.refused = False
            self.continuation.on_socket = transport is not Transport.HTTP
            if miss:
                self.continuation.go_whole(miss)

    def see_status(self, status: int) -> None:
        if self.continuation and self.holding:
            self.continuation.judge_status(status)

    def see_event(
        self, data: bytes, name: bytes = b"", event: Object | None = None
    ) -> Object | None:
        """Observe one event, parsed already or not. Returns it if it is a JSON object."""
        if self.first_event is None:
            self.first_event = self._context.clock() - self.started
        if event is None:
            event = self.observer.read_event(data, name)
        else:
            self.observer.see_event(event, data, name)
        if self.continuation and self.continuation.on_trial:
            self.continuation.judge_event(type_of(event or {}, name), event or {})
        if self.observer.outcome:
            self._conclude()
        return event

    def see_error_field(self, value: bytes) -> None:
        self.refuse("its first event is an error")
        self.observer.see_error(value)
        self._conclude()

    def see_oversized(self) -> None:
        self.refuse("its first event is over relay_max_event")
        self.observer.oversized += 1

    def see_reply(self, status: int, data: bytes | None) -> Object | None:
        """Observe a reply that is not a stream; `data` is None if it could not be read."""
        reply = None
        if not 200 <= status < 300:
            self._retries = None  # Clients know what to do with a status.
            self.observer.see_error(data or b"", f"HTTP {status}")
        elif data and (reply := jsontext.load_object(data)) is not None:
            self.observer.see_reply(reply, data)
        if self.continuation and self.holding:
            self.continuation.judge_reply(reply or {})
        self.end(Cut.UNREADABLE)
        return reply

    def end(self, cut: Cut) -> None:
        """No more is coming. `cut` says why, in case there is no outcome yet."""
        if self.continuation:
            self.continuation.on_trial = False
        self.observer.end(cut)
        self._conclude()

    def _conclude(self) -> None:
        observer = self.observer
        if self.refused or observer.outcome is None:
            return
        if self._retries and not self._remembered:
            self._remember_failure(self._retries)
        if self._concluded or not isinstance(observer, ResponsesObserver):
            return
        self._concluded = True
        if self.continuation:
            self.continuation.conclude(observer)
            self._notes += self.continuation.notes
            self.continuation.notes = []
        if self.keeping and self.keeping.kept:
            answered = observer.outcome.result in (Result.COMPLETED, Result.INCOMPLETE)
            whole = observer.output() is not None and string_at(observer.response, "id")
            self.unkept = self.keeping.kept = bool(answered and whole and not self.lost_history)

    def _remember_failure(self, retries: Retries) -> None:
        observer, codes = self.observer, self.config.terminal_codes
        failure = next((f for f in observer.failures if failures.is_terminal(f, codes)), None)
        if failure and observer.outcome and observer.outcome.failure:
            self._remembered = True
            message = self.caller.redact(failure.message or observer.outcome.failure.message)
            failure = Failure(self.caller.redact(failure.code or ""), failure.type, message)
            finished = observer.finished_items() if isinstance(observer, ResponsesObserver) else []
            self._notes += retries.notes(failure, finished, self.config.failure_ttl)

    def take_notes(self) -> list[Note]:
        notes, self._notes = self._notes, []
        if self.continuation:
            notes, self.continuation.notes = self.continuation.notes + notes, []
        return notes

    def _reply_changes(self) -> dict[str, bytes | None]:
        return (
            self.keeping.shown() if self.keeping else {"store": dumps(self.policy.upstream_store)}
        )

    def show_event(self, data: bytes, event: Object | None) -> bytes:
        """An event's data as the client is to get it: the same object if no rule changes it."""
        if not (self.edits_reply and event and isinstance(event.get("response"), dict)):
            return data
        try:
            return store.edit_event(data, self._reply_changes())
        except Unparsable:
            return data

    def show_reply(self, data: bytes, reply: Object | None) -> bytes:
        if not self.edits_reply or reply is None:
            return data
        try:
            return jsontext.scan(data).edit(self._reply_changes())
        except Unparsable:
            return data

    # The account.

    @property
    def lost_history(self) -> bool:
        """A streamed delta was accepted, and too late its token count showed that it failed."""
        return self.continuation is not None and self.continuation.lost_history

    @property
    def stored_regardless(self) -> bool:
        """The upstream says that it stored what it was told not to. The edit hides that."""
        response = self.observer.response if isinstance(self.observer, ResponsesObserver) else {}
        rehearsed = self.continuation and self.continuation.rehearsal
        return self.policy.fails_closed and response.get("store") is True and not rehearsed

    def report(self) -> Report:
        def shown(text: str | None, limit: int = failures.MAX_CODE) -> str | None:
            return clip(inert(clip(self.caller.redact(text), limit)), limit) if text else None

        observer, continuation = self.observer, self.continuation
        outcome = observer.outcome
        failure = (outcome and outcome.failure) or Failure()
        delta = continuation and continuation.delta
        miss = continuation.miss if continuation else self._miss_without_plan()
        count = len(self.request.history) if self.request else 0
        return Report(
            api=self.api,
            transport=self.transport,
            store=self.config.store,
            conversation=shown(self.conversation) or "",
            decision=Decision.DELTA if delta else self.decision,
            cause=miss.cause if miss else None,
            reason=shown(miss.text, 200) if miss else None,
            resent=self._resent,
            parent=shown(delta.parent) if delta else None,
            items=count,
            items_sent=0 if self.decision.is_synthetic else count - (delta.held if delta else 0),
            bytes_received=self._body.length,
            bytes_sent=self.sent,
            outcome=outcome.result if outcome else None,
            why=shown(outcome.why) if outcome else None,
            error_code=shown(failure.code),
            error_type=shown(failure.type),
            error_message=shown(failure.message, failures.MAX_MESSAGE),
            input_tokens=observer.usage.input,
            cached_tokens=observer.usage.cached,
            output_tokens=observer.usage.output,
            first_event_seconds=self.first_event,
            oversized_events=observer.oversized,
            non_utf8_events=observer.not_utf8,
            non_json_events=observer.not_json,
            kept=self.keeping.kept if self.keeping else None,
        )

    def _miss_without_plan(self) -> Miss | None:
        if self.decision is not Decision.WHOLE or self.api is Api.CHAT:
            return None
        if self.request is None:
            return Miss.of(Cause.NOT_READ, f"it is {self.problem}")
        if not self.request.comparable:
            return Miss.of(Cause.NOT_READ, "it repeats a key, or its input is odd or too long")
        return Miss.of(Cause.FAULT)

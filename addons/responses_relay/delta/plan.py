"""One request's part in the delta rules: choosing a delta, and leaving a checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from responses_relay.api import items
from responses_relay.api.caller import Caller
from responses_relay.api.config import Config, Policy
from responses_relay.api.items import History
from responses_relay.api.jsontext import Object, dumps, string_at
from responses_relay.api.outcome import ResponsesObserver, Result
from responses_relay.api.request import Request
from responses_relay.delta import check, checkpoints, echo, evidence
from responses_relay.delta.check import Backoff, Check, ProvenCheck, TestingCheck
from responses_relay.delta.checkpoints import (
    Checkpoints,
    Delta,
    EarlierRequest,
    EarlierRequests,
    opening_of,
)
from responses_relay.delta.evidence import SocketEvidence
from responses_relay.delta.misses import Cause, Miss
from responses_relay.storage.notes import Note, Notes

_OWN_STATE = ("previous_response_id", "conversation", "background")
_MAX_ID = 2048
_MAX_THREAD = 64


@dataclass(frozen=True)
class Socket:
    """The socket that will carry a request."""

    identity: object = field(default_factory=object)
    checkpoints: Notes = field(default_factory=dict)
    obstacle: str | None = None
    """Why it can take no delta just now."""


@dataclass(frozen=True)
class Recorded:
    """In a dry run the reply is a recording's, and knows nothing of what would have been sent."""

    unstored: bool = False
    """The policy of the relay that recorded it told the upstream `store: false`."""


class DeltaMemory:
    """What one relay has learnt about deltas, apart from the checkpoints in its state."""

    def __init__(
        self, clock: Callable[[], float], report_fault: Callable[[Exception], None]
    ) -> None:
        self.backoff = Backoff(clock)
        self.servers = SocketEvidence(clock)
        self.earlier_requests = EarlierRequests()
        self.report_fault = report_fault
        """Gets a fault in `earlier_requests`, which only explain."""


class Plan:
    def __init__(
        self,
        memory: DeltaMemory,
        caller: Caller,
        request: Request,
        inherited: History | None,
        config: Config,
        recorded: Recorded | None,
    ) -> None:
        """`inherited` is the conversation behind the request's own parent id, where it is known."""
        self._memory = memory
        self._caller = caller.digest
        self._request = request
        self._config = config
        self._recorded = recorded
        self._own_state = next(filter(request.names, _OWN_STATE), None)
        self._settings = checkpoints.settings_of(request, config.store.upstream_store)
        self._server = caller.digest + self._settings.get("model", b"")
        self._generation = ""
        self.checkpoints = Checkpoints(caller.digest, self._settings, request)
        thread = (caller.conversation or "").encode(errors="replace")[:_MAX_THREAD]
        self._conversation = caller.digest + (thread or opening_of(inherited or request.history))
        # With the client's own parent, the history is complete only if it was carried along.
        self._history: History | None = None
        if inherited is not None:
            self._history = inherited + request.history
        elif not self._own_state:
            self._history = request.history

    @property
    def suits_bridge(self) -> bool:
        """A request that rests on the upstream's storage gains nothing from a socket."""
        if self._own_state or not self._config.bridge:
            return False
        return self._config.bridge_stored or self._told_not_to_store() is not None

    # Before the request.

    def wanted(self) -> list[bytes]:
        if not self._config.delta:
            return []
        keys = [checkpoints.generation_key(self._caller)]
        if not (self._own_state or self._config.store.fails_closed):
            keys += self.checkpoints.likely
        return keys

    def wanted_further(self, found: Notes) -> list[bytes]:
        """Other checkpoints, if none of the likely ones was found."""
        if self._barred() or self._told_not_to_store() or found.keys() & self.checkpoints.likely:
            return []
        return list(self.checkpoints.possible)

    def awaits_echo(self, socket: Socket) -> bool:
        """Whether another socket's first event is about to show if this upstream takes deltas."""
        if not self._memory.servers.echo_is_awaited(self._server, socket.identity):
            return False
        return bool(socket.checkpoints) and not self._barred()

    def when_echo_is_known(self, callback: Callable[[], None]) -> None:
        self._memory.servers.when_echo_is_known(self._server, callback)

    def choose(self, notes: Notes | None, socket: Socket | None) -> Check | Miss:
        """`notes` is None if the state is down."""
        held = notes or {}
        self._generation = held.get(checkpoints.generation_key(self._caller), b"").decode()
        barred = self._barred()
        if barred:
            return barred
        if socket and socket.obstacle:
            return Miss.of(Cause.SOCKET, socket.obstacle)
        if socket:
            held = socket.checkpoints
        found = self.checkpoints.choose(held, self._generation)
        if isinstance(found, Delta):
            return self._checked(found, socket)
        if found:
            return found
        if notes is None and self._request.history.latest_reply():
            return Miss.of(Cause.STATE_DOWN)
        if socket:
            return self._explain(None)
        return self._explain(self._told_not_to_store())

    def _checked(self, delta: Delta, socket: Socket | None) -> Check | Miss:
        servers = self._memory.servers
        backoff = self._memory.backoff
        request = self._request
        if socket is None or self._recorded:
            return Check(backoff, self._caller, delta, request)
        shown = servers.shown(self._server)
        if shown.echoes:
            return Check(backoff, self._caller, delta, request)
        kinds = evidence.unproven(request, delta, shown.kept)
        if shown.echoes is False:
            if not kinds:
                return ProvenCheck(backoff, self._caller, delta, request)
            if not (shown.tests_left and check.can_test(request, kinds)):
                why = f"the upstream has not shown that it keeps {evidence.names_of(kinds)}"
                return Miss.of(Cause.PAUSED, why)
            delta = replace(delta, is_test=True)
        if servers.is_testing(self._server):
            return Miss.of(Cause.SOCKET, "another turn is testing whether deltas are read")
        servers.begin_test(self._server, socket.identity)
        return TestingCheck(backoff, self._caller, delta, request, servers, self._server, kinds)

    def _explain(self, unstored: Miss | None) -> Miss:
        earlier = self._memory.earlier_requests
        try:
            return earlier.explain(self._conversation, self._request, self._settings, unstored)
        except Exception as error:
            self._memory.report_fault(error)
            return Miss.of(Cause.NO_CHECKPOINT)

    def _barred(self) -> Miss | None:
        if not self._config.delta:
            return Miss.of(Cause.OFF)
        if self._own_state:
            return Miss(Cause.OWN_STATE, f"the client sent its own {self._own_state}")
        why = self._memory.backoff.why_paused(self._caller)
        if why:
            return Miss.of(Cause.PAUSED, why)
        return None

    def _told_not_to_store(self) -> Miss | None:
        policy = self._config.store
        if policy.fails_closed:
            who = f"relay_store={policy}"
            advice = "relay_bridge=true allows deltas"
        elif policy is Policy.CLIENT and self._request.fields.get("store") is False:
            who = "the client sent store=false"
            advice = "relay_store=always or relay_bridge=true allows deltas"
        else:
            return None
        if self._config.bridge:
            advice = "the bridge got no socket"
        return Miss.of(Cause.NOT_STORED, f"{who}; {advice}")

    # After the reply.

    def conversation_after(self, observer: ResponsesObserver) -> History | None:
        """All that a completed response's id stands for, if that is known."""
        output = observer.output()
        if self._history is None or output is None or _why_unusable(observer, output):
            return None
        return self._history + History.of(output)

    def checkpoint(self, observer: ResponsesObserver) -> list[Note]:
        """The notes that a response leaves in the state."""
        return self._checkpoint(observer, self._unstored(observer), {})

    def socket_checkpoint(self, observer: ResponsesObserver, delta: Delta | None) -> Notes:
        """The notes that a response leaves with its socket. `delta` is what asked for it."""
        believed = 0
        if delta:
            believed = delta.held
        notes = self._checkpoint(observer, None, {"believed": believed})
        return {note.key: note.value for note in notes}

    def _checkpoint(
        self, observer: ResponsesObserver, unstored: Miss | None, more: Object
    ) -> list[Note]:
        """If a response leaves no notes, the reason is remembered."""
        if self._history is None or not self._config.delta:
            return []
        output = observer.output()
        unusable = _why_unusable(observer, output) or unstored
        output = output or []
        finished = []
        if output:
            finished = observer.finished_items()
        shape = echo.shape_of(output, finished)
        self._remember(EarlierRequest(self._history, self._settings, dumps(shape), unusable))
        if unusable:
            return []
        note = {
            "id": observer.response["id"],
            "tokens": observer.usage.input,
            "generation": self._generation,
            "output": shape,
        }
        first_items = output[:1]
        if finished[:1] != first_items:
            first_items += finished[:1]
        return self.checkpoints.make(self._history, note | more, first_items)

    def _remember(self, earlier: EarlierRequest) -> None:
        try:
            self._memory.earlier_requests.add(self._conversation, earlier)
        except Exception as error:
            self._memory.report_fault(error)

    def _unstored(self, observer: ResponsesObserver) -> Miss | None:
        said = observer.response.get("store")
        told = self._told_not_to_store()
        if self._recorded and isinstance(said, bool):
            asked_not_to = self._recorded.unstored or self._request.fields.get("store") is False
            said = not told and (said or asked_not_to)
        if said is True and not self._config.store.fails_closed:
            return None
        if said is False:
            return told or Miss.of(Cause.NOT_STORED, "the upstream answered store=false")
        return told or Miss.of(Cause.NOT_STORED, "the upstream did not answer store=true")


def _why_unusable(observer: ResponsesObserver, output: list[Any] | None) -> Miss | None:
    if output is None:
        why = "an event of the parent was not read"
    elif not observer.outcome or observer.outcome.result is not Result.COMPLETED:
        why = "the parent was incomplete"
    elif not 0 < len(string_at(observer.response, "id") or "") <= _MAX_ID:
        why = "the parent had no usable id"
    elif not items.COMPACTIONS.isdisjoint(map(items.type_of, output)):
        why = "the parent was compacted, so the upstream has dropped its earlier items"
    else:
        return None
    return Miss.of(Cause.NO_CHECKPOINT, why)

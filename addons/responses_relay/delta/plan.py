"""One request's part in the delta rules: choosing a delta, and leaving a checkpoint."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from responses_relay.api import items
from responses_relay.api.caller import Caller
from responses_relay.api.item_types import COMPACTIONS
from responses_relay.api.items import History
from responses_relay.api.jsontext import dumps, string_at
from responses_relay.api.observers import ResponsesObserver
from responses_relay.api.outcome import Result
from responses_relay.api.request import Request, server_of
from responses_relay.config.delta_hosts import DeltaHost, keeps_history
from responses_relay.config.values import Config, Policy
from responses_relay.delta import checkpoints, echo
from responses_relay.delta.check import Backoff, Check, SocketCheck, holds_reasoning
from responses_relay.delta.checkpoints import Checkpoints, Delta
from responses_relay.delta.earlier_requests import EarlierRequest, EarlierRequests, opening_of
from responses_relay.delta.misses import Cause, Miss
from responses_relay.delta.unlisted import UnlistedServers
from responses_relay.storage.state.interface import Note, Notes
from responses_relay.support.lru import Lru

_OWN_STATE = ("previous_response_id", "conversation", "background")
_MAX_ID = 2048
_MAX_THREAD = 64
_MAX_MODEL = 200
_MOST_SERVERS = 4096
_MOST_REPLIES = 8192
_UNECHOED_REASONING = Miss.of(
    Cause.PAUSED, "the upstream does not name a parent on a socket, so it may drop reasoning"
)


@dataclass(frozen=True)
class Socket:
    """The socket that will carry a request."""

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
        self.echoes: Lru[bytes, bool] = Lru(_MOST_SERVERS)
        """By caller and model: whether a reply on a socket names its parent."""
        self.replies: Lru[bytes, bool] = Lru(_MOST_REPLIES)
        """The checkpoint keys of recent replies, whether or not they could leave a checkpoint.

        They show that a request could have been a delta, with a socket or on a listed server.
        """
        self.unlisted = UnlistedServers()
        self.earlier_requests = EarlierRequests()
        self.report_fault = report_fault
        """Gets a fault in `earlier_requests`, which only explain."""


class Plan:
    """Chooses delta or whole for one request, and makes the checkpoint that its reply leaves."""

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
        self._base_url = caller.base_url
        self.request = request
        self.config = config
        self._recorded = recorded
        self.own_state = next(filter(request.names, _OWN_STATE), None)
        """The field by which the client itself relies on what the upstream holds, if any."""
        self._settings = checkpoints.settings_of(request, config.store.upstream_store)
        self._server = server_of(caller.digest, request)
        self._is_listed = bool(recorded) or keeps_history(self._host, config.delta_hosts)
        self._generation = ""
        self._explanation: Miss | None = None
        self.checkpoints = Checkpoints(caller.digest, self._settings, request)
        thread = (caller.conversation or "").encode(errors="replace")[:_MAX_THREAD]
        self._conversation = caller.digest + (thread or opening_of(inherited or request.history))
        # With the client's own parent, the history is complete only if it was carried along.
        self._history: History | None = None
        if inherited is not None:
            self._history = inherited + request.history
        elif not self.own_state:
            self._history = request.history

    @cached_property
    def _host(self) -> DeltaHost:
        model = string_at(self.request.fields, "model") or ""
        return DeltaHost.at(self._base_url, model[:_MAX_MODEL] or None)

    @property
    def needs_socket_for_delta(self) -> bool:
        """Whether all that stands against a delta is that the upstream is told not to store."""
        return self._told_not_to_store() is not None and not self._barred()

    def continues_a_reply(self) -> bool:
        """Whether the request follows a reply that this relay has lately seen."""
        return self.checkpoints.find(self._memory.replies) is not None

    def may_drop_reasoning(self, held: int | None = None) -> bool:
        """Whether so many first items hold reasoning, for a socket server that does not echo."""
        is_silent = self._memory.echoes.get(self._server) is False
        return is_silent and holds_reasoning(self.request, held)

    # Before the request.

    def wanted(self) -> list[bytes]:
        """The keys to read from the state first."""
        if not (self.config.delta and self._is_listed):
            return []
        keys = [checkpoints.generation_key(self._caller)]
        if not (self.own_state or self.config.store.fails_closed):
            keys += self.checkpoints.likely
        return keys

    def wanted_further(self, found: Notes) -> list[bytes]:
        """Other checkpoints, if none of the likely ones was found."""
        if self._barred() or self._told_not_to_store() or found.keys() & self.checkpoints.likely:
            return []
        return list(self.checkpoints.possible)

    def choose(self, notes: Notes | None, socket: Socket | None) -> Check | Miss:
        """A delta's check, or why the request goes whole. `notes` is None if the state is down."""
        held = notes or {}
        self._generation = held.get(checkpoints.generation_key(self._caller), b"").decode()
        barred = self._barred()
        if barred and barred.cause is Cause.NOT_LISTED:
            return self._not_listed()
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
        if notes is None and self.request.history.latest_reply():
            return Miss.of(Cause.STATE_DOWN)
        return self._explain(None if socket else self._told_not_to_store())

    def _checked(self, delta: Delta, socket: Socket | None) -> Check | Miss:
        backoff = self._memory.backoff
        echoes = self._memory.echoes
        if socket is None or self._recorded:
            return Check(backoff, self._caller, delta, self.request)
        if self.may_drop_reasoning(delta.held):
            return _UNECHOED_REASONING
        return SocketCheck(backoff, self._caller, delta, self.request, echoes, self._server)

    def _not_listed(self) -> Miss:
        """The miss for an unlisted server. The first turn that could be a delta gets advice."""
        if not self.request.history.latest_reply():
            return Miss.of(Cause.FIRST_TURN)
        unlisted = self._memory.unlisted
        if unlisted.has_advised(self._host) or not self.continues_a_reply():
            return Miss.of(Cause.NOT_LISTED)
        return unlisted.advise(self._host, self._base_url)

    def _explain(self, unstored: Miss | None) -> Miss:
        try:
            self._explanation = self._memory.earlier_requests.explain(
                self._conversation, self._echoed_reply(), self.request, self._settings, unstored
            )
        except Exception as error:
            self._memory.report_fault(error)
        return self._explanation or Miss.of(Cause.NO_CHECKPOINT)

    def _echoed_reply(self) -> Iterator[bytes]:
        """The names of the latest reply that the request holds."""
        start = self.request.history.latest_reply().start
        for item in self.request.items(start, start + 1):
            yield from (self._caller + mark for mark in echo.marks_of(item))

    def _barred(self) -> Miss | None:
        """Why the request can be no delta, whatever checkpoints there are."""
        if not self.config.delta:
            return Miss.of(Cause.OFF)
        if self.own_state:
            return Miss(Cause.OWN_STATE, f"the client sent its own {self.own_state}")
        if self.request.offers_acting_tool:
            return Miss.of(Cause.ACTING_TOOL)
        if not self._is_listed:
            return Miss.of(Cause.NOT_LISTED)
        why = self._memory.backoff.why_paused(self._caller)
        if why:
            return Miss.of(Cause.PAUSED, why)
        return None

    def _told_not_to_store(self) -> Miss | None:
        policy = self.config.store
        if policy.fails_closed:
            who = f"relay_store={policy}"
            advice = "relay_bridge=true allows deltas"
        elif policy is Policy.CLIENT and self.request.fields.get("store") is False:
            who = "the client sent store=false"
            advice = "relay_store=always or relay_bridge=true allows deltas"
        else:
            return None
        if self.config.bridge:
            advice = "deltas begin once two turns share a socket"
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
        return self._checkpoint(observer, self._unstored(observer))

    def socket_checkpoint(self, observer: ResponsesObserver) -> Notes:
        """The notes that a response leaves with its socket."""
        return {note.key: note.value for note in self._checkpoint(observer, None)}

    def _checkpoint(self, observer: ResponsesObserver, unstored: Miss | None) -> list[Note]:
        """The notes that a response leaves. If there are none, the reason is remembered."""
        if self._history is None or not self.config.delta or self.request.offers_acting_tool:
            return []
        if not self._is_listed and self._memory.unlisted.has_advised(self._host):
            return []
        output = observer.output()
        unusable = _why_unusable(observer, output)
        output = output or []
        finished = observer.finished_items() if output else []
        shape = echo.shape_of(output, finished)
        why = unusable or unstored
        turn = EarlierRequest(self._history, self._settings, dumps(shape), why, self._explanation)
        if unusable or (unstored and not (self.config.bridge and self._told_not_to_store())):
            self._remember(turn, set())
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
        marks = {mark for item in first_items for mark in echo.marks_of(item)}
        self._remember(turn, marks)
        notes = self.checkpoints.make(self._history, note, marks)
        if not (self._is_listed and self.config.bridge_stored):
            for each in notes:
                self._memory.replies.put(each.key, True)
        return notes if self._is_listed and not unstored else []

    def _remember(self, earlier: EarlierRequest, marks: set[bytes]) -> None:
        replies = [self._caller + mark for mark in marks]
        try:
            self._memory.earlier_requests.add(self._conversation, earlier, replies)
        except Exception as error:
            self._memory.report_fault(error)

    def _unstored(self, observer: ResponsesObserver) -> Miss | None:
        """Why the upstream cannot be taken to have stored this response. None if it has."""
        said = observer.response.get("store")
        told = self._told_not_to_store()
        if self._recorded and isinstance(said, bool):
            asked_not_to = self._recorded.unstored or self.request.fields.get("store") is False
            said = not told and (said or asked_not_to)
        if said is True and not self.config.store.fails_closed:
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
    elif not COMPACTIONS.isdisjoint(map(items.type_of, output)):
        why = "the parent was compacted, so the upstream has dropped its earlier items"
    else:
        return None
    return Miss.of(Cause.NO_CHECKPOINT, why)

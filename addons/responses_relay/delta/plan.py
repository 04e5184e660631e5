"""One request's part in the delta rules: choosing a delta, and leaving a checkpoint."""

from dataclasses import dataclass, field, replace

from responses_relay.api import items, jsontext
from responses_relay.api.config import Config, Policy
from responses_relay.api.items import History
from responses_relay.api.jsontext import Object, string_at
from responses_relay.api.observer import ResponsesObserver
from responses_relay.api.outcome import Result
from responses_relay.api.request import Request
from responses_relay.delta import check, checkpoints, echo, evidence
from responses_relay.delta.check import Check, ProvenCheck, TestingCheck
from responses_relay.delta.checkpoints import Checkpoints, Delta
from responses_relay.delta.misses import Cause, EarlierRequest, Miss
from responses_relay.exchange.context import Context
from responses_relay.storage.notes import Note, Notes

_OWN_STATE = ("previous_response_id", "conversation", "background")
_MAX_ID = 2048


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


class Plan:
    def __init__(
        self,
        context: Context,
        caller: bytes,
        thread: bytes,
        request: Request,
        inherited: History | None,
        config: Config,
        recorded: Recorded | None,
    ) -> None:
        """`inherited` is the conversation behind the request's own parent id, where it is known."""
        self.own_state = next(filter(request.names, _OWN_STATE), None)
        self._context, self._caller, self._conversation = context, caller, caller + thread
        self._request, self._config, self._recorded = request, config, recorded
        self._settings = checkpoints.settings_of(request, config.store.upstream_store)
        self.checkpoints = Checkpoints(caller, self._settings, request)
        self._model = caller + self._settings.get("model", b"")
        self._generation = ""
        # With the client's own parent, the history is complete only if it was carried along.
        complete = not self.own_state or inherited is not None
        self._history = (inherited or History()) + request.history if complete else None

    def wanted(self) -> list[bytes]:
        if not self._config.delta:
            return []
        keys = [checkpoints.generation_key(self._caller)]
        if not (self.own_state or self._config.store.fails_closed):
            keys += self.checkpoints.likely
        return keys

    def wanted_further(self, found: Notes) -> list[bytes]:
        """Other checkpoints, if none of the likely ones was found."""
        if self._barred() or self.told_not_to_store() or found.keys() & self.checkpoints.likely:
            return []
        return list(self.checkpoints.possible)

    def awaits_evidence(self, socket: Socket) -> bool:
        """Whether another socket's first event is about to show if this upstream takes deltas."""
        trying = self._context.evidence.echo_is_awaited(self._model, socket.identity)
        return trying and bool(socket.checkpoints) and not self._barred()

    def choose(self, notes: Notes | None, socket: Socket | None) -> Check | Miss:
        """`notes` is None if the state is down."""
        self._generation = (notes or {}).get(checkpoints.generation_key(self._caller), b"").decode()
        if barred := self._barred():
            return barred
        if socket and socket.obstacle:
            return Miss.of(Cause.SOCKET, socket.obstacle)
        held = socket.checkpoints if socket else notes or {}
        found = self.checkpoints.choose(held, self._generation)
        if isinstance(found, Delta):
            return self._checked(found, socket)
        if notes is None and not found and self._request.history.from_model(1):
            return Miss.of(Cause.STATE_DOWN)
        unstored = None if socket else self.told_not_to_store()
        return found or self._explain(unstored)

    def _checked(self, delta: Delta, socket: Socket | None) -> Check | Miss:
        servers = self._context.evidence
        backoff = self._context.backoff
        request = self._request
        shown = servers.shown(self._model)
        if socket is None or self._recorded or shown.echoes:
            return Check(backoff, self._caller, delta, request)
        kinds = evidence.unproven(request, delta, shown.kept)
        if shown.echoes is False:
            if not kinds:
                return ProvenCheck(backoff, self._caller, delta, request)
            if not (shown.tests_left and check.can_test(request, kinds)):
                why = f"the upstream has not shown that it keeps {evidence.names_of(kinds)}"
                return Miss.of(Cause.PAUSED, why)
            delta = replace(delta, is_test=True)
        if servers.is_testing(self._model):
            return Miss.of(Cause.SOCKET, "another turn is testing whether deltas are read")
        servers.begin_test(self._model, socket.identity)
        return TestingCheck(backoff, self._caller, delta, request, servers, self._model, kinds)

    def _explain(self, unstored: Miss | None) -> Miss:
        turns = self._context.earlier_requests
        try:
            return turns.explain(self._conversation, self._request, self._settings, unstored)
        except Exception as error:
            self._context.warn(error)
            return Miss.of(Cause.NO_CHECKPOINT)

    def _barred(self) -> Miss | None:
        if not self._config.delta:
            return Miss.of(Cause.OFF)
        if self.own_state:
            return Miss(Cause.OWN_STATE, f"the client sent its own {self.own_state}")
        why = self._context.backoff.why_paused(self._caller)
        return Miss.of(Cause.PAUSED, why) if why else None

    def told_not_to_store(self) -> Miss | None:
        policy = self._config.store
        if policy.fails_closed:
            who, cure = f"relay_store={policy}", "relay_bridge=true"
        elif policy is Policy.CLIENT and self._request.fields.get("store") is False:
            who, cure = "the client sent store=false", "relay_store=always or relay_bridge=true"
        else:
            return None
        advice = "the bridge got no socket" if self._config.bridge else f"{cure} allows deltas"
        return Miss.of(Cause.NOT_STORED, f"{who}; {advice}")

    def conversation_after(self, observer: ResponsesObserver) -> History | None:
        """All that a completed response's id stands for, if that is known."""
        output = observer.output()
        if self._history is None or output is None or _why_unusable(observer):
            return None
        return self._history + History.of(output)

    def checkpoint(
        self, observer: ResponsesObserver, on_socket: bool, believed: int = 0
    ) -> list[Note]:
        """The notes that a response leaves. If it leaves none, the reason is remembered.

        `believed` is how many items its request left out.
        """
        if self._history is None or not self._config.delta:
            return []
        output = observer.output() or []
        finished = observer.finished_items() if output else []
        shape = echo.shape_of(output, finished)
        unusable = _why_unusable(observer) or (None if on_socket else self._unstored(observer))
        last = EarlierRequest(self._history, self._settings, jsontext.dumps(shape), unusable)
        try:
            self._context.earlier_requests.add(self._conversation, last)
        except Exception as error:
            self._context.warn(error)
        if unusable:
            return []
        note: Object = {"id": observer.response["id"], "tokens": observer.usage.input}
        note |= {"generation": self._generation, "output": shape}
        if on_socket:
            note["believed"] = believed
        first_items = output[:1] + (finished[:1] if finished[:1] != output[:1] else [])
        return self.checkpoints.make(self._history, note, first_items)

    def _unstored(self, observer: ResponsesObserver) -> Miss | None:
        said, told = observer.response.get("store"), self.told_not_to_store()
        if self._recorded and isinstance(said, bool):
            asked_not_to = self._recorded.unstored or self._request.fields.get("store") is False
            said = not told and (said or asked_not_to)
        if said is True and not self._config.store.fails_closed:
            return None
        answer = "answered store=false" if said is False else "did not answer store=true"
        return told or Miss.of(Cause.NOT_STORED, f"the upstream {answer}")


def _why_unusable(observer: ResponsesObserver) -> Miss | None:
    if (output := observer.output()) is None:
        why = "an event of the parent was not read"
    elif not observer.outcome or observer.outcome.result is not Result.COMPLETED:
        why = "the parent was incomplete"
    elif not 0 < len(string_at(observer.response, "id") or "") <= _MAX_ID:
        why = "the parent had no usable id"
    elif "compaction" in map(items.type_of, output):
        why = "the parent was compacted, so the upstream has dropped its earlier items"
    else:
        return None
    return Miss.of(Cause.NO_CHECKPOINT, why)

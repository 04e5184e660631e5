"""One request's part in the delta rules: choosing a delta, judging its reply, leaving a checkpoint.

A delta is *on trial* from when it is planned until the upstream shows that it has the parent. While
it is, nothing of the reply may reach the client, so that a refusal can be resent whole unseen.
"""

from dataclasses import dataclass

from responses_relay.core.config import Config, Policy
from responses_relay.core.delta import checkpoints as delta
from responses_relay.core.delta.checkpoints import Backoff, Checkpoints, Delta, Dropped
from responses_relay.core.delta.misses import Cause, Miss, Trail, Trails
from responses_relay.core.notes import Note, Notes
from responses_relay.core.reply.observer import ResponsesObserver
from responses_relay.core.reply.outcome import Result, Usage
from responses_relay.core.wire.items import History
from responses_relay.core.wire.jsontext import Object, object_at, string_at
from responses_relay.core.wire.request import Request

_OWN_STATE = ("previous_response_id", "conversation", "background")
_NO_ECHO = "the reply does not name its parent"


@dataclass(frozen=True)
class Rehearsal:
    """The reply is a recording's, so it knows nothing of what the relay would have sent."""

    recorded_unstored: bool
    """The recorded upstream was told `store: false`."""


class Continuation:
    def __init__(
        self,
        caller: bytes,
        conversation: bytes,
        request: Request,
        inherited: History | None,
        config: Config,
        backoff: Backoff,
        trails: Trails,
    ) -> None:
        self.delta: Delta | None = None
        self.miss: Miss | None = None
        self.on_trial = False
        self.refused = False
        self.lost_history = False
        self.on_socket = False
        self.rehearsal: Rehearsal | None = None
        self.notes: list[Note] = []
        """For the state."""
        self.socket_notes: dict[bytes, bytes] = {}
        """Checkpoints that hold only on the socket that carried the turn."""
        self.history = (inherited or History()) + request.history
        self.ended: History | None = None
        """The history with the response's output, once it has completed."""
        self.own_state = next(filter(request.names, _OWN_STATE), None)

        self._caller, self._conversation = caller, caller + conversation
        self._request, self._config = request, config
        self._backoff, self._trails = backoff, trails
        self._settings = delta.settings_of(request, config.store.upstream_store)
        self._checkpoints = Checkpoints(caller, self._settings, self.history)
        # With the client's own parent, the history is complete only if it was carried along.
        self._complete = not self.own_state or inherited is not None

    def wanted(self) -> list[bytes]:
        if not self._config.delta:
            return []
        generation = [delta.generation_key(self._caller)]
        if self.own_state or self._config.store.fails_closed:
            return generation
        return [*generation, *self._checkpoints.candidates]

    def wanted_further(self, found: Notes) -> list[bytes]:
        """Older checkpoints, if none of the latest was found."""
        hopeless = self._barred() or self._told_not_to_store()
        if hopeless or not found.keys().isdisjoint(self._checkpoints.candidates):
            return []
        return self._checkpoints.look_back(delta.FAR)

    def candidates(self) -> list[bytes]:
        """The checkpoints that would serve, best first."""
        return [] if self._barred() else list(reversed(self._checkpoints.candidates))

    def plan(self, notes: Notes | None, socket: Notes | None, obstacle: Miss | None) -> None:
        """`notes` is None if the state is down. `socket` has the checkpoints of the one in use."""
        self.on_socket = socket is not None
        generation = (notes or {}).get(delta.generation_key(self._caller), b"")
        found = self._checkpoints.choose((notes or {}) if socket is None else socket, generation)
        self.miss = self._barred() or obstacle
        if self.miss:
            return
        if isinstance(found, Delta):
            self.delta, self.on_trial = found, not self.rehearsal
        elif isinstance(found, Dropped):
            self.miss = Miss.of(Cause.DROPPED, found.why)
        elif notes is None and self.history.from_model(1):
            self.miss = Miss.of(Cause.STATE_DOWN)
        else:
            self.miss = self._trails.explain(
                self._conversation, self.history, self._settings, self._told_not_to_store()
            )

    def _barred(self) -> Miss | None:
        if not self._config.delta:
            return Miss.of(Cause.OFF)
        if self.own_state:
            return Miss(Cause.OWN_STATE, f"the client sent its own {self.own_state}")
        why = self._backoff.why_paused(self._caller)
        return Miss.of(Cause.PAUSED, why) if why else None

    def _told_not_to_store(self) -> Miss | None:
        policy = self._config.store
        if self.on_socket or policy is Policy.ALWAYS:
            return None
        if policy.fails_closed:
            who, cure = f"relay_store={policy}", "relay_bridge=true"
        elif self._request.fields.get("store") is False:
            who, cure = "the client sent store=false", "relay_store=always or relay_bridge=true"
        else:
            return None
        advice = "the bridge got no socket" if self._config.bridge else f"{cure} allows deltas"
        return Miss.of(Cause.NOT_STORED, f"{who}; {advice}")

    def judge_status(self, status: int) -> None:
        if delta.is_refusal(status):
            self.refuse(f"HTTP {status}")
        elif not 200 <= status < 300:
            self.on_trial = False

    def judge_event(self, kind: str, event: Object) -> None:
        """Events of no response, such as pings and rate limits, show nothing either way."""
        status = event.get("status")
        if kind == "error" and self.on_socket and isinstance(status, int) and status >= 400:
            self.judge_status(status)
        elif kind in ("error", "response.failed"):
            self.refuse("its first event is an error")
        elif kind.startswith("response."):
            self._judge_echo(object_at(event, "response"))

    def preview(self, kind: str, event: Object) -> None:
        """Judge the first event of what becomes a JSON reply, whose usage is still to come."""
        if self.on_trial:
            self.judge_event(kind, event)
            self.on_trial = not self.refused and kind != "error"

    def judge_reply(self, reply: Object) -> None:
        if self._tokens_fell(Usage.read(reply)):
            self.refuse("input_tokens fell")
        self._judge_echo(reply)

    def _judge_echo(self, response: Object) -> None:
        if self.delta and response.get("previous_response_id") != self.delta.parent:
            self.refuse(_NO_ECHO)
        self.on_trial = False

    def _tokens_fell(self, usage: Usage) -> bool:
        before = self.delta and not self.rehearsal and self.delta.parent_tokens
        fell = bool(before and usage.input is not None and usage.input < before)
        return fell and delta.tokens_only_grow(self._request, self.history)

    def refuse(self, why: str) -> None:
        if self.on_trial:
            self._backoff.refused(self._caller)
            self.abandon("its delta was refused")
            self.go_whole(Miss.of(Cause.REFUSED, f"{why}; resent"))
            self.refused = True

    def go_whole(self, miss: Miss) -> None:
        self.delta, self.miss, self.on_trial = None, miss, False

    def abandon(self, why: str = "its last delta did not complete") -> None:
        if self.delta and not self.on_socket:
            self.notes.append(delta.drop(self.delta, why))

    def conclude(self, observer: ResponsesObserver) -> None:
        """The turn has its outcome: leave a checkpoint, or the reason for none."""
        assert observer.outcome
        result = observer.outcome.result
        if result in (Result.FAILED, Result.INTERRUPTED):
            self.abandon()
            return
        self.lost_history = self._tokens_fell(observer.usage)
        if self.lost_history:
            self._backoff.stop(self._caller)
            self.abandon("the upstream lost history")
        elif self.delta:
            self._backoff.accepted(self._caller)
        output = observer.output()
        if not self._complete or self.lost_history:
            return
        echoes = delta.echoes(output or [], observer.finished_items() if output else [])
        response_id = string_at(observer.response, "id") or ""
        if output is None:
            unkept: Miss | None = Miss.of(
                Cause.NO_CHECKPOINT, "an event of the parent was not read"
            )
        elif result is Result.INCOMPLETE:
            unkept = Miss.of(Cause.NO_CHECKPOINT, "the parent was incomplete")
        elif not 0 < len(response_id) <= delta.MAX_ID:
            unkept = Miss.of(Cause.NO_CHECKPOINT, "the parent had no usable id")
        else:
            self.ended = self.history + echoes[0]
            unkept = self._unstored(observer.response)
        if self._config.delta:
            trail = Trail(self.history + echoes[0], self._settings, unkept)
            self._trails.leave(self._conversation, trail)
            for echo in [] if unkept else echoes:
                note = self._checkpoints.make(response_id, echo, observer.usage.input)
                if self.on_socket:
                    self.socket_notes[note.key] = note.value
                else:
                    self.notes.append(note)

    def _unstored(self, response: Object) -> Miss | None:
        said, told = response.get("store"), self._told_not_to_store()
        if self.rehearsal and isinstance(said, bool):
            said = not told and (said or self.rehearsal.recorded_unstored)
        if self.on_socket or (said is True and not self._config.store.fails_closed):
            return None
        if said is False:
            return told or Miss.of(Cause.NOT_STORED, "the upstream answered store=false")
        return told or Miss.of(Cause.NOT_STORED, "the upstream did not answer store=true")

"""Holds each turn to the manual's promises."""

from collections import Counter
from collections.abc import Callable

from tests.simulation import reading
from tests.simulation.reading import Item
from tests.simulation.server import Habit, Server
from tests.simulation.turns import RETRY_SECONDS, Finding, Run, Turn, Wire

_RELAYS_OWN = frozenset({"input", "previous_response_id", "store", "type", "stream"})
_REASONING = ("reasoning", "item_reference", "compaction")
_USABLE = ("completed", "incomplete")
_REFUSALS_BEFORE_PAUSE = 3
MOST_CONVERSATIONS = 6


class Referee:
    def __init__(self, server: Server, counts: Counter[str], clock: Callable[[], float]) -> None:
        self._clock = clock
        self._server = server
        self._counts = counts
        self._seen: dict[int, Turn] = {}
        self._extra_calls: Counter[tuple[str, str]] = Counter()

    def see_request(self, turn: Turn, body: Item, on_socket: bool) -> None:
        """`body` is as the upstream got it."""
        self._seen[id(turn)] = turn
        route = turn.route
        sent = turn.body
        store = {"client": sent.get("store"), "always": True}.get(route.policy, False)
        stored_parent = body.get("previous_response_id") and not on_socket
        if route.private and (stored_parent or "conversation" in body or "background" in body):
            raise Finding("escape from never", turn)
        if body.get("store") is not store:
            if route.private:
                raise Finding("escape from never", turn)
            raise Finding("another store", turn)
        added = set()
        if route.cache_key:
            added.add("prompt_cache_key")
        settings = (body.keys() | sent) - _RELAYS_OWN - added
        if any(body.get(name) != sent.get(name) for name in settings):
            raise Finding("wrong context: a setting changed", turn)

    def judge(self, turn: Turn, events: list[Item]) -> Item | None:
        """`events` are all that the client got. Returns the response, if it can go on from it."""
        route = turn.route
        responses = [event["response"] for event in events if event.get("response", {}).get("id")]
        names = {response["id"] for response in responses}
        done: Item | None = None
        if responses and responses[-1].get("status") in _USABLE:
            done = responses[-1]
        self._counts.update(("turns", f"on {route.wire}", f"under {route.policy}"))
        if len(names) > 1:
            raise Finding("run twice: the client saw both", turn)
        if route.policy == "never" and any(response.get("store") for response in responses):
            raise Finding("escape from never: a reply says store: true", turn)
        if turn.turned_away:
            self._judge_waits(turn, done is not None)
        if not (done or turn.expected_error or turn.ends_busy):
            raise Finding(f"an error that no fault explains ({events[-1:]})", turn)
        self._judge_runs(turn, done is not None)
        self._judge_deltas(turn, done is not None)
        if names - {busy.response_id for busy in turn.turned_away} and not route.dialect:
            run = next((run for run in turn.runs if run.id in names), None)
            if run is None:
                raise Finding("wrong context: the reply is another turn's", turn)
            if not self._context_holds(turn, run):
                self._judge_loss(turn, run)
                if done:
                    return done | {"id": None}  # No client should chain from this.
        return done

    def _judge_waits(self, turn: Turn, finished: bool) -> None:
        """With `relay_retry`, a client gets a busy server's error only for a stated reason."""
        if not turn.route.retries:
            return
        self._counts[f"busy servers outlasted on {turn.route.wire}"] += finished
        if not turn.ends_busy or turn.expected_error:
            return
        last = turn.turned_away[-1]
        is_late = self._clock() + last.asked > turn.sent_at + RETRY_SECONDS - 0.1
        may_have_acted = turn.may_act and last.status != 429
        rests_on_socket = turn.route.wire is Wire.SOCKET and "previous_response_id" in turn.body
        if not (is_late or may_have_acted or rests_on_socket):
            raise Finding("a busy server was not waited for", turn)

    def _context_holds(self, turn: Turn, run: Run) -> bool:
        context = turn.context
        if "previous_response_id" in turn.body and run.context[0].get("type") == "compaction":
            context = context[-len(run.context) :]  # The server itself has dropped the rest.
        return reading.agree(context, run.context, self._server.made)

    def _judge_loss(self, turn: Turn, run: Run) -> None:
        if not (run.lost_history and turn.own_parent and set(turn.parents) == {turn.own_parent}):
            raise Finding("wrong context", turn)
        self._counts["a client's own id lost its history, as it would directly"] += 1

    def _judge_runs(self, turn: Turn, finished: bool) -> None:
        """A turn runs again only after a listed server has left a delta's parent unnamed."""
        for run in turn.runs[:-1]:
            if len(turn.runs) > 2 or run.echoed or turn.may_act or not self._server.listed:
                raise Finding("run twice", turn)
            where = "on a socket" if run.on_socket else "over HTTP"
            self._counts[f"extra calls {where}, where a listed server did not echo"] += 1
            if run.on_socket and finished:
                whose = (turn.key, turn.body["model"])
                self._extra_calls[whose] += 1
                if self._extra_calls[whose] > MOST_CONVERSATIONS:  # Those may be under way at once.
                    raise Finding("run twice: more extra calls than the manual allows", turn)

    def _judge_deltas(self, turn: Turn, finished: bool) -> None:
        parents = turn.parents
        tried = bool(parents) and parents[0] not in (None, turn.own_parent)
        resent = len(parents) > 1
        self._counts["deltas"] += tried and not resent and finished
        self._counts["deltas resent whole"] += tried and resent
        if tried and (turn.may_act or not self._server.listed):
            raise Finding("a delta in doubt", turn)
        rate_limited = sum(busy.status == 429 for busy in turn.turned_away)
        if turn.may_act and len(parents) - rate_limited > 1:
            raise Finding("run twice: it may have acted", turn)
        if turn.delta_due and parents and self._delta_was_possible(turn):
            self._counts["deltas that were due"] += 1
            if not tried:
                raise Finding("too few deltas", turn)

    def _resends(self, key: str) -> int:
        """A turn that is still under way counts too, since the relay has learnt from it."""
        return sum(turn.key == key and len(turn.parents) > 1 for turn in self._seen.values())

    def _delta_was_possible(self, turn: Turn) -> bool:
        server = self._server
        if turn.may_act or not server.listed or self._resends(turn.key) >= _REFUSALS_BEFORE_PAUSE:
            return False
        if server.habit in (Habit.SILENT, Habit.DROPS_REASONING):
            reasons = any(
                reading.kind(i) in _REASONING or "encrypted_content" in i for i in turn.context
            )
            return turn.route.wire is not Wire.HTTP and not reasons
        return server.habit is Habit.FAITHFUL

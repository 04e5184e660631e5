"""Holds each turn to the manual's promises, and counts the limits that the manual admits."""

from collections import Counter
from collections.abc import Callable

from benchmarks.simulate import reading
from benchmarks.simulate.reading import Item
from benchmarks.simulate.server import UNECHOING, Habit, Server
from benchmarks.simulate.turns import Finding, Run, Turn, Wire

_RELAYS_OWN = frozenset({"input", "previous_response_id", "store", "type", "stream"})
_PLAIN = ("message", "function_call", "function_call_output")
_USABLE = ("completed", "incomplete")
_REFUSALS_BEFORE_PAUSE = 3
_PAUSE = 600
_MOST_TESTS = 8
_TEST_REPLY = 16
MOST_CONVERSATIONS = 6


class Referee:
    def __init__(self, server: Server, counts: Counter[str], clock: Callable[[], float]) -> None:
        self._server = server
        self._counts = counts
        self._clock = clock
        self._resends: Counter[str] = Counter()
        self._extra_calls: Counter[tuple[str, str | None]] = Counter()
        self._loss_shown: dict[str, float] = {}
        self._proved: dict[tuple[str, str], float] = {}
        self._unsettled: set[str] = set()

    def see_request(self, turn: Turn, body: Item, on_socket: bool) -> None:
        """`body` is as the upstream got it."""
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
        if on_socket and body.get("max_output_tokens") == _TEST_REPLY:
            added.add("max_output_tokens")
        settings = (body.keys() | sent) - _RELAYS_OWN - added
        if any(body.get(name) != sent.get(name) for name in settings):
            raise Finding("wrong context: a setting changed", turn)

    def judge(self, turn: Turn, events: list[Item]) -> Item | None:
        """`events` are all that the client got. Returns the response, if it can go on from it."""
        route = turn.route
        responses = [event["response"] for event in events if "id" in event.get("response", ())]
        names = {response["id"] for response in responses}
        done: Item | None = None
        if responses and responses[-1].get("status") in _USABLE:
            done = responses[-1]
        self._counts.update(("turns", f"on {route.wire}", f"under {route.policy}"))
        if len(names) > 1:
            raise Finding("run twice: the client saw both", turn)
        if route.policy == "never" and any(response.get("store") for response in responses):
            raise Finding("escape from never: a reply says store: true", turn)
        if not (done or turn.expected_error):
            raise Finding(f"an error that no fault explains ({events[-1:]})", turn)
        self._judge_runs(turn, done is not None)
        self._judge_deltas(turn, done is not None)
        if names and not route.dialect:
            run = next((run for run in turn.runs if run.id in names), None)
            if run is None:
                raise Finding("wrong context: the reply is another turn's", turn)
            if run.cut_short:
                raise Finding("wrong context: the client got the reply to a test", turn)
            if not self._context_holds(turn, run):
                self._judge_loss(turn, run, done is not None)
                if done:
                    return done | {"id": None}  # No client should chain from this.
        return done

    def _context_holds(self, turn: Turn, run: Run) -> bool:
        context = turn.context
        if "previous_response_id" in turn.body and run.context[0].get("type") == "compaction":
            context = context[-len(run.context) :]  # The server itself has dropped the rest.
        return reading.agree(context, run.context, self._server.made)

    def _judge_loss(self, turn: Turn, run: Run, finished: bool) -> None:
        """Only the token count can show that a server echoed the id and lost the history."""
        if run.lost_history and turn.own_parent and turn.parents == [turn.own_parent]:
            self._counts["a client's own id lost its history, as it would directly"] += 1
            return
        noticed = self._loss_shown.get(turn.key, turn.started) < turn.started
        if noticed or not (run.lost_history and run.echoed):
            raise Finding("wrong context", turn)
        kinds = {*map(reading.kind, turn.context), *(t["type"] for t in turn.body.get("tools", ()))}
        if not kinds <= {*_PLAIN, "function"}:
            limit = "with reasoning or hosted tools"
        elif not (run.tokens_fell and finished):
            limit = "with no fall in tokens"
        elif turn.body.get("stream") or turn.route.wire is Wire.SOCKET:
            limit = "in a stream, noticed at its end"
            self._loss_shown.setdefault(turn.key, self._clock())
        else:
            raise Finding("wrong context", turn)
        self._counts[f"limit: history lost {limit}"] += 1

    def _judge_runs(self, turn: Turn, finished: bool) -> None:
        for run in turn.runs[:-1]:
            if len(turn.runs) > 2 or (run.echoed and not (run.lost_history or run.cut_short)):
                raise Finding("run twice", turn)
            where = "over HTTP"
            if run.on_socket:
                where = "on a socket"
            self._counts[f"limit: an extra call {where} for a delta with no proof"] += 1
            if self._server.habit in UNECHOING and finished:
                self._judge_extra_call(turn, run)

    def _judge_extra_call(self, turn: Turn, run: Run) -> None:
        if run.on_socket:
            whose = (turn.key, turn.body["model"])
            most: float = _MOST_TESTS
        elif self._server.habit is Habit.IGNORES:
            whose = (turn.key, None)
            # Turns that are under way when the pause begins still go as deltas.
            pauses = 1 + self._clock() // _PAUSE
            most = pauses * (_REFUSALS_BEFORE_PAUSE + MOST_CONVERSATIONS)
        else:  # A delta that is accepted on a socket starts the count of refusals again.
            return
        self._extra_calls[whose] += 1
        if self._extra_calls[whose] > most:
            raise Finding("run twice: more extra calls than the manual allows", turn)

    def _judge_deltas(self, turn: Turn, finished: bool) -> None:
        key = turn.key
        parents = turn.parents
        tried = bool(parents) and parents[0] not in (None, turn.own_parent)
        resent = len(parents) > 1
        self._counts["deltas"] += tried and not resent and finished
        self._counts["deltas resent whole"] += tried and resent
        hosted = any(tool["type"] == "mcp" for tool in turn.body.get("tools", ()))
        if turn.expected_error or hosted or any(met == key for met, _ in self._server.faults):
            self._unsettled.add(key)
        if turn.delta_due and parents and self._delta_was_possible(turn):
            self._counts["deltas that were due"] += 1
            if not tried:
                raise Finding("too few deltas", turn)
        accepted = not resent or self._server.habit is Habit.SILENT
        if tried and finished and accepted and turn.runs[0].on_socket:
            self._proved.setdefault((key, turn.body["model"]), self._clock())
        self._resends[key] += resent

    def _delta_was_possible(self, turn: Turn) -> bool:
        server = self._server
        whose = (turn.key, turn.body["model"])
        if self._resends[turn.key] >= _REFUSALS_BEFORE_PAUSE:
            return False
        if server.habit is Habit.SILENT:
            settled = server.counts_tokens and turn.key not in self._unsettled
            testable = all(reading.kind(item) in _PLAIN for item in turn.context)
            tests_left = self._extra_calls[whose] < _MOST_TESTS
            alone_on_socket = turn.route.wire is not Wire.HTTP and turn.alone
            return settled and testable and tests_left and alone_on_socket
        if server.habit is not Habit.FAITHFUL or server.faults[turn.key, "ignored id"]:
            return False
        if turn.route.wire is Wire.HTTP or turn.alone:
            return True
        # Only one turn at a time finds out what a socket server does with an id.
        return self._proved.get(whose, turn.started) < turn.started

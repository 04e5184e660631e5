"""A Responses server with one of the habits that real ones have, and passing faults."""

import itertools
from collections import Counter
from collections.abc import Callable
from enum import StrEnum
from random import Random

from tests.simulation.reading import Item, kind
from tests.simulation.turns import Busy, Finding, Run, Turn

type Memory = dict[str, list[Item]]
"""The conversation behind each response id."""


class Habit(StrEnum):
    """What a server does with a `previous_response_id`."""

    FAITHFUL = "reads and echoes it"
    SILENT = "reads it without an echo"
    IGNORES = "ignores it"
    FORGETS = "echoes it and loses the history"
    DROPS = "drops one kind of item, without an echo"
    ECHOES_AND_DROPS = "echoes it and drops one kind of item"
    DROPS_REASONING = "drops reasoning on a socket, without an echo"
    REFUSES = "answers 400"
    BAD_GATEWAY = "answers 502"
    STATELESS = "stores nothing"


_OUTAGES = ("HTTP 500", "no reply")
BUSY_STATUSES = ("HTTP 429", "HTTP 503", "HTTP 529")
_BUSY = (*BUSY_STATUSES, "busy before any output", "busy error, then failed")
_QUOTA = "spent quota"
_BUSY_TOO_LATE = "busy after some output"
_BUSY_AFTER_ACTING = "busy after a tool acted"
_OVERLOADED = "server_is_overloaded"
_TIMEOUT = "HTTP 504 for a turn that ran"
_ABOUT_THE_ID = ("expired id", "expired id in an event", "ignored id")
_DURING = ("cut reply", "terminal failure", "error event", "error, then failed", "incomplete reply")
_UNECHOING = (Habit.SILENT, Habit.IGNORES, Habit.DROPS, Habit.DROPS_REASONING)
_NEVER_LISTED = (Habit.IGNORES, Habit.FORGETS, Habit.DROPS, Habit.ECHOES_AND_DROPS)
"""`check` offers no listing for these."""
_LOSING = (Habit.IGNORES, Habit.FORGETS)
_PLAIN_KINDS = ("user", "assistant", "function_call", "function_call_output")
_KINDS = (*_PLAIN_KINDS, "reasoning", "web_search_call", "mcp_call", "compaction")
_NOT_FOUND = "previous_response_not_found"
KEEPALIVES = 0.1
"""The share of replies that open with a comment, or with `RATE_LIMITS` on a socket."""
RATE_LIMITS = {"type": "codex.rate_limits", "rate_limits": {"primary": {"used_percent": 1}}}


def error(status: int | None, code: str) -> Item:
    event: Item = {"type": "error", "error": {"code": code, "message": "It went wrong."}}
    if status:
        event["status"] = status
    return event


class Server:
    def __init__(self, random: Random, counts: Counter[str], clock: Callable[[], float]) -> None:
        self.habit = Habit.FAITHFUL
        if random.random() >= 0.55:
            self.habit = random.choice(list(Habit))
        self.listed = self.habit not in _NEVER_LISTED and random.random() < 0.85
        self._counts_tokens = random.random() < 0.9
        self.made: dict[str, list[Item]] = {}
        self.stored: Memory = {}
        self._random = random
        self._counts = counts
        self._numbers = itertools.count(1)
        self._fault_rate = random.choice((0, 0.05, 0.3))
        self._busy_rate = random.choice((0, 0, 0.1, 0.5))
        self._clock = clock
        self._plain = random.random() < 0.3
        self._renames = random.random() < 0.3
        self._omits_output = random.random() < 0.3
        self._owners: dict[str, str] = {}
        self._dropped_kind = ""
        if self.habit in (Habit.DROPS, Habit.ECHOES_AND_DROPS):
            self._dropped_kind = random.choice(_KINDS)
        if self.habit is Habit.DROPS_REASONING:
            self._dropped_kind = "reasoning"
        self._drops_only_its_own = random.random() < 0.5
        self._damaged: set[str] = set()

    def fault(self, choices: tuple[str, ...]) -> str | None:
        if self._random.random() >= self._fault_rate:
            return None
        fault = self._random.choice(choices)
        self._counts[f"fault: {fault}"] += 1
        return fault

    def turn_away(self, turn: Turn, ways: tuple[str, ...], parent: str | None) -> list[Item]:
        """The events of a server that is too busy for this request, if it is."""
        now = self._clock()
        if turn.is_out_of_quota:
            raise Finding("a spent quota was waited out", turn)
        if turn.route.retries and any(now < busy.at + busy.asked for busy in turn.turned_away):
            raise Finding("a try sooner than the server asked", turn)
        turn.ends_busy = self._random.random() < self._busy_rate
        if not turn.ends_busy:
            return []
        way = self._random.choice(ways)
        self._counts[f"fault: {way}"] += 1
        if way in BUSY_STATUSES:
            problem = error(int(way[-3:]), "busy")
            asked = self._random.choice((0, 1, 60)) if way == "HTTP 429" else 0
            if asked:
                problem["headers"] = {"retry-after": str(asked)}
            turn.turned_away.append(Busy(problem["status"], None, now, asked))
            return [problem]
        name = f"resp_{next(self._numbers)}"
        turn.turned_away.append(Busy(None, name, now))
        response: Item = {"id": name, "status": "in_progress", "previous_response_id": parent}
        problem = error(None, _OVERLOADED)
        failure = response | {"status": "failed", "output": [], "error": problem["error"]}
        return [
            {"type": "response.created", "response": response},
            *([problem] if way == "busy error, then failed" else []),
            {"type": "response.failed", "response": failure},
        ]

    def answer(self, turn: Turn, body: Item, socket: Memory | None) -> list[Item]:
        """The reply's events. Where the last one is not final, the connection is then cut."""
        parent = body.get("previous_response_id")
        turn.parents.append(parent)
        if self._owners.get(parent or "", turn.key) != turn.key:
            raise Finding("crossing between callers", turn)
        earlier = self.stored.get(parent or "")
        if socket:
            earlier = socket.get(parent or "", earlier)
            socket.clear()
        busy = self.turn_away(turn, _BUSY, parent)
        if busy:
            return busy
        faults = (*_OUTAGES, _QUOTA, _TIMEOUT, *_DURING, _BUSY_TOO_LATE)
        if turn.may_act:
            faults += (_BUSY_AFTER_ACTING,)
        fault = self.fault(faults + _ABOUT_THE_ID if parent else faults)
        if fault in _OUTAGES:
            turn.expected_error = fault
            if fault == "no reply":
                return []
            return [error(500, "server_error")]
        if fault == _QUOTA:
            turn.expected_error = fault
            turn.is_out_of_quota = True
            return [error(429, "insufficient_quota")]
        habit = self.habit
        # On a socket, the relay must believe a listed server that does not echo.
        if fault == "ignored id" and habit is Habit.FAITHFUL and socket is None:
            habit = Habit.IGNORES
        if parent and habit not in _LOSING:
            refusal = self._refusal(fault, earlier is not None)
            if refusal:
                if parent == turn.own_parent:
                    turn.expected_error = "its own id was refused"
                return [refusal]
        run = self._run(body, earlier or [], habit, on_socket=socket is not None)
        turn.runs.append(run)
        self._owners[run.id] = turn.key
        if fault == _TIMEOUT:
            turn.expected_error = fault
            return [error(504, "gateway_timeout")]
        if fault == _BUSY_AFTER_ACTING:
            turn.expected_error = fault
            return [error(503, _OVERLOADED)]
        return self._reply(turn, body, fault, socket)

    def _run(self, body: Item, earlier: list[Item], habit: Habit, on_socket: bool) -> Run:
        parent = body.get("previous_response_id")
        context = body["input"]
        if isinstance(context, str):
            context = [{"role": "user", "content": context}]
        lost = bool(parent) and habit in _LOSING
        if not lost:
            context = earlier + context
        name = f"resp_{next(self._numbers)}"
        return Run(
            name,
            context,
            on_socket,
            echoed=not parent or habit not in _UNECHOING,
            lost_history=lost or parent in self._damaged,
        )

    def _reply(
        self, turn: Turn, body: Item, fault: str | None, socket: Memory | None
    ) -> list[Item]:
        """The events of the turn's latest run, which is remembered unless it fails."""
        run = turn.runs[-1]
        store = self.habit is not Habit.STATELESS and body.get("store") is not False
        response: Item = {"id": run.id, "status": "in_progress", "store": store, "output": []}
        response["previous_response_id"] = None
        if run.echoed:
            response["previous_response_id"] = body.get("previous_response_id")
        output = []
        if body.get("generate") is not False:
            output = self._output()
        events = self._events(response, output, 10 * len(run.context) if self._counts_tokens else 1)
        if fault == _BUSY_TOO_LATE and output:
            turn.expected_error = fault
            return self._cut_by_overload(events, is_streamed=body.get("stream") is not False)
        if fault in _DURING:
            turn.expected_error = fault
            events = self._with_fault(events, fault)
            if fault != "incomplete reply":
                return events
        kept = self._keep(run, output)
        if store:
            self.stored[run.id] = kept
        if socket is not None:
            socket[run.id] = kept
        return events

    def _keep(self, run: Run, output: list[Item]) -> list[Item]:
        """What the run's id is to stand for. It is noted as damaged if anything is missing."""
        before = run.context
        if output and output[0]["type"] == "compaction":
            before = []
        if self._drops_only_its_own:
            kept = before + self._kept_of(output)
        else:
            kept = self._kept_of(before + output)
        if run.lost_history or len(kept) < len(before) + len(output):
            self._damaged.add(run.id)
        return kept

    def _kept_of(self, items: list[Item]) -> list[Item]:
        return [item for item in items if item.get("role", kind(item)) != self._dropped_kind]

    def _refusal(self, fault: str | None, found: bool) -> Item | None:
        if self.habit is Habit.BAD_GATEWAY:
            return error(502, "bad_gateway")
        if fault == "expired id in an event":
            return error(None, _NOT_FOUND)
        if fault == "expired id" or self.habit is Habit.REFUSES or not found:
            return error(self._random.choice((400, 404)), _NOT_FOUND)
        return None

    def _output(self) -> list[Item]:
        number = next(self._numbers)
        last = self._message_or_call(number) | {"id": f"item_{number}", "status": "completed"}
        if self._plain:
            return [last]
        draw = self._random.random()
        if draw < 0.5:
            return [last]
        first: Item = {"type": "reasoning", "encrypted_content": f"sealed {number}"}
        first["summary"] = [{"type": "summary_text", "text": "Thinking."}]
        if draw < 0.54:
            first = {"type": "program_output", "call_id": f"program_{number}", "result": "4"}
        elif draw > 0.96:
            first = {"type": "compaction", "encrypted_content": f"sealed {number}"}
        elif draw > 0.88:
            first = {"type": "mcp_call", "name": "read", "arguments": "{}", "output": "Private."}
        elif draw > 0.82:
            first = {"type": "web_search_call", "action": {"type": "search", "query": "tides"}}
        return [first | {"id": f"first_{number}"}, last]

    def _message_or_call(self, number: int) -> Item:
        draw = self._random.random()
        if draw > 0.6:
            call = {"type": "function_call", "call_id": f"call_{number}", "name": "look"}
            return call | {"arguments": f'{{"page": {number}}}'}
        text = f"Answer {number}."
        if draw < 0.15:  # Replies that read alike are the ones that a relay could confuse.
            text = "OK."
        part = {"type": "output_text", "text": text, "annotations": []}
        return {"type": "message", "role": "assistant", "phase": "final", "content": [part]}

    def _events(self, response: Item, output: list[Item], tokens: int) -> list[Item]:
        events: list[Item] = [{"type": "response.created", "response": response}]
        for index, item in enumerate(output):
            done = item
            forms = [item]
            if self._renames and not self._omits_output:
                done = item | {"id": f"{item['id']}_done"}
                forms.append(done)
            for form in forms:
                self.made[form["id"]] = forms
            if item["type"] == "message":
                events.append({"type": "response.output_text.delta", "delta": response["id"]})
            events.append(
                {"type": "response.output_item.done", "output_index": index, "item": done}
            )
        final = response | {"status": "completed", "usage": {"input_tokens": tokens}}
        if not self._omits_output:
            final["output"] = output
        return [*events, {"type": "response.completed", "response": final}]

    def _with_fault(self, events: list[Item], fault: str) -> list[Item]:
        final = events[-1]["response"]
        start = events[: self._random.randrange(1, len(events))]
        if fault == "incomplete reply":
            last = {"type": "response.incomplete", "response": final | {"status": "incomplete"}}
            return [*events[:-1], last]
        problem = error(None, "server_error")
        if fault == "terminal failure":
            problem = error(None, "upstream_error")
        failure = final | {"status": "failed", "output": [], "error": problem["error"]}
        failed = {"type": "response.failed", "response": failure}
        endings = {
            "terminal failure": [failed],
            "error event": [problem | {"status": 500}],
            "error, then failed": [problem, failed],
        }
        return start + endings.get(fault, [])

    def _cut_by_overload(self, events: list[Item], is_streamed: bool) -> list[Item]:
        """A JSON reply can tell of unfinished output only by its counts."""
        problem = error(None, _OVERLOADED)["error"]
        failure = events[0]["response"] | {"status": "failed", "error": problem}
        if not is_streamed:
            failure["usage"] = {"output_tokens": 1}
        start = events[: self._random.randrange(2, len(events))]
        return [*start, {"type": "response.failed", "response": failure}]

    def compact(self, turn: Turn, body: Item) -> Item:
        """`POST /responses/compact`."""
        parent = body.get("previous_response_id")
        name = f"cmp_{next(self._numbers)}"
        turn.parents.append(parent)
        if parent and parent not in self.stored:
            turn.expected_error = None
            if not turn.route.private:
                turn.expected_error = "its own id was refused"
            return error(400, _NOT_FOUND)
        context = self.stored.get(parent or "", []) + body["input"]
        turn.runs.append(Run(name, context, on_socket=False, lost_history=parent in self._damaged))
        item = {"type": "compaction", "id": f"{name}_item", "encrypted_content": f"sealed {name}"}
        return {"id": name, "object": "response.compaction", "output": [item]}

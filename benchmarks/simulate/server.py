"""A Responses server with one of the habits that real ones have, and passing faults."""

import itertools
from collections import Counter
from enum import StrEnum
from random import Random

from benchmarks.simulate.reading import Item, kind
from benchmarks.simulate.turns import Finding, Run, Turn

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
    REFUSES = "answers 400"
    BAD_GATEWAY = "answers 502"
    STATELESS = "stores nothing"


_BEFORE = ("HTTP 429", "HTTP 500", "no reply", "expired id", "expired id in an event", "ignored id")
_DURING = ("cut reply", "terminal failure", "error event", "error, then failed", "incomplete reply")
UNECHOING = (Habit.SILENT, Habit.IGNORES, Habit.DROPS)
_PLAIN_KINDS = ("user", "assistant", "function_call", "function_call_output")
_KINDS = (*_PLAIN_KINDS, "reasoning", "web_search_call", "mcp_call", "compaction")
_NOT_FOUND = "previous_response_not_found"


def error(status: int | None, code: str) -> Item:
    event: Item = {"type": "error", "error": {"code": code, "message": "It went wrong."}}
    return event | {"status": status} if status else event


class Server:
    def __init__(self, dice: Random, counts: Counter[str]) -> None:
        self.habit = Habit.FAITHFUL if dice.random() < 0.55 else dice.choice(list(Habit))
        self.counts_tokens = dice.random() < 0.9
        self.made: dict[str, list[Item]] = {}
        self.stored: Memory = {}
        self.faults: Counter[tuple[str, str]] = Counter()
        """How often each caller has met each fault."""
        self._dice, self._counts, self._numbers = dice, counts, itertools.count(1)
        self._fault_rate = dice.choice((0, 0.05, 0.3))
        self._plain, self._renames, self._omits_output = (dice.random() < 0.3 for _ in range(3))
        self._owners: dict[str, str] = {}
        self._tokens: dict[str, int] = {}
        self._dropped_kind = ""
        if self.habit in (Habit.DROPS, Habit.ECHOES_AND_DROPS):
            self._dropped_kind = dice.choice(_KINDS)
        self._drops_only_its_own = dice.random() < 0.5
        self._damaged: set[str] = set()

    def fault(self, turn: Turn, choices: tuple[str, ...]) -> str | None:
        if self._dice.random() >= self._fault_rate:
            return None
        fault = self._dice.choice(choices)
        self.faults[turn.key, fault] += 1
        self._counts[f"fault: {fault}"] += 1
        return fault

    def answer(self, turn: Turn, body: Item, socket: Memory | None) -> list[Item]:
        """The reply's events. Where the last one is not final, the connection is then cut."""
        parent, remembered = body.get("previous_response_id"), dict(socket or {})
        turn.parents.append(parent)
        if self._owners.get(parent or "", turn.key) != turn.key:
            raise Finding("crossing between callers", turn)
        if socket:
            socket.clear()
        fault = self.fault(turn, _BEFORE + _DURING if parent else _BEFORE[:3] + _DURING)
        if fault in _BEFORE[:3]:
            # A socket that is lost before its first event is the bridge's to make up for.
            turn.excuse = fault
            return [] if fault == "no reply" else [error(int(fault[-3:]), "busy")]
        earlier = remembered.get(parent, self.stored.get(parent)) if parent else []
        lapses = fault == "ignored id" and self.habit is Habit.FAITHFUL
        habit = Habit.IGNORES if lapses else self.habit
        lost = bool(parent) and habit in (Habit.IGNORES, Habit.FORGETS)
        if parent and not lost and (refusal := self._refusal(fault, earlier is not None)):
            turn.excuse = "its own id was refused" if parent == turn.own_parent else turn.excuse
            return [refusal]
        given = body["input"]
        given = [{"role": "user", "content": given}] if isinstance(given, str) else given
        context = given if lost or not earlier else earlier + given
        name = f"resp_{next(self._numbers)}"
        tokens = self._tokens[name] = 10 * len(context) if self.counts_tokens else 1
        echoed = not parent or habit not in UNECHOING
        fell = tokens < self._tokens.get(parent or "", 0)
        lost = lost or parent in self._damaged
        limited = "max_output_tokens" in body
        turn.runs.append(Run(name, context, socket is not None, echoed, lost, fell, limited))
        self._owners[name] = turn.key

        store = habit is not Habit.STATELESS and body.get("store") is not False
        response = {"id": name, "status": "in_progress", "store": store, "output": []}
        response["previous_response_id"] = parent if echoed else None
        output = [] if body.get("generate") is False else self._output()
        events = self._events(response, output, tokens)
        if fault in _DURING:
            turn.excuse, events = fault, self._spoil(events, fault)
        if fault not in _DURING or fault == "incomplete reply":
            compacted = output and output[0]["type"] == "compaction"
            before = [] if compacted else context
            kept = before if self._drops_only_its_own else self._kept_of(before)
            kept = kept + self._kept_of(output)
            if lost or len(kept) < len(before) + len(output):
                self._damaged.add(name)
            for memory in (self.stored if store else {}, {} if socket is None else socket):
                memory[name] = kept
        return events

    def _kept_of(self, items: list[Item]) -> list[Item]:
        return [item for item in items if item.get("role", kind(item)) != self._dropped_kind]

    def _refusal(self, fault: str | None, found: bool) -> Item | None:
        if self.habit is Habit.BAD_GATEWAY:
            return error(502, "bad_gateway")
        if fault == "expired id in an event":
            return error(None, _NOT_FOUND)
        if fault == "expired id" or self.habit is Habit.REFUSES or not found:
            return error(self._dice.choice((400, 404)), _NOT_FOUND)
        return None

    def _output(self) -> list[Item]:
        roll, number = self._dice.random(), next(self._numbers)
        # Replies that read alike are the ones that a relay could take for each other.
        text = "OK." if roll < 0.15 else f"Answer {number}."
        part = {"type": "output_text", "text": text, "annotations": []}
        last: Item = {"type": "message", "role": "assistant", "phase": "final", "content": [part]}
        if roll > 0.6:
            last = {"type": "function_call", "call_id": f"call_{number}", "name": "look"}
            last["arguments"] = f'{{"page": {number}}}'
        last |= {"id": f"item_{number}", "status": "completed"}
        if self._plain or (roll := self._dice.random()) < 0.5:
            return [last]
        first: Item = {"type": "reasoning", "encrypted_content": f"sealed {number}"}
        first["summary"] = [{"type": "summary_text", "text": "Thinking."}]
        if roll > 0.96:
            first = {"type": "compaction", "encrypted_content": f"sealed {number}"}
        elif roll > 0.88:
            first = {"type": "mcp_call", "name": "read", "arguments": "{}", "output": "Private."}
        elif roll > 0.82:
            first = {"type": "web_search_call", "action": {"type": "search", "query": "tides"}}
        return [first | {"id": f"first_{number}"}, last]

    def _events(self, response: Item, output: list[Item], tokens: int) -> list[Item]:
        events: list[Item] = [{"type": "response.created", "response": response}]
        for index, item in enumerate(output):
            renamed = self._renames and not self._omits_output
            done = item | {"id": f"{item['id']}_done"} if renamed else item
            self.made[item["id"]] = self.made[done["id"]] = [item, done] if renamed else [item]
            if item["type"] == "message":
                events.append({"type": "response.output_text.delta", "delta": response["id"]})
            events.append(
                {"type": "response.output_item.done", "output_index": index, "item": done}
            )
        final = response | {"status": "completed", "usage": {"input_tokens": tokens}}
        final["output"] = [] if self._omits_output else output
        return [*events, {"type": "response.completed", "response": final}]

    def _spoil(self, events: list[Item], fault: str) -> list[Item]:
        final, start = events[-1]["response"], events[: self._dice.randrange(1, len(events))]
        if fault == "incomplete reply":
            last = {"type": "response.incomplete", "response": final | {"status": "incomplete"}}
            return [*events[:-1], last]
        problem = error(None, "upstream_error" if fault == "terminal failure" else "server_error")
        failure = final | {"status": "failed", "output": [], "error": problem["error"]}
        failed = {"type": "response.failed", "response": failure}
        endings = {
            "terminal failure": [failed],
            "error event": [problem | {"status": 500}],
            "error, then failed": [problem, failed],
        }
        return start + endings.get(fault, [])

    def compact(self, turn: Turn, body: Item) -> Item:
        """`POST /responses/compact`."""
        parent, name = body.get("previous_response_id"), f"cmp_{next(self._numbers)}"
        turn.parents.append(parent)
        if parent and parent not in self.stored:
            turn.excuse = None if turn.route.private else "its own id was refused"
            return error(400, _NOT_FOUND)
        context = self.stored.get(parent or "", []) + body["input"]
        turn.runs.append(Run(name, context, False, lost_history=parent in self._damaged))
        item = {"type": "compaction", "id": f"{name}_item", "encrypted_content": f"sealed {name}"}
        return {"id": name, "object": "response.compaction", "output": [item]}

"""The turns of a text recording, each checked and with its references resolved."""

from collections.abc import Iterator
from typing import Any

from mitmproxy import http

from responses_relay.api import jsontext
from responses_relay.api.jsontext import Object
from responses_relay.recording.text import handwritten, limits, loading, spelling, varying
from responses_relay.recording.text.building import FlowBuilder
from responses_relay.recording.text.cut_texts import CutTexts
from responses_relay.recording.text.items import ItemReader
from responses_relay.recording.text.mistakes import Mistake, at, check_keys, line_of
from responses_relay.recording.text.references import Resolver
from responses_relay.recording.text.turn import (
    LABELS,
    HeldItem,
    HeldItems,
    TextTurn,
    checksum,
    outline,
)

_KEYS: dict[str, tuple[type, ...]] = {
    "turn": (int,),
    "after": (int,),
    "like": (int,),
    "request": (str,),
    "settings": (dict,),
    "input": (str, list, dict),
    "body": (str, dict, type(None)),
    "status": (int, type(None)),
    "reply": (str, list, dict),
    "response": (dict,),
    "response_body": (str, dict, type(None)),
    "error": (str, dict),
    varying.KEY: (dict,),
    "wire": (dict,),
}
_CHANGED = ("headers", "response_headers", "line")
_REPLACED = ("order", "json", "response_json")
_WIRE_KEYS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys((*_CHANGED, "response", "socket", "measured", LABELS), (dict,)),
    **dict.fromkeys(("order", "label_order", "echo", "events"), (list,)),
    **dict.fromkeys(("json", "response_json", "outline"), (str,)),
}
_TURN_COST = 2000
_POINTER = 8


class ReadTurn:
    def __init__(
        self, turn: TextTurn, document: Object, places: "_Places", budget: limits.Budget
    ) -> None:
        self.turn = turn
        self._budget = budget
        self._document: Object | bytes = document
        self._places = places

    def flow(self) -> http.HTTPFlow:
        """The turn's flow, built anew at each call. Only the first call can raise `Mistake`."""
        if isinstance(self._document, bytes):
            document = jsontext.loads(self._document)
            return self._built(document, limits.Budget(self._budget.length))
        lined = self._document
        flow = self._built(lined, self._budget)
        # The lines are no longer needed, and as JSON the rest takes a tenth of the memory.
        needed = {key: value for key, value in lined.items() if key != "input"}
        self._document = spelling.spelled(needed)
        self._budget.hold(len(self._document), line_of(lined))
        return flow

    def _built(self, document: Object, budget: limits.Budget) -> http.HTTPFlow:
        return FlowBuilder(self.turn, document, Resolver(self._places.find, budget)).flow()


class _Places:
    """What one turn's references can name."""

    def __init__(self, turn: TextTurn, earlier: dict[int, TextTurn]) -> None:
        self._turn = turn
        self._earlier = earlier
        self._named: dict[str, TextTurn] = {}

    def find(self, place: str) -> Any:
        steps = place.split(".")
        turn = self._turn
        if steps[0].isdigit():
            turn = self._turn_named(steps.pop(0))
        value: Any = {"settings": turn.settings, "reply": turn.reply}
        for step in steps:
            if isinstance(value, list):
                value = value[int(step)]
            else:
                value = value[step]
        return value

    def _turn_named(self, name: str) -> TextTurn:
        """A later turn may take the same number, and this one's flow may be built after that."""
        if name not in self._named:
            self._named[name] = self._earlier[int(name)]
        return self._named[name]


def read(data: bytes, cut_texts: CutTexts | None = None) -> Iterator[ReadTurn]:
    """Each turn of a text recording. Raises `Mistake`."""
    turns: dict[int, TextTurn] = {}
    number = 0
    budget = limits.Budget(len(data))
    for document, line in loading.turns(data, budget, cut_texts or CutTexts()):
        if not isinstance(document, dict):
            raise Mistake("a turn must be a mapping, with keys such as `input` and `reply`", line)
        check_keys(document, _KEYS)
        number = document.get("turn", number + 1)
        with at(document):
            found = _TurnReader(document, TextTurn(number), turns, budget).read()
        turns[number] = found.turn
        yield found


class _TurnReader:
    def __init__(
        self, document: Object, turn: TextTurn, earlier: dict[int, TextTurn], budget: limits.Budget
    ) -> None:
        self._budget = budget
        self._document = document
        self._wire = document.get("wire", {})
        self._turn = turn
        self._earlier = earlier
        self._places = _Places(turn, earlier)
        self._resolver = Resolver(self._places.find, budget)

    def read(self) -> ReadTurn:
        document = self._document
        turn = self._turn
        self._budget.hold(_TURN_COST)
        with at(document, varying.KEY):
            varying.put_back(document, self._resolver)
        check_keys(self._wire, _WIRE_KEYS)
        base = self._base()
        turn.request = document.get("request", base.request)
        self._resolver.spend(len(turn.request))
        inherited = turn.inherited_settings(base)
        with at(document, "settings"):
            turn.settings = self._resolver.changed(inherited, document.get("settings", {}))
        with at(document, "input"):
            self._read_input(base)
        with at(document, "reply"):
            self._read_reply()
        self._read_wire(base)
        self._read_labels(base)
        return ReadTurn(turn, document, self._places, self._budget)

    def _base(self) -> TextTurn:
        document = self._document
        if "after" in document and "like" in document:
            raise Mistake("a turn has `after` or `like`, not both", line_of(document, "like"))
        for key in ("after", "like"):
            if key not in document:
                continue
            if document[key] not in self._earlier:
                raise Mistake(f"no turn {document[key]} comes before this", line_of(document, key))
            return self._earlier[document[key]]
        return TextTurn()

    def _read_input(self, base: TextTurn) -> None:
        given = self._document.get("input")
        if isinstance(given, dict) and given.keys() == {"$json"}:
            given = self._resolver.unpacked(given)
        if isinstance(given, dict):
            problem = "`input` must be text or a list. Begin each item with `- `"
            raise Mistake(f"{problem}. If this is text, put it in single quotes")
        follows = "after" in self._document
        if isinstance(given, str) and (follows or self._turn.is_chat):
            given = [{"role": "user", "content": given}]
        if not (follows or isinstance(given, list)):
            self._budget.hold(limits.weight(given))
            self._turn.input = given
            return
        items = []
        if follows:
            items = self._echo(base)
            self._spend_on(base.items)
        item_reader = ItemReader(self._resolver, f"{self._turn.number}_in", self._turn.is_chat)
        if follows:
            item_reader.answer_calls_in(base.reply)
        for written in given or []:
            items += self._items(written, item_reader)
        if follows:
            self._turn.input = base.followed_by(items)
        else:
            self._turn.input = HeldItems.of(items)
        held = self._turn.input
        if not (isinstance(base.input, HeldItems) and held.shared is base.input.shared):
            self._budget.hold(_POINTER * held.count)

    def _echo(self, base: TextTurn) -> list[HeldItem]:
        echo = base.reply
        if "echo" in self._wire and not base.is_rewritten:
            with at(self._wire, "echo"):
                echo = self._resolver.unpacked(self._wire["echo"])
        return [self._new_item(item) for item in echo]

    def _new_item(self, value: Any) -> HeldItem:
        self._budget.hold(limits.weight(value))
        return HeldItem(value)

    def _items(self, written: Any, item_reader: ItemReader) -> list[HeldItem]:
        place = ""
        if isinstance(written, dict):
            place = str(written.get("$"))
        name, is_range, span = place.partition(".input.")
        if not is_range:
            return [self._new_item(item_reader.item(written, "user"))]
        with at(written, "$"):
            first, last = map(int, span.split("-"))
            if int(name) not in self._earlier or last >= len(self._earlier[int(name)].items):
                raise Mistake(f"there is nothing at `{place}`")
            items = self._earlier[int(name)].items[first : last + 1]
            self._spend_on(items)
        return items

    def _spend_on(self, items: list[HeldItem]) -> None:
        self._resolver.spend(sum([item.weight for item in items]))

    def _read_reply(self) -> None:
        turn = self._turn
        if "reply" not in self._document:
            turn.is_rewritten = "outline" in self._wire
            return
        given = self._document["reply"]
        # The recorder gives a reply an outline, and writes it as a list with dashes.
        is_handwritten = "outline" not in self._wire or type(given) is not list
        if is_handwritten:
            handwritten.check_reply(given)
        if not isinstance(given, list):
            given = [given]
        item_reader = ItemReader(self._resolver, str(turn.number), turn.is_chat, is_handwritten)
        turn.reply = [item_reader.item(written, "assistant") for written in given]
        self._budget.hold(limits.weight(turn.reply))
        has_template = "events" in self._wire or "response" in self._wire
        recorded = self._wire.get("outline")
        fits = recorded == outline(turn.reply) or recorded == checksum(turn.reply)
        turn.is_rewritten = not (has_template and fits)
        if turn.is_rewritten and turn.is_chat and turn.settings.get("n") in (None, 1):
            turn.reply = [handwritten.one_message(turn.reply)]

    def _read_labels(self, base: TextTurn) -> None:
        inherited = self._turn.inherited_labels(base)
        with at(self._wire, LABELS):
            labels = self._resolver.changed(inherited, self._wire.get(LABELS, {}))
        names = sorted(labels)
        with at(self._wire, "label_order"):
            places = self._wire.get("label_order", [])
            first = [names[place] for place in places if place < len(names)]
        self._turn.labels = {name: labels[name] for name in (*first, *names)}

    def _read_wire(self, base: TextTurn) -> None:
        wire = self._turn.wire
        for key in _CHANGED:
            with at(self._wire, key):
                wire[key] = self._resolver.changed(base.wire.get(key, {}), self._wire.get(key, {}))
        for key in _REPLACED:
            with at(self._wire, key):
                if key in self._wire:
                    wire[key] = self._resolver.unpacked(self._wire[key])
                elif key in base.wire:
                    wire[key] = base.wire[key]
                self._resolver.spend(self._budget.weight(wire.get(key)))
        for key in ("json", "response_json"):
            if wire.get(key, spelling.COMPACT) not in spelling.STYLES:
                problem = f"`{key}` must be one of {', '.join(spelling.STYLES)}"
                raise Mistake(problem, line_of(self._wire, key))
        # Facts are written as changes, so they are lost with those of the turn that this builds on.
        if "measured" in self._wire and ("facts" in base.wire or not base.wire):
            with at(self._wire, "measured"):
                given = self._wire["measured"].get("facts", {})
                wire["facts"] = self._resolver.changed(base.wire.get("facts", {}), given)

"""The one expander of parents: a request that names one gets its conversation in place of the id.

Replay does this for the turns of a socket, live and recorded, and `diff` for any turn.
"""

from dataclasses import dataclass, replace
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.items import items_in
from responses_relay.recording.parsed_request import ParsedRequest
from responses_relay.support.lru import Lru

_BUDGET = 16 * 1024**2
_OVERHEAD = 1024
# A turn of any size fits, and so do sixteen at once.
_MOST_WEIGHT = _BUDGET // 16


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class _Parent:
    """What one turn added to its conversation."""

    earlier: "_Parent | None"
    sent: list[Any]
    output: list[Any]

    def weight(self) -> int:
        try:
            return min(_OVERHEAD + len(jsontext.dumps([*self.sent, *self.output])), _MOST_WEIGHT)
        except RecursionError:
            return _MOST_WEIGHT


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class _Expanded:
    """All the items up to the end of one turn."""

    last: _Parent | None
    items: list[Any]
    supplied: frozenset[int]

    def up_to(self, last: _Parent) -> "_Expanded":
        """The conversation that ends in that turn. If it continues this one, it builds on it."""
        line = []
        parent: _Parent | None = last
        while parent and parent is not self.last:
            line.append(parent)
            parent = parent.earlier
        start = self if parent else _EMPTY
        items = start.items.copy()
        supplied: list[int] = []
        for added in reversed(line):
            items += added.sent
            supplied += range(len(items), len(items) + len(added.output))
            items += added.output
        return _Expanded(last, items, start.supplied.union(supplied))


_EMPTY = _Expanded(None, [], frozenset())


class Parents:
    """The conversations behind the latest responses, by their ids."""

    def __init__(self) -> None:
        self._parents: Lru[str | None, _Parent] = Lru(_BUDGET)
        self._latest = _EMPTY

    def __contains__(self, response_id: str | None) -> bool:
        return response_id in self._parents

    def add(self, response_id: str, request: ParsedRequest, output: list[Any]) -> None:
        """Remember a turn. `request` is as the client sent it, and not expanded."""
        sent = items_in(request.body.get("input"))
        parent = _Parent(self._parents.get(request.parent), sent, output)
        self._parents.put(response_id, parent, parent.weight())

    def expand(self, request: ParsedRequest) -> ParsedRequest:
        """The request with its whole conversation, or the same object if no parent is known."""
        parent = self._parents.get(request.parent)
        if parent is None:
            return request
        earlier = self._latest = self._latest.up_to(parent)
        body = request.body | {"input": earlier.items + items_in(request.body.get("input"))}
        del body["previous_response_id"]
        return replace(request, body=body, supplied=earlier.supplied)

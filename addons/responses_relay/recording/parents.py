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


class Parents:
    """The conversations behind the latest responses, by their ids."""

    def __init__(self) -> None:
        self._parents: Lru[str | None, _Parent] = Lru(_BUDGET)

    def __contains__(self, response_id: str | None) -> bool:
        return response_id in self._parents

    def add(self, response_id: str, request: ParsedRequest, output: list[Any]) -> None:
        """Remember a turn. `request` is as the client sent it, and not expanded."""
        sent = items_in(request.body.get("input"))
        parent = _Parent(self._parents.get(request.parent), sent, output)
        self._parents.put(response_id, parent, parent.weight())

    def expand(self, request: ParsedRequest) -> ParsedRequest:
        """The request with its whole conversation, or the same object if no parent is known."""
        line = []
        parent = self._parents.get(request.parent)
        while parent:
            line.append(parent)
            parent = parent.earlier
        if not line:
            return request
        items: list[Any] = []
        supplied: list[int] = []
        for parent in reversed(line):
            items += parent.sent
            supplied += range(len(items), len(items) + len(parent.output))
            items += parent.output
        body = request.body | {"input": items + items_in(request.body.get("input"))}
        del body["previous_response_id"]
        return replace(request, body=body, supplied=frozenset(supplied))

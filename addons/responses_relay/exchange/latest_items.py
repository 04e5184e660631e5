"""The items behind each lane's latest response on a client's socket, held while that socket lives.

A client may send only its new items and a parent. An upstream forgets that parent after any error,
and after a compaction that it ignored. So a request that is then sent again needs the items too.
"""

from dataclasses import dataclass

from responses_relay.api import items, jsontext
from responses_relay.api.jsontext import string_at
from responses_relay.api.request import Request
from responses_relay.exchange.record import Record

_MOST_BYTES = 8 * 1024**2
_OVERHEAD = 100


@dataclass(frozen=True)
class ParentItems:
    response_id: str | None = None
    arrays: tuple[bytes, ...] = ()
    size: int = 0
    needs_storage: bool = False
    """The reasoning of some reply came only as an id, which a server must have stored to read."""

    def put_into(self, request: Request) -> bytes:
        """The body of a request that continues these items, with them in place of its parent."""
        whole = jsontext.concatenate(*self.arrays, request.items_from(0))
        return request.document.edit({"input": whole, "previous_response_id": None})


class LatestItems:
    def __init__(self) -> None:
        self._lanes: dict[str | None, ParentItems] = {}

    def add(self, lane: str | None, record: Record) -> None:
        """Hold the items behind a response that completed, and whose output was seen whole."""
        request = record.request
        limit = record.config.max_request if record.config.retry else _MOST_BYTES
        if request is None or len(request.document.data) > limit:
            return
        held = (
            self.before(lane, request) if request.names("previous_response_id") else ParentItems()
        )
        if held is None:
            return
        added = (request.items_from(0), jsontext.dumps(record.output))
        self._lanes.pop(lane, None)  # It becomes the last to be forgotten.
        self._lanes[lane] = ParentItems(
            record.response_id,
            held.arrays + added,
            held.size + sum(map(len, added)) + _OVERHEAD,
            held.needs_storage or any(map(_is_only_named, record.output)),
        )
        while sum(each.size for each in self._lanes.values()) > limit:
            del self._lanes[next(iter(self._lanes))]

    def forget(self, lane: str | None) -> None:
        self._lanes.pop(lane, None)

    def before(self, lane: str | None, request: Request | None) -> ParentItems | None:
        """The items that the request's parent stands for, if they are held."""
        held = self._lanes.get(lane)
        parent = string_at(request.fields, "previous_response_id") if request else None
        return held if held and parent and parent == held.response_id else None


def _is_only_named(item: jsontext.Object) -> bool:
    if items.type_of(item) != "reasoning":
        return False
    return not (item.get("encrypted_content") or item.get("content"))

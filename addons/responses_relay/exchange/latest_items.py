"""The items behind the latest response on a client's socket, held while that socket lives.

A client may ask for compaction with only its new items and a parent. An upstream forgets that
parent once it has refused or ignored the request, so the summary request needs the items again.
"""

from responses_relay.api import jsontext
from responses_relay.api.jsontext import string_at
from responses_relay.api.request import Request
from responses_relay.exchange.record import Record

_MOST_BYTES = 8 * 1024**2
_OVERHEAD = 100


class LatestItems:
    def __init__(self) -> None:
        self._response_id: str | None = None
        self._arrays: list[bytes] = []
        self._size = 0

    def add(self, record: Record) -> None:
        """For a response that completed, and whose output was seen whole."""
        request = record.request
        if request is None or len(request.document.data) > _MOST_BYTES:
            return
        if not request.names("previous_response_id"):
            self._forget()
        elif not self._continues(request):
            return
        added = [request.items_from(0), jsontext.dumps(record.output)]
        self._arrays += added
        self._size += sum(map(len, added)) + _OVERHEAD
        self._response_id = record.response_id
        if self._size > _MOST_BYTES:
            self._forget()

    def _forget(self) -> None:
        self._response_id = None
        self._arrays = []
        self._size = 0

    def _continues(self, request: Request) -> bool:
        parent = string_at(request.fields, "previous_response_id")
        return parent is not None and parent == self._response_id

    def before(self, request: Request | None) -> bytes | None:
        """The items that a compaction's parent stands for, as a JSON array, if they are held."""
        if request and request.asks_for_compaction and self._continues(request):
            return jsontext.concatenate(*self._arrays)
        return None

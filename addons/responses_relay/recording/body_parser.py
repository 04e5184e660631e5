"""Parsing the bodies of a conversation, each of which begins with the items of the last."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from responses_relay.api import jsontext
from responses_relay.api.jsontext import Object, Unparsable

if TYPE_CHECKING:
    from responses_relay.api.prefixes import ItemList, PrefixCache

# A shorter list is parsed as quickly as it is looked up.
_SHORTEST = 16 * 1024
_BUDGET = 4 * 1024**2
_BLOCK = 64 * 1024
# Only a body that holds their very bytes finds items again, so callers need no telling apart.
_ANY_CALLER = b""


class BodyParser:
    """Parses JSON bodies. An item that a long body repeats from an earlier one is the same object.

    That object must not be changed. Later steps know by it which items they have already seen.
    """

    @cached_property
    def _cache(self) -> "PrefixCache[list[Any]]":
        # Its cipher is slow to import, and short recordings never need it.
        from responses_relay.api.prefixes import PrefixCache

        return PrefixCache(_BUDGET, _SHORTEST, opening=0, block=_BLOCK)

    def load_object(self, data: bytes) -> Object | None:
        """What `jsontext.load_object` would give."""
        if len(data) >= _SHORTEST:
            for key in ("input", "messages"):
                listed = self._cache.locate(_ANY_CALLER, data, key)
                body = self._parse_new_items(listed, key) if listed else None
                if body is not None:
                    return body
        return jsontext.load_object(data)

    def _parse_new_items(self, listed: "ItemList", key: str) -> Object | None:
        """The body, of which a known run of items is skipped. None in any doubt."""
        run = self._cache.longest_run(listed)
        items: list[Any] = []
        ends: list[int] = []

        def visit(item: Any, end: int) -> None:
            items.append(item)
            ends.append(end)

        data = listed.shortened(run.length) if run else listed.data
        try:
            document = jsontext.scan(data, {key: visit})
        except Unparsable:
            return None
        member = document.find(key)
        if document.repeats_a_key or not (items and member and member.value_start == listed.start):
            return None
        length = ends[-1] - listed.start
        if run:
            items[:1] = run.value  # The first was their stand-in.
            length += run.shift
            self._cache.demote(run)  # Only a fork needs it again.
        self._cache.put(listed, length, items, min(length, _BUDGET // 2))  # Any length fits.
        return {member.key: member.value for member in document.members} | {key: list(items)}

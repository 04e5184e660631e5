"""A request as replay compares it: all that a model would read, and nothing else."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress, count
from operator import is_not
from typing import Any

from responses_relay.api import credentials, items, jsontext
from responses_relay.api.credentials import CREDENTIAL
from responses_relay.api.item_types import item_type
from responses_relay.api.jsontext import Object, Unparsable, list_at, object_at, string_at
from responses_relay.recording.parsed_request import ParsedRequest
from responses_relay.replay.volatile import Mask, Patterns, RunNames
from responses_relay.support.lru import Lru
from responses_relay.usage.codex_outputs import is_subagent_notice, tool_name

_LABELS = frozenset(
    {"client_metadata", "metadata", "safety_identifier", "user"}
    | {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"}
)
_ON_SOCKETS = frozenset({"type", "stream_id"})
_UNREAD = items.CLIENT_ONLY | {"logprobs"}
_INSTRUCTING = ("developer", "system")
_NAME_SESSIONS = ("exec", "write_stdin")
_MOST_AGENTS = 1000


@dataclass(frozen=True)
class NormalisedRequest:
    """A request in one spelling, with whatever differs between two runs of one job masked."""

    route: str
    list_name: str
    fields: Object
    items: list[Any]
    digests: tuple[bytes, ...]
    """One for each item."""
    run: RunNames
    compared: tuple[int, ...]
    """The indexes of the items, but for those whose place is a matter of timing."""
    from_model: tuple[int, ...]
    """The indexes of the items that a model made."""


@dataclass(frozen=True, slots=True)
class _SentItem:
    """What an item tells before anything in it is set aside."""

    calls: dict[str, str]
    """The name of the tool for each call that it makes, by the call's id."""
    tool: str | None
    """The tool whose output this is, if an earlier item holds the call."""
    run: RunNames
    """What this item and those before it say of the run."""


class Normaliser:
    """Normalises requests. Items that a request shares with the last one are not read again.

    Shared items are the same objects, as `BodyParser`, `Parents` and the text form give them.
    """

    def __init__(self, ignore: Patterns) -> None:
        self._ignore = ignore
        self._mask: Mask | None = None
        self._last_fields: tuple[bytes, Mask] | None = None
        """The fields of the last request as JSON, and the mask that gave `_masked_fields`."""
        self._masked_fields: Object = {}
        # Each part of the result has a list of its own, so that a long one is only copied.
        self._items: list[Any] = []
        self._sent: list[_SentItem] = []
        self._compared: list[int] = []
        self._from_model: list[int] = []
        self._meanings: list[Any] = []
        self._digests: list[bytes] = []
        self._calls: dict[str, str] = {}
        # A subagent may be told the id of another, which its own requests did not see spawned.
        self._agents: Lru[str, None] = Lru(_MOST_AGENTS)

    def forget_items(self) -> None:
        """Drop the items cached from the last request. Later results are the same, only slower."""
        self._cache_items([])

    def normalise(
        self, request: ParsedRequest, run: RunNames, hides_names: bool = False
    ) -> NormalisedRequest:
        """The request as it is compared. Raises `Unparsable` or `RecursionError`.

        `run` is what the request's parent told of the run. With `hides_names`, an account's name
        in a text is taken for a credential.
        """
        self._cache_items(request.items)
        fields = _fields_of(request)
        run = run.after([string_at(fields, "instructions") or ""], (), self._ignore)
        if self._sent:
            run = run.then(self._sent[-1].run)
        for agent in run.agents:
            self._agents.put(agent, None)
        written = jsontext.dumps(fields)
        found = [*request.secrets, *credentials.secrets("", (), frozenset(), written)]
        if hides_names:
            found = [str(secret) for secret in found]
        secrets = tuple(secret for secret in found if not credentials.is_word(secret))
        mask = Mask(run.directory, run.home, secrets, frozenset(self._agents.keys()), self._ignore)
        self._normalise_items(mask)
        if (written, mask) != self._last_fields:  # Most turns repeat their instructions and tools.
            self._masked_fields = _masked(fields, mask.instructions)
            self._last_fields = (written, mask)
        return NormalisedRequest(
            mask.route(request.route),
            request.list_name,
            self._masked_fields,
            self._meanings.copy(),
            tuple(self._digests),
            run,
            tuple(self._compared),
            tuple(self._from_model),
        )

    def _cache_items(self, listed: list[Any]) -> None:
        """Make these the cached items, and keep what is known of the first ones that are shared."""
        differing = compress(count(), map(is_not, listed, self._items))
        shared = next(differing, min(len(listed), len(self._items)))
        if shared < len(self._items):
            self._keep_first(shared)
        for item in listed[shared:]:
            self._add_item(item)

    def _keep_first(self, shared: int) -> None:
        for by_item in (self._items, self._sent, self._meanings, self._digests):
            del by_item[shared:]
        for indexes in (self._compared, self._from_model):
            del indexes[bisect_left(indexes, shared) :]
        self._calls = {call: name for item in self._sent for call, name in item.calls.items()}

    def _add_item(self, item: Any) -> None:
        tool = self._calls.get(call_id_of(item))
        run = self._sent[-1].run if self._sent else RunNames()
        outputs = ((tool, text) for text in _texts(item, "output"))
        run = run.after(_texts(item, "content"), outputs, self._ignore)
        sent = _SentItem(_calls_in(item), tool, run)
        if not is_subagent_notice(item):
            self._compared.append(len(self._items))
        if items.kind_of(item) in items.FROM_MODEL:
            self._from_model.append(len(self._items))
        self._items.append(item)
        self._sent.append(sent)
        self._calls |= sent.calls

    def _normalise_items(self, mask: Mask) -> None:
        if mask != self._mask:
            self._mask = mask
            self._meanings = []
            self._digests = []
        for index in range(len(self._meanings), len(self._items)):
            item = self._items[index]
            meaning = _masked(_meaning(item), _mask_for(item, self._sent[index].tool, mask))
            self._digests.append(jsontext.digest(meaning))
            self._meanings.append(meaning)


def _fields_of(request: ParsedRequest) -> Object:
    """The fields that a model would read, but for the items."""
    unread = _LABELS | _ON_SOCKETS if request.is_to_model else _LABELS
    fields = {k: v for k, v in request.body.items() if k not in unread and v is not None}
    if request.has_items:
        del fields[request.list_name]
    if fields.get("stream") is False:
        del fields["stream"]
    return fields


def call_id_of(item: Any) -> str:
    """The id that joins a call and its output, in either API. Empty for any other item."""
    return string_at(item, "call_id") or string_at(item, "tool_call_id") or ""


def _calls_in(item: Any) -> dict[str, str]:
    names = {}
    name = string_at(item, "name")
    if name:
        names[call_id_of(item)] = tool_name(name, string_at(item, "namespace") or "")
    for call in list_at(item, "tool_calls"):
        called = object_at(call, "function") or object_at(call, "custom")
        names[string_at(call, "id") or ""] = string_at(called, "name") or ""
    names.pop("", None)
    return names


def _texts(item: Any, key: str) -> Iterator[str]:
    """The texts that the client wrote under this key of an item."""
    if not isinstance(item, dict) or key not in item or item.get("role") in ("assistant", "tool"):
        return
    if isinstance(item[key], str):
        yield item[key]
    for part in list_at(item, key):
        text = string_at(part, "text")
        if text:
            yield text


def _mask_for(item: Any, tool: str | None, mask: Mask) -> Callable[[str], str]:
    role = string_at(item, "role")
    if role == "tool" or item_type(items.type_of(item)).is_output:
        return partial(mask.output, tool)
    if string_at(item, "name") in _NAME_SESSIONS:
        return mask.codex_call
    if role in _INSTRUCTING:
        return mask.instructions
    return mask.prompt


_read_fields = items.fields_without(_UNREAD)


def _item_fields(item: Object) -> Object:
    fields = _read_fields(item)
    if fields.get("status") == "completed":
        del fields["status"]
    return fields


def _server_needs_id(kind: str, fields: Object) -> bool:
    """Whether a server finds the item by its id. Any other may be one that the client made up."""
    hosted = item_type(kind).is_call and "call_id" not in fields
    unsealed = kind == "reasoning" and "encrypted_content" not in fields
    return hosted or unsealed or kind == "item_reference"


def _respelt(arguments: Any) -> Any:
    if not isinstance(arguments, str):
        return arguments
    try:
        return json.dumps(jsontext.loads_unambiguous(arguments), ensure_ascii=False, sort_keys=True)
    except (Unparsable, TypeError):  # A number that no float holds stays as it was written.
        return arguments


_REPLAY = items.ItemRules(
    item_fields=_item_fields,
    part_fields=_read_fields,
    keeps_id=_server_needs_id,
    arguments=_respelt,
    output_is_data=True,
)


def _meaning(item: Any) -> Any:
    if not isinstance(item, dict):
        return item
    return items.normalised(item, _REPLAY)


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    data = jsontext.dumps(value)
    scrubbed = credentials.replace_in_body(data, lambda _: CREDENTIAL)
    if scrubbed is not data:
        value = _without_credentials(jsontext.loads(scrubbed))
    return _each_text(value, mask)


def _without_credentials(value: Any) -> Any:
    """The value without its masked members: a run with no key asks the same as one with a key."""
    if isinstance(value, list):
        return [_without_credentials(element) for element in value]
    if value == f"Bearer {CREDENTIAL}":
        return CREDENTIAL
    if not isinstance(value, dict):
        return value
    members = {key: _without_credentials(member) for key, member in value.items()}
    kept = {key: member for key, member in members.items() if member != CREDENTIAL}
    if members and not kept:
        return CREDENTIAL
    return kept


def _each_text(value: Any, edit: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(member, edit) for key, member in value.items()}
    if isinstance(value, list):
        return [_each_text(element, edit) for element in value]
    if isinstance(value, str):
        return edit(value)
    return value

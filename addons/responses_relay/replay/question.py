"""A request as replay compares it: all that a model would read, and nothing else."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from operator import eq
from typing import Any, ClassVar

from responses_relay.api import credentials, endpoints, items, jsontext
from responses_relay.api.endpoints import Api
from responses_relay.api.jsontext import Object, Unparsable, list_at, object_at, string_at
from responses_relay.replay.volatile import CREDENTIAL, Mask, Patterns, RunNames
from responses_relay.support import pacing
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
class Asked:
    """A request as it was sent, or as it would have been over HTTP."""

    MODEL_APIS: ClassVar = (Api.RESPONSES, Api.CHAT, Api.COMPACT)

    route: str
    body: Object
    secrets: Sequence[str] = ()
    """The credentials in its headers."""
    conversation: str | None = None
    supplied: frozenset[int] = frozenset()
    """Items taken from earlier replies, as the client named a parent and never echoed them."""

    @property
    def model_api(self) -> Api | None:
        """None for any other request, such as an upload or one for embeddings."""
        api = endpoints.api_at(self.route)
        if self.route.startswith("POST ") and api in self.MODEL_APIS:
            return api
        return None

    @property
    def is_to_model(self) -> bool:
        return self.model_api is not None

    @property
    def list_name(self) -> str:
        if isinstance(self.body.get("messages"), list):
            return "messages"
        if isinstance(self.body.get("items"), list) and not self.is_to_model:
            return "items"  # Those of a stored conversation.
        return "input"

    @property
    def has_items(self) -> bool:
        """Only to a model is a text short for a list of one message."""
        listed = self.body.get(self.list_name)
        return isinstance(listed, list) or (isinstance(listed, str) and self.is_to_model)

    @property
    def items(self) -> list[Any]:
        if not self.has_items:
            return []
        return items.items_in(self.body[self.list_name])

    @property
    def parent(self) -> str | None:
        return string_at(self.body, "previous_response_id")


def with_earlier_items(body: Object, earlier: list[Any]) -> Object:
    """A request that names a parent, with that parent's conversation in place of its id."""
    whole = body | {"input": [*earlier, *items.items_in(body.get("input"))]}
    del whole["previous_response_id"]
    return whole


@dataclass(frozen=True)
class Question:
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


@dataclass(frozen=True, slots=True)
class _SentItem:
    """What an item tells before anything in it is set aside."""

    sent: Any
    calls: dict[str, str]
    """The name of the tool for each call that it makes, by the call's id."""
    tool: str | None
    """The tool whose output this is, if an earlier item holds the call."""
    run: RunNames
    """What this item and those before it say of the run."""
    is_compared: bool
    is_from_model: bool


@dataclass(frozen=True, slots=True)
class _ReadItem:
    meaning: Any
    digest: bytes


class QuestionReader:
    """Turns requests into questions. The items that the last request had are not read again."""

    def __init__(self, ignore: Patterns) -> None:
        self._ignore = ignore
        self._mask: Mask | None = None
        self._sent: list[_SentItem] = []
        self._calls: dict[str, str] = {}
        self._read: list[_ReadItem] = []
        # A subagent may be told the id of another, which its own requests did not see spawned.
        self._agents: dict[str, None] = {}

    def copy(self) -> "QuestionReader":
        """A reader that another thread can use."""
        other = QuestionReader(self._ignore)
        other.take_items_from(self)
        other._agents = dict(self._agents)
        return other

    def take_items_from(self, other: "QuestionReader") -> None:
        """This saves reading them again, and changes no question."""
        self._mask = other._mask
        self._calls = dict(other._calls)
        _shorten(self._sent, 0)
        self._sent += other._sent
        _shorten(self._read, 0)
        self._read += other._read

    def forget_items(self) -> None:
        """This changes no question."""
        self._take_in([])

    def read(self, asked: Asked, run: RunNames, hides_names: bool = False) -> Question:
        """`run` is what the request's parent told of it. Raises `Unparsable`, `RecursionError`.

        With `hides_names`, an account's name in a text is taken for a credential.
        """
        self._take_in(asked.items)
        fields = _fields_of(asked)
        run = run.after([string_at(fields, "instructions") or ""], (), self._ignore)
        if self._sent:
            run = run.then(self._sent[-1].run)
        self._agents = dict.fromkeys([*self._agents, *run.agents])
        while len(self._agents) > _MOST_AGENTS:
            del self._agents[next(iter(self._agents))]
        written = pacing.dumps(jsontext.dumps, fields)
        found = [*asked.secrets, *credentials.secrets("", (), frozenset(), written)]
        if hides_names:
            found = [str(secret) for secret in found]
        secrets = tuple(secret for secret in found if not credentials.is_word(secret))
        mask = Mask(run.directory, run.home, secrets, frozenset(self._agents), self._ignore)
        read = self._read_items(mask)
        return Question(
            mask.route(asked.route),
            asked.list_name,
            _masked(fields, mask.instructions),
            [item.meaning for item in read],
            tuple(item.digest for item in read),
            run,
            tuple(index for index, item in enumerate(self._sent) if item.is_compared),
            tuple(index for index, item in enumerate(self._sent) if item.is_from_model),
        )

    def _take_in(self, listed: list[Any]) -> None:
        """Keeps what is known of the items that this request begins with as the last one did."""
        shared = sum(takewhile(bool, map(eq, listed, (item.sent for item in self._sent))))
        if shared < len(self._sent):
            _shorten(self._sent, shared)
            _shorten(self._read, shared)
            self._calls = {call: name for item in self._sent for call, name in item.calls.items()}
        for item in pacing.with_pauses(listed[shared:]):
            self._sent.append(self._next_item(item))
            self._calls |= self._sent[-1].calls

    def _next_item(self, item: Any) -> _SentItem:
        tool = self._calls.get(call_id_of(item))
        run = RunNames()
        if self._sent:
            run = self._sent[-1].run
        outputs = ((tool, text) for text in _texts(item, "output"))
        return _SentItem(
            item,
            _calls_in(item),
            tool,
            run.after(_texts(item, "content"), outputs, self._ignore),
            is_compared=not is_subagent_notice(item),
            is_from_model=items.kind_of(item) in items.FROM_MODEL,
        )

    def _read_items(self, mask: Mask) -> list[_ReadItem]:
        if mask != self._mask:
            self._mask = mask
            _shorten(self._read, 0)
        for item in pacing.with_pauses(self._sent[len(self._read) :]):
            meaning = _masked(_meaning(item.sent), _mask_for(item.sent, item.tool, mask))
            self._read.append(_ReadItem(meaning, jsontext.digest(meaning)))
        return self._read


def _shorten(held: list[Any], length: int) -> None:
    """Freeing a long history in one go would hold up every stream."""
    for _ in pacing.with_pauses(range(length, len(held))):
        held.pop()


def _fields_of(asked: Asked) -> Object:
    """The fields that a model would read, but for the items."""
    unread = _LABELS
    if asked.is_to_model:
        unread |= _ON_SOCKETS
    fields = {k: v for k, v in asked.body.items() if k not in unread and v is not None}
    if asked.has_items:
        del fields[asked.list_name]
    if fields.get("stream") is False:
        del fields["stream"]
    return fields


def call_id_of(item: Any) -> str:
    """Of a call or its output, in either API. Empty for any other item."""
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
    if role == "tool" or items.type_of(item).endswith("_output"):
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
    """Any other id may be one that the client made up."""
    hosted = kind.endswith("_call") and "call_id" not in fields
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
    data = pacing.dumps(jsontext.dumps, value)
    scrubbed = credentials.replace_in_body(data, lambda _: CREDENTIAL)
    if scrubbed is not data:
        value = _without_credentials(jsontext.loads(scrubbed))
    return _each_text(value, mask)


def _without_credentials(value: Any) -> Any:
    """A run that has no key to send asks the same as one that has."""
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

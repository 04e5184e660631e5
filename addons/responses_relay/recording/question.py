"""A request as replay compares it: all that a model would read, and nothing else."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from responses_relay.api import credentials, items, jsontext
from responses_relay.api.jsontext import Object, Unparsable, list_at, string_at
from responses_relay.recording.volatile import CREDENTIAL, Mask, Patterns, RunNames

# These label a request, or address it on a socket.
_LABELS = frozenset(
    {"client_metadata", "metadata", "safety_identifier", "user", "type", "stream_id"}
    | {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"}
)
_UNREAD = items.CLIENT_ONLY | {"logprobs"}
_INSTRUCTING = ("developer", "system")
_NAME_SESSIONS = ("exec", "write_stdin")


@dataclass(frozen=True)
class Asked:
    """A request as it was sent, or as it would have been over HTTP."""

    route: str
    body: Object
    secrets: Sequence[str] = ()
    """The credentials in its headers."""
    conversation: str | None = None
    supplied: frozenset[int] = frozenset()
    """Items taken from earlier replies, as the client named a parent and never echoed them."""

    @property
    def list_name(self) -> str:
        return "messages" if isinstance(self.body.get("messages"), list) else "input"

    @property
    def items(self) -> list[Any]:
        return items.items_in(self.body.get(self.list_name))

    @property
    def parent(self) -> str | None:
        return string_at(self.body, "previous_response_id")


@dataclass(frozen=True)
class Question:
    route: str
    list_name: str
    fields: Object
    items: list[Any]
    digests: tuple[bytes, ...]
    """One for each item."""
    run: RunNames


class Reader:
    """Turns requests into questions. The items that the last request had are not read again."""

    def __init__(self, ignore: Patterns) -> None:
        self._ignore = ignore
        self._mask: Mask | None = None
        self._last: list[tuple[Any, Any, bytes]] = []

    def read(self, asked: Asked, run: RunNames) -> Question:
        """`run` is what the request's parent told of it. Raises `Unparsable`, `RecursionError`."""
        listed = asked.items
        fields = {k: v for k, v in asked.body.items() if k not in _LABELS and v is not None}
        if isinstance(fields.get(asked.list_name), str | list):
            del fields[asked.list_name]
        if fields.get("stream") is False:
            del fields["stream"]
        prompts = [string_at(fields, "instructions") or "", *_texts(listed, "content")]
        run = run.after(prompts, _texts(listed, "output"), self._ignore)
        found = [*asked.secrets, *credentials.secrets("", (), frozenset(), jsontext.dumps(fields))]
        secrets = tuple(secret for secret in found if not credentials.is_word(secret))
        mask = Mask(run.directory, run.home, secrets, self._ignore)

        known = self._last if mask == self._mask else []
        read = []
        for index, item in enumerate(listed):
            if index < len(known) and known[index][0] == item:
                read.append(known[index])
            else:
                meaning = _masked(_meaning(item), _mask_for(item, mask))
                read.append((item, meaning, jsontext.digest(meaning)))
        self._mask, self._last = mask, read
        return Question(
            asked.route,
            asked.list_name,
            _masked(fields, mask.instructions),
            [meaning for _, meaning, _ in read],
            tuple(digest for _, _, digest in read),
            run,
        )


def _texts(listed: list[Any], key: str) -> Iterator[str]:
    """The texts that the client wrote under this key of its items."""
    for item in listed:
        if isinstance(item, dict) and key in item and item.get("role") not in ("assistant", "tool"):
            if isinstance(item[key], str):
                yield item[key]
            yield from filter(None, (string_at(part, "text") for part in list_at(item, key)))


def _mask_for(item: Any, mask: Mask) -> Callable[[str], str]:
    role = string_at(item, "role")
    if role == "tool" or items.type_of(item).endswith("_output"):
        return mask.output
    if string_at(item, "name") in _NAME_SESSIONS:
        return mask.codex_call
    return mask.instructions if role in _INSTRUCTING else mask.prompt


def _meaning(item: Any) -> Any:
    """An item without its spelling, and without an id that the client may have made up."""
    if not isinstance(item, dict):
        return item
    kind = items.type_of(item)
    kept = _significant(item) | {"type": kind}
    hosted = kind.endswith("_call") and "call_id" not in kept
    unsealed = kind == "reasoning" and "encrypted_content" not in kept
    if not (hosted or unsealed or kind == "item_reference"):
        kept.pop("id", None)
    if kept.get("status") == "completed":
        del kept["status"]
    if "output" in item:
        kept["output"] = item["output"]  # What a tool returned is data, even if it is null.
    if kind == "message" and isinstance(content := kept.get("content"), str | list):
        parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
        kept["content"] = [_part(part) for part in parts]
    if isinstance(kept.get("arguments"), str):
        kept["arguments"] = _respelt(kept["arguments"])
    return kept


def _significant(fields: Object) -> Object:
    return {k: v for k, v in fields.items() if k not in _UNREAD and v is not None and v != []}


def _part(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    kept = _significant(part)
    return kept | {"type": "input_text"} if kept.get("type") in items.TEXT_PARTS else kept


def _respelt(arguments: str) -> str:
    try:
        return json.dumps(jsontext.loads_unambiguous(arguments), ensure_ascii=False, sort_keys=True)
    except (Unparsable, TypeError):  # A number that no float holds stays as it was written.
        return arguments


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    data = jsontext.dumps(value)
    if (scrubbed := credentials.replace_in_body(data, lambda _: CREDENTIAL)) is not data:
        value = _without_credentials(jsontext.loads(scrubbed))
    return _each_text(value, mask)


def _without_credentials(value: Any) -> Any:
    """A run that has no key to send asks the same as one that has."""
    if isinstance(value, list):
        return [_without_credentials(element) for element in value]
    if not isinstance(value, dict):
        return CREDENTIAL if isinstance(value, str) and value == f"Bearer {CREDENTIAL}" else value
    members = {key: _without_credentials(member) for key, member in value.items()}
    kept = {key: member for key, member in members.items() if member != CREDENTIAL}
    return CREDENTIAL if members and not kept else kept


def _each_text(value: Any, edit: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(member, edit) for key, member in value.items()}
    if isinstance(value, list):
        return [_each_text(element, edit) for element in value]
    return edit(value) if isinstance(value, str) else value

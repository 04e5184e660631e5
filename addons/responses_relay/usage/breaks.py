"""Cache breaks: turns that found much less in the prompt cache than the turn before had left.

The token counts alone say whether there is a break. The prompts only say why.
"""

import re
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.caller import MAX_NAME
from responses_relay.api.item_types import COMPACTIONS
from responses_relay.api.items import History
from responses_relay.api.jsontext import Object, list_at, object_at, string_at
from responses_relay.api.outcome import Usage
from responses_relay.api.request import Request
from responses_relay.support.pacing import LARGE
from responses_relay.support.text import duration, some_of

# The settings that OpenAI's cache depends on, then the same as chat completions spell them.
SETTINGS = (
    "parallel_tool_calls",
    "text.format",
    "text.verbosity",
    "reasoning.effort",
    "service_tier",
    "prompt_cache_key",
    "response_format",
    "verbosity",
    "reasoning_effort",
)
PARTS = ("model", "tools", "instructions", *SETTINGS)
"""What comes before the items, in the order that a change is blamed."""

_FIELDS = tuple(dict.fromkeys(name.partition(".")[0] for name in PARTS))
_MAX_TOOLS = 512
_SHORTEST_CACHED = 1024
# A cache fills in blocks, so a healthy turn falls a little short. With no change to blame, it
# takes a larger share to be sure.
_LEAST_LOST = 256
_SHARE_AFTER_CHANGE = 0.1
_ALWAYS_AFTER_CHANGE = 4096
_SHARE_UNCHANGED = 0.2
_IDLE = 300
_LIFETIMES = {"30m": 1800, "12h": 43_200, "24h": 86_400}
_IDLE_FROM_GPT_5_6 = _LIFETIMES["30m"]
_GPT_VERSION = re.compile(r"gpt-(\d{1,2})(?:\.(\d{1,2}))?(?!\d)")
_SEARCHED = 512
_RESPELT = (items.OTHER, items.REFERENCE)


@dataclass(frozen=True, slots=True)
class Prompt:
    """A request as a prompt cache sees it: digests of its parts. Only names are kept as text."""

    history: History = field(default_factory=History)
    parts: dict[str, bytes] = field(default_factory=dict)
    tools: tuple[tuple[str, bytes], ...] = ()
    """Each tool's name and digest."""
    fields: bytes = b""
    """The digests of the fields that `parts` and `tools` were made from."""

    def followed_by(self, request: Request, history: History) -> "Prompt":
        """The next turn's prompt. Most turns change only the history, and cost no new digest."""
        digests = request.field_digests
        fields = fields_of(request)
        if fields == self.fields:
            return Prompt(history, self.parts, self.tools, fields)
        parts = {}
        for name in PARTS:
            value = part_of(request.fields, name)
            if value is not None:
                parts[name] = digests.get(name) or jsontext.digest(value)
        listed = list_at(request.fields, "tools")[:_MAX_TOOLS]
        tools = tuple((tool_name(tool), jsontext.digest(tool)) for tool in listed)
        return Prompt(history, parts, tools, fields)


def fields_of(request: Request | None) -> bytes:
    """The digests of the fields that come before the items."""
    if request is None:
        return b""
    return b"".join([request.field_digests.get(name, b"-") for name in _FIELDS])


def part_of(fields: Object, name: str) -> Any:
    outer, _, inner = name.partition(".")
    value = fields.get(outer)
    if inner:
        value = object_at(fields, outer).get(inner)
    if value in ([], ""):
        return None
    return value


def tool_name(tool: Any) -> str:
    named = string_at(tool, "name") or string_at(object_at(tool, "function"), "name")
    return (named or string_at(tool, "server_label") or string_at(tool, "type") or "?")[:MAX_NAME]


class BreakCause(StrEnum):
    MODEL = "model"
    TOOLS = "tools"
    INSTRUCTIONS = "instructions"
    SETTING = "setting"
    ITEM = "item"
    COMPACTION = "compaction"
    IDLE = "idle"
    UPSTREAM = "upstream"


@dataclass(frozen=True, slots=True)
class Change:
    cause: BreakCause
    reason: str
    item: int | None = None
    """The first item that differs, counted from 1."""
    before: bytes = b""
    after: bytes = b""
    """The digests of what changed, by which a reader of the traffic can find its text."""


@dataclass(frozen=True, slots=True)
class CacheBreak:
    turn: int
    lost_tokens: int
    change: Change

    def __str__(self) -> str:
        return describe(self.change.cause, self.change.reason, self.lost_tokens)


@dataclass(frozen=True, slots=True)
class Predecessor:
    """What a turn leaves for the one that follows it."""

    prompt: Prompt
    ended: History
    """The items that the next turn builds on: the prompt's, then the reply's."""
    output_sizes: tuple[int, ...]
    response_id: bytes
    tokens: int
    """How many it should have left in the cache."""
    time: float
    answered: bool
    compacted: bool
    chained: bool
    """It left earlier items to its parent."""
    lifetime: int | None = None
    """For how many seconds it asked the cache to keep them, if it said."""
    chat_opening: bytes = b""
    """The digest of how a chat reply began."""


_COMPACTED = Change(BreakCause.COMPACTION, "the history was compacted")
ASKED_FOR_SUMMARY = Change(BreakCause.COMPACTION, "this turn asked for the summary")


def describe(cause: str | None, reason: str | None, lost: int) -> str:
    return f"{cause} ({reason}), {lost:,} tokens lost"


def lost_tokens(before: Predecessor, usage: Usage) -> int:
    """The shortfall, or 0 where it cannot be a break. A prompt cannot lose more than it has."""
    expected = min(before.tokens, usage.input or 0)
    if usage.cached is None or expected < _SHORTEST_CACHED:
        return 0
    lost = expected - usage.cached
    if lost <= _LEAST_LOST:
        return 0
    return lost


def is_break(change: Change, lost: int, cached: int) -> bool:
    if change.cause in (BreakCause.IDLE, BreakCause.UPSTREAM):
        return lost > _SHARE_UNCHANGED * (lost + cached)
    return lost > min(_SHARE_AFTER_CHANGE * (lost + cached), _ALWAYS_AFTER_CHANGE)


def explain(before: Predecessor, prompt: Prompt, request: Request, time: float) -> Change:
    """The first cause, in the order of the prefix."""
    change = _changed_part(before.prompt, prompt) or _changed_item(before, prompt, request)
    if change:
        return change
    idle = before.lifetime or lifetime_of(request.fields) or _usual_lifetime(request.fields)
    pause = time - before.time
    if pause >= idle:
        return Change(BreakCause.IDLE, f"{duration(pause)} since the last turn")
    return Change(BreakCause.UPSTREAM, "the prefix was intact")


def lifetime_of(fields: Object) -> int | None:
    """For how many seconds a request asks the cache to keep its prompt."""
    asked = string_at(object_at(fields, "prompt_cache_options"), "ttl")
    return _LIFETIMES.get(asked or string_at(fields, "prompt_cache_retention") or "")


def _usual_lifetime(fields: Object) -> int:
    version = _GPT_VERSION.search(string_at(fields, "model") or "")
    # Azure spells GPT-3.5 as `gpt-35`.
    if version and (5, 6) <= (int(version[1]), int(version[2] or 0)) < (35, 0):
        return _IDLE_FROM_GPT_5_6
    return _IDLE


def _changed_part(old: Prompt, new: Prompt) -> Change | None:
    name = next((name for name in PARTS if old.parts.get(name) != new.parts.get(name)), None)
    if name is None:
        return None
    if name in SETTINGS:
        cause = BreakCause.SETTING
        reason = f"{name} changed"
    else:
        cause = BreakCause(name)
        reason = f"the {name} changed"
    if cause is BreakCause.TOOLS:
        reason = _changed_tools(old, new) or reason
    return Change(cause, reason, None, old.parts.get(name, b""), new.parts.get(name, b""))


def _changed_tools(old: Prompt, new: Prompt) -> str:
    if old.tools != new.tools and sorted(old.tools) == sorted(new.tools):
        return "only their order changed"
    was = dict(old.tools)
    now = dict(new.tools)
    differing = set(old.tools) ^ set(new.tools)
    names = [name for name, digest in new.tools + old.tools if (name, digest) in differing]
    changes = []
    for name in dict.fromkeys(names):
        if name not in was:
            changes.append(f"{name} was added")
        elif name in now:
            changes.append(f"{name} changed")
        else:
            changes.append(f"{name} was removed")
    return some_of(changes, 3)


def _first_changed(before: Predecessor, new: History) -> int | None:
    """The index of the first item that differs, of those that both prompts have."""
    old = before.prompt.history
    for index in range(new.shared_with(old), min(len(old), len(new))):
        if not before.chained:
            return index
        # After turns that named their parents, this may be the client's first spelling of a reply.
        respelt = old.kinds[index] in _RESPELT and new.kinds[index] in _RESPELT
        if old.at(index) != new.at(index) and not respelt:
            return index
    return None


def _changed_item(before: Predecessor, prompt: Prompt, request: Request) -> Change | None:
    new = prompt.history
    index = _first_changed(before, new)
    if index is None:
        if before.compacted:
            return _COMPACTED
        return None
    number = index + 1
    was = before.prompt.history.at(index)
    now = new.at(index)
    if before.compacted or _summarized(before.ended, new, request, index):
        return replace(_COMPACTED, item=number, before=was, after=now)
    how = "changed"
    if new.at(number) != before.ended.at(number):  # What follows it has moved.
        if now in before.ended.digests[number * jsontext.DIGEST_SIZE :]:
            how = "was removed"
            now = b""
        elif new.at(number) == was:
            how = "was inserted"
            was = b""
    return Change(BreakCause.ITEM, f"item {number} {how}", number, was, now)


def _summarized(old: History, new: History, request: Request, start: int) -> bool:
    """Whether a summary took the place of items: the upstream's, or one that the client wrote."""
    reply = new.latest_reply()
    inherited = len(new) - len(request.history)
    for index in range(max(start, inherited), min(len(new), start + _SEARCHED)):
        kind = new.kinds[index]
        if kind not in (items.OTHER, items.USER, items.SYSTEM) or new.at(index) in old.digests:
            continue
        if kind == items.OTHER:
            if request.size_of(index - inherited) > LARGE:  # No summary, and slow to parse.
                continue
            (item,) = request.items(index - inherited, index - inherited + 1)
            if items.type_of(item) in COMPACTIONS:
                return True
        elif len(new) < len(old) and (not reply or index < reply[-1]):
            return True
    return False

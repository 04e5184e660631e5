"""Cache breaks: turns that found much less in the prompt cache than the turn before had left.

The token counts alone say whether there is a break. The prompts only say why.
"""

from dataclasses import dataclass, replace
from enum import StrEnum

from responses_relay.api import items, jsontext
from responses_relay.api.items import History
from responses_relay.api.outcome import Usage
from responses_relay.api.pacing import LARGE
from responses_relay.api.request import Request
from responses_relay.api.text import duration
from responses_relay.usage.prompt import COMPACTIONS, PARTS, SETTINGS, Prompt

_SHORTEST_CACHED = 1024
# A cache fills in blocks, so a healthy turn falls a little short. With no change to blame, it
# takes a larger share to be sure.
_LEAST_LOST = 256
_SHARE_AFTER_CHANGE, _ALWAYS_AFTER_CHANGE, _SHARE_UNCHANGED = 0.1, 4096, 0.2
_IDLE, _IDLE_WITH_RETENTION = 300, 86400
_SEARCHED = 512
_RESPELT = (items.OTHER, items.REFERENCE)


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


_COMPACTED = Change(BreakCause.COMPACTION, "the history was compacted")


def describe(cause: str | None, reason: str | None, lost: int) -> str:
    return f"{cause} ({reason}), {lost:,} tokens lost"


def lost_tokens(before: Predecessor, usage: Usage) -> int:
    """The shortfall, or 0 where it cannot be a break. A prompt cannot lose more than it has."""
    expected = min(before.tokens, usage.input or 0)
    if usage.cached is None or expected < _SHORTEST_CACHED:
        return 0
    lost = expected - usage.cached
    return lost if lost > _LEAST_LOST else 0


def is_break(change: Change, lost: int, cached: int) -> bool:
    if change.cause in (BreakCause.IDLE, BreakCause.UPSTREAM):
        return lost > _SHARE_UNCHANGED * (lost + cached)
    return lost > min(_SHARE_AFTER_CHANGE * (lost + cached), _ALWAYS_AFTER_CHANGE)


def explain(before: Predecessor, prompt: Prompt, request: Request, time: float) -> Change:
    """The first cause, in the order of the prefix."""
    if change := _changed_part(before.prompt, prompt) or _changed_item(before, prompt, request):
        return change
    retained = request.fields.get("prompt_cache_retention") == "24h"
    if (pause := time - before.time) >= (_IDLE_WITH_RETENTION if retained else _IDLE):
        return Change(BreakCause.IDLE, f"{duration(pause)} since the last turn")
    return Change(BreakCause.UPSTREAM, "the prefix was intact")


def _changed_part(old: Prompt, new: Prompt) -> Change | None:
    name = next((name for name in PARTS if old.parts.get(name) != new.parts.get(name)), None)
    if name is None:
        return None
    cause = BreakCause.SETTING if name in SETTINGS else BreakCause(name)
    reason = f"{name} changed" if name in SETTINGS else f"the {name} changed"
    if cause is BreakCause.TOOLS:
        reason = _changed_tools(old, new) or reason
    return Change(cause, reason, None, old.parts.get(name, b""), new.parts.get(name, b""))


def _changed_tools(old: Prompt, new: Prompt) -> str:
    if old.tools != new.tools and sorted(old.tools) == sorted(new.tools):
        return "only their order changed"
    was, now = dict(old.tools), dict(new.tools)
    differing = set(old.tools) ^ set(new.tools)
    changes = [
        f"{name} {'was added' if name not in was else 'changed' if name in now else 'was removed'}"
        for name in dict.fromkeys(tool[0] for tool in new.tools + old.tools if tool in differing)
    ]
    return ", ".join(changes[:3]) + (f" and {len(changes) - 3} more" if changes[3:] else "")


def _changed_item(before: Predecessor, prompt: Prompt, request: Request) -> Change | None:
    old, new = before.prompt.history, prompt.history
    index, both = new.shared_with(old), min(len(old), len(new))
    # After turns that named their parents, this may be the client's first spelling of the replies.
    while before.chained and index < both:
        respelt = old.kinds[index] in _RESPELT and new.kinds[index] in _RESPELT
        if old.at(index) != new.at(index) and not respelt:
            break
        index += 1
    if index == both:
        return _COMPACTED if before.compacted else None
    number, was, now = index + 1, old.at(index), new.at(index)
    if before.compacted or _summarized(before.ended, new, request, index):
        return replace(_COMPACTED, item=number, before=was, after=now)
    how = "changed"
    if new.at(number) != before.ended.at(number):  # What follows it has moved.
        if now in before.ended.digests[number * jsontext.DIGEST_SIZE :]:
            how, now = "was removed", b""
        elif new.at(number) == was:
            how, was = "was inserted", b""
    return Change(BreakCause.ITEM, f"item {number} {how}", number, was, now)


def _summarized(old: History, new: History, request: Request, start: int) -> bool:
    """Whether a summary took the place of items: the upstream's, or one that the client wrote."""
    replies = new.from_model(1)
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
        elif len(new) < len(old) and (not replies or index < replies[0]):
            return True
    return False

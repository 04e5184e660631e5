"""What the replies prove. Token counts decide, since a model may be too small to show what it saw.

What they do not prove is None.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from responses_relay.api.jsontext import Object
from responses_relay.checking.conversation import CODE_WORD, LONG_TEXT
from responses_relay.checking.replies import ProbeReply

# The padding has over 60 tokens, however they are counted. A tool's name and frame have about 25.
_LEAST_GROWTH = 40
_LEAST_FOR_LONG_TEXT = len(LONG_TEXT) // 10
_NOT_SHOWN = "the server's token counts do not show it"


class ToolFate(StrEnum):
    REACHES = "reaches"
    DROPPED = "dropped"
    REFUSED = "refused"


class Recall(StrEnum):
    """What the model sees of the response that `previous_response_id` names."""

    KEPT = "kept"
    PARTIAL = "partial"
    LOST = "lost"
    REFUSED = "refused"


@dataclass(frozen=True)
class Verdict[T]:
    value: T | None
    evidence: str = ""


def has_grown(before: ProbeReply, after: ProbeReply) -> bool:
    return before.tokens > 0 and after.tokens - before.tokens >= _LEAST_GROWTH


def of_tool(before: ProbeReply, offered: ProbeReply, counts_text: bool) -> Verdict[ToolFate]:
    """What became of a tool, by the counts without it and with it.

    `offered` had one more tool. `counts_text` if a longer prompt is known to count for more.
    """
    if offered.accepted is None:
        return Verdict(None, offered.problem)
    if not offered.accepted:
        return Verdict(ToolFate.REFUSED, offered.problem)
    counts = f"{offered.tokens} tokens with the tool, {before.tokens} without"
    if has_grown(before, offered):
        return Verdict(ToolFate.REACHES, counts)
    if counts_text and offered.tokens:
        return Verdict(ToolFate.DROPPED, counts)
    return Verdict(None, _NOT_SHOWN)


def of_description(offered: ProbeReply, brief: ProbeReply) -> Verdict[ToolFate]:
    """What became of a tool, by its count beside `brief`, where its description was one word.

    A name, or a template's words about tools, raises the count too. Only the tool's own text shows
    that the tool arrived.
    """
    counts = f"{offered.tokens} tokens with a long description, {brief.tokens} with a short one"
    return Verdict(ToolFate.REACHES if has_grown(brief, offered) else ToolFate.DROPPED, counts)


@dataclass(frozen=True)
class ComparedTurn:
    """A turn that was sent both by id and whole."""

    alone: ProbeReply
    """To one short message, with no history."""
    replies: tuple[ProbeReply, ...]
    """To each turn up to this one. All but the first went by id."""
    body: Object
    """The whole request."""
    new_items: int
    whole: ProbeReply

    @property
    def missing(self) -> int:
        """The tokens that the turn lacked when it went by id."""
        return self.whole.tokens - self.replies[-1].tokens


def of_failure(reply: ProbeReply) -> Verdict[Recall]:
    if reply.accepted is None:
        return Verdict(None, reply.problem)
    return Verdict(Recall.REFUSED, reply.problem)


def holds_nothing(alone: ProbeReply, first: ProbeReply, delta: ProbeReply) -> bool:
    """Whether a delta counts about as much as one short message does."""
    if not (0 < alone.tokens < first.tokens and delta.tokens) or delta.says(CODE_WORD):
        return False
    return delta.tokens - alone.tokens <= (first.tokens - alone.tokens) // 6


def has_fallen_far(alone: ProbeReply, replies: Sequence[ProbeReply]) -> bool:
    """Whether the last turn counts less than the one before, by half of the opening."""
    return replies[-2].tokens - replies[-1].tokens > abs(replies[0].tokens - alone.tokens) // 2


def of_history(comparison: ComparedTurn) -> Verdict[Recall]:
    """What the server kept. Only equal counts that grow with the conversation prove `kept`.

    They do not grow where the server counts no cached tokens, or cuts a prompt to fit its window.
    """
    alone = comparison.alone
    whole = comparison.whole
    first, before, delta = (comparison.replies[turn] for turn in (0, -2, -1))
    counts = f"{delta.tokens} tokens by id, {whole.tokens} when sent whole"
    is_second_turn = first is before
    if not (0 < alone.tokens < first.tokens < whole.tokens and delta.tokens):
        return _without_counts(comparison)
    if is_second_turn and holds_nothing(alone, first, delta):
        return Verdict(Recall.LOST, counts)
    if comparison.missing > 0:
        return Verdict(Recall.PARTIAL, counts)
    if comparison.missing < 0:
        return Verdict(None, f"the model is shown more by id: {counts}")
    if delta.tokens <= before.tokens:
        return Verdict(None, _NOT_SHOWN)
    return Verdict(Recall.KEPT, counts)


def counts_long_text(alone: ProbeReply, first: ProbeReply) -> bool:
    """Whether the opening's count shows its long text.

    A server that counts items, or cuts the opening to fit, could hide the loss of a part.
    """
    return first.tokens - alone.tokens >= _LEAST_FOR_LONG_TEXT


def _without_counts(comparison: ComparedTurn) -> Verdict[Recall]:
    """The verdict where the counts prove nothing.

    A word that the model recalls can show a loss, but never that all was kept.
    """
    first = comparison.replies[0]
    delta = comparison.replies[-1]
    is_second_turn = len(comparison.replies) == 2
    if is_second_turn and comparison.whole.says(CODE_WORD) and not delta.says(CODE_WORD):
        return Verdict(Recall.LOST, "the model recalled a word only when all was sent again")
    if comparison.whole.problem and holds_nothing(comparison.alone, first, delta):
        return Verdict(Recall.LOST, f"{delta.tokens} tokens by id, {first.tokens} before")
    return Verdict(None, comparison.whole.problem or _NOT_SHOWN)

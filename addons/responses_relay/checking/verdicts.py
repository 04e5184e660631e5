"""What the replies prove. Token counts decide, since a model may be too small to show what it saw.

What they do not prove is None.
"""

from dataclasses import dataclass
from enum import StrEnum

from responses_relay.checking.probes import CODE_WORD
from responses_relay.checking.replies import ProbeReply

# The padding has over 60 tokens, however they are counted.
_LEAST_GROWTH = 25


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
    """`offered` had one more tool. `counts_text` if a longer prompt is known to count for more."""
    if offered.accepted is None:
        return Verdict(None, offered.problem)
    if not offered.accepted:
        return Verdict(ToolFate.REFUSED, offered.problem)
    counts = f"{offered.tokens} tokens with the tool, {before.tokens} without"
    if has_grown(before, offered):
        return Verdict(ToolFate.REACHES, counts)
    if counts_text and offered.tokens:
        return Verdict(ToolFate.DROPPED, counts)
    return Verdict(None, "the server's token counts do not show it")


@dataclass(frozen=True)
class Chain:
    alone: ProbeReply
    """To one short message, with no history."""
    parent: ProbeReply
    delta: ProbeReply
    whole: ProbeReply
    """To the conversation that the delta stands for."""


def of_failure(reply: ProbeReply) -> Verdict[Recall]:
    if reply.accepted is None:
        return Verdict(None, reply.problem)
    return Verdict(Recall.REFUSED, reply.problem)


def of_history(chain: Chain) -> Verdict[Recall]:
    if not chain.delta.accepted:
        return of_failure(chain.delta)
    alone = chain.alone.tokens
    parent = chain.parent.tokens
    delta = chain.delta.tokens
    whole = chain.whole.tokens
    if not (0 < alone < parent and delta):
        return _by_words(chain)
    counts = f"{delta} tokens by id, {whole} when sent whole"
    if whole <= parent:  # It failed, or what was cached is not counted.
        counts = f"{delta} tokens by id, though the parent alone had {parent}"
    # The new item need not be just as long as the message that was sent alone.
    is_about_alone = delta - alone <= (parent - alone) // 6
    if is_about_alone and not chain.delta.says(CODE_WORD):
        return Verdict(Recall.LOST, counts)
    if is_about_alone or whole <= parent:
        return _by_words(chain)
    if delta < whole:
        return Verdict(Recall.PARTIAL, counts)
    if not chain.parent.items("reasoning"):
        counts += "; the model gave no reasoning to keep"
    return Verdict(Recall.KEPT, counts)


def _by_words(chain: Chain) -> Verdict[Recall]:
    """No word would show whether reasoning was kept."""
    recalls = chain.delta.says(CODE_WORD)
    if recalls and not chain.parent.items("reasoning"):
        return Verdict(Recall.KEPT, "token counts do not show it, but the model recalled a word")
    if not recalls and chain.whole.says(CODE_WORD):
        return Verdict(Recall.LOST, "the model recalled a word only when all was sent again")
    return Verdict(None, chain.whole.problem or "the server's token counts do not show it")

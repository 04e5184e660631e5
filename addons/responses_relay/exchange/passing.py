"""Signs that a failure may pass, so that the same request deserves another try.

A gateway may give every failure one general code or type, and say the rest in a second name or in
its message. A sign that is wrongly seen only costs the retries that a client would make directly.
"""

import re

from responses_relay.api.outcome import Failure

_MOST_READ = 4000

# In a code or a type. A full context counts, because the client may trim it.
_IN_NAME = (
    r"rate.?limit|overload|slow.?down|unavailable|context.?(length|size)|408|429|50[234]"
    r"|time.?(d.?)?out|deadline|connect|conn(reset|refused|abort)|network|socket|transport|epipe"
    r"|(?<!up)stream|read.?(error|fail)|broken.?pipe|reset|closed|interrupt|(?<![a-z])eof"
    r"|temporar|transient|busy|capacity|throttl|too.?many.?requests|resource.?exhausted"
)
_INVITATION = (
    r"(please|can|may|should) re-?try\b(?! with (a|an|another|less|fewer)\b)"
    r"|(?<!not )(?<!n't )\btry(ing)?( \w+){0,2} again\b(?! with (a|an|another|less|fewer)\b)"
    r"|(?<!not )(?<!n't )\b(re-?try|try back|come back|check back|resend|resubmit)\b[\w ]{0,20}"
    r"\b(later|soon|shortly|in (\d|a )|after (\d|a ))|retry.after|(?<![\w-])(?<!not )retr[iy]able"
    r"|please wait|back.?off|稍后|稍候"
)
_TROUBLE = (
    r"temporar|transient|intermittent|momentar|at the moment|right now|for now|hiccup"
    r"|overload|over load|capacity|\bbusy|saturat|congest|queue|concurren|slow.?down|throttl"
    r"|(high|heavy|peak|too much|excessive) (demand|load|traffic|volume|usage)|under load"
    r"|rate.?limit|too.?many.?requests|resource.{0,10}exhausted|per (second|min)|cool.?(down|ing)"
    r"|unavailable|unreachable|(not|n't) (be )?(reach|ready|respond|answer)|no (response|answer)"
    r"|(currently|presently) not|not currently|no (healthy|available)|unhealthy|degraded|outage"
    r"|\b(is|are|went) (down|offline)|maintenance|\b(re)?starting|\bloading|warming|shutting down"
    r"|time.?(d.?)?out|deadline|too long to|connect|conn(reset|refused|abort)|network|hang.?up"
    r"|broken.?pipe|epipe|reset by|interrupt|\beof\b"
    r"|(closed|ended) (early|unexpect|prematur|before)"
    r"|(stream|socket) (error|closed|ended|failed|was|broke)|bad.?gateway|server.?(had an )?error"
    r"|internal.?error|(?<![\w\[.,/-])(408|429|50[0234]|52[0-49])(?![\w\]-]|[.,]\d)"
    r"|繁忙|超时|负载|过载|限流"
)
_FOR_GOOD = (
    r"(not|n't|never) (be )?(re-?tr[iy]|try again)|non.?retr[iy]able|permanent|_no_fallback"
    r"|retr\w+ (will not|won't|cannot) help|in your (region|country)"
)


def is_named(name: str) -> bool:
    """Whether this code or type is that of a failure which may pass."""
    return _has(_IN_NAME, name)


def is_told(failure: Failure) -> bool:
    """Whether the message asks for another try, or tells of trouble and does not rule one out."""
    message = failure.message[:_MOST_READ]
    if _has(_INVITATION, message):
        return True
    return _has(_TROUBLE, message) and not _has(_FOR_GOOD, f"{failure.code} {message}")


def _has(signs: str, text: str) -> bool:
    """Whether the text has one of these signs.

    The signs are compiled at first need, which keeps that out of the relay's start.
    """
    return re.search(signs, text, re.IGNORECASE) is not None

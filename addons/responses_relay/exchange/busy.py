"""Whether an error says that the server is busy, and how long it asks the client to wait.

`passing.py` errs towards another try, which there only leaves the matter to the client. Here the
relay itself would wait, so an error must say plainly that it is busy.
"""

import re
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

from responses_relay.api import statuses
from responses_relay.api.outcome import Failure

STATUSES = (429, 503, 529)
_OF_A_GATEWAY = (500, 502)
"""A gateway may give these for any error, and keep the server's own code."""
_MOST_READ = 4000

_BUSY_NAME = (
    r"overload|rate.?limit|slow.?down|too.?many.?requests|throttl|capacity|busy"
    r"|resource.?(exhausted|unavailable)|service.?unavailable|^unavailable|\b(429|503|529)\b"
)
_BUSY_WORDS = (
    r"overloaded|(at|over|out of|no) capacity|(is|are|too|servers?) busy|high demand"
    r"|rate.?limit(ed| reached| exceeded)|too many requests"
)
_LASTING_NAME = (
    r"insufficient|usage.?(limit|not)|billing|budget|credit|balance|payment|spend"
    r"|api.?key|authenticat|unauthori|permission|too.?large|context.?length"
)
_LASTING_WORDS = (
    r"usage limit|spend(ing)? (limit|cap)|budget|insufficient.(quota|credit|balance|funds)"
    r"|(out of|no|enough) credits|credits? (balance|are|is)|billing hard limit|余额不足"
    r"|(invalid|incorrect) api.key|request too large|\blimit:? 0\b(?!\.\d)"
)
# Some servers say the same of a limit for each minute, but then they name the minute or a wait.
_QUOTA_WORDS = (
    r"(exceed|exhaust|reach|out of)[\w ]{0,30}quota|quota[\w ]{0,30}(exceed|exhaust|reach)"
    r"|per.(day|week|month)|\b(daily|weekly|monthly)\b"
)
_BRIEF_LIMIT = r"per.?(min|sec)|\b[rt]pm\b"
_SIZES = r"\blimit:? (\d{1,12})\b.{0,40}?\brequested:? ~?(\d{1,12})\b"
_UNITS = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LENGTH = r"(\d{1,9}(?:\.\d+)?) ?(ms|mil|s|m|h|d)[a-z]*"
_NAMED_WAIT = rf"(?:try again|retry) (?:in|after) ((?:{_LENGTH} ?){{1,4}})"


def is_busy(failure: Failure, status: int | None) -> bool:
    """Whether a pause may cure this error. `status` is None if it came inside a reply.

    No pause cures a spent quota, a bad key, or a request that is larger than the rate limit.
    """
    return _says_busy(failure, status) and not _lasts(failure)


def _says_busy(failure: Failure, status: int | None) -> bool:
    if status in STATUSES:
        return True
    if status and status not in _OF_A_GATEWAY:
        return False
    if _is_named(_BUSY_NAME, failure):
        return True
    implied = statuses.implied_by(failure)
    if status or (implied and implied < 500):
        return implied in STATUSES
    return implied in STATUSES or bool(_find(_BUSY_WORDS, failure.message))


def _lasts(failure: Failure) -> bool:
    message = failure.message
    if _is_named(_LASTING_NAME, failure) or _find(_LASTING_WORDS, message):
        return True
    sizes = _find(_SIZES, message)
    if sizes and int(sizes[2]) > int(sizes[1]):
        return True
    is_quota = _is_named("quota", failure) or _find(_QUOTA_WORDS, message)
    return bool(is_quota) and not (_find(_BRIEF_LIMIT, message) or _find(_NAMED_WAIT, message))


def seconds_asked(headers: Mapping[str, str], failure: Failure, now: float) -> float | None:
    """The wait that a reply asks for in its headers, or else in its words. `now` is Unix time."""
    milliseconds = _number(headers.get("retry-after-ms", ""))
    if milliseconds is not None:
        return milliseconds / 1000
    after = headers.get("retry-after", "")
    seconds = _number(after)
    if seconds is not None:
        return seconds
    date = _unix_time(after)
    if date is not None:  # The server's clock may differ from ours.
        return max(0, date - (_unix_time(headers.get("date", "")) or now))
    named = _find(_NAMED_WAIT, failure.message)
    if named:
        lengths = re.findall(_LENGTH, named[1].lower())
        return sum(float(number) * _UNITS[unit] for number, unit in lengths)
    return None


def _number(text: str) -> float | None:
    """The number in a header. Of one that came twice, and so has two, the first."""
    number = re.fullmatch(r"\s*(\d+(?:\.\d+)?)s?\s*(,.*)?", text, re.ASCII)
    return float(number[1]) if number else None


def _unix_time(text: str) -> float | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def _is_named(signs: str, failure: Failure) -> bool:
    return any(_find(signs, name) for name in (failure.code, failure.type) if name)


def _find(signs: str, text: str) -> re.Match[str] | None:
    return re.search(signs, text[:_MOST_READ], re.IGNORECASE)

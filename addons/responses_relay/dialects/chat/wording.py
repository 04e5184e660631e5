"""The words in which servers refuse part of a request, as patterns for lower-case text.

An error is judged by its words more than by its status: a template's exception comes as a 500, and
a gateway wraps what its provider said.
"""

from responses_relay.dialects.chat import failures

REFUSED = (
    r"unsupported|(?:not|n't) (?:\w+ ){0,2}(?:support|allow|permit|accept|enabled|available)"
    r"|unknown|unrecognized|unexpected|extra.forbidden|extra inputs|unavailable|incompatible"
    r"|deprecated|only supports?|not a valid (?:field|param)|must not|不支持"
    r"|can(?:not|'t) (?:accept|handle|take)"
)
OF_A_VALUE = (
    r"\b(?:values?(?! error)|levels?|one of|between|range|at most|at least|above|below|exceeds?"
    r"|(?:greater|less|more|larger) than|too (?:large|small|high|low)|(?:must|should) be"
    r"|expected|variant|enum)\b"
)
# These statuses are about the caller or the server's load, whatever their words.
_NOT_THE_FORM = (401, 402, 403, 407, 408, 429, 503, 504)


def near(one: str, other: str) -> str:
    return rf"(?:{one}).{{0,100}}(?:{other})|(?:{other}).{{0,100}}(?:{one})"


def refused(name: str) -> str:
    return near(name, REFUSED)


def of_refusal(status: int, body: bytes) -> str:
    """An error's own words, in their own case. Empty if no other form could cure it."""
    if status < 400 or status in _NOT_THE_FORM or failures.context_is_full(failures.read(body)):
        return ""
    return failures.own_words(body)

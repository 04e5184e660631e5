"""The words in which a server says that it, or one model of its, has no Responses API.

In each the API itself is what is lacking. "`seed` is not implemented" and "`seed` is not supported
with the Responses API" are about the request.
"""

import re

from responses_relay.api.outcome import Failure

_LONGEST_TEXT = 4000
_API = (
    r"(?:(?:the|this) )?(?:openai |post |requested )?\W?"
    r"(?:(?:/[\w/]{0,40})?responses\b\W?(?: api| endpoint| route| protocol)?|response api"
    r"|api|endpoint|route|operation|protocol)"
)
_LACKING = r"(?:not[ _]?(?:yet |currently )?|un)(?:implemented|supported|enabled)"
_NOT_IMPLEMENTED = r"(?:not[ _]?(?:yet )?|un)implemented(?:error| yet)?"
_CLAUSE = r"(?:^|[:.,;-] |\b50[01] |\")"
_END = r"\W*(?:$|request.id)|[.,;\"]"
_SIGNS = (
    rf"{_CLAUSE}(?:method )?{_NOT_IMPLEMENTED}(?:\W+{_API})?(?:{_END}| (?:for|by|on) th\w+ )",
    rf"{_CLAUSE}{_API}:? (?:is |are )?(?:currently )?{_LACKING}",
    rf"(?:not|n't) (?:yet |currently )?(?:support|implement) {_API}(?:{_END}| (?:yet|for) ?)",
    rf"\bmodel (?:\S+ )?is {_LACKING} (?:with|via|in|on|by|for) {_API}",
    r"(?:unknown|unsupported|unexpected|invalid|no such) (?:\w+ )?(?:endpoint|route|path|url)\b"
    r".{0,40}/responses",
    r"(?:\buse|only supports?) (?:the )?\W?(?:/?v1)?/?chat.completions",
    r"不支持.{0,12}responses",
)
_CODES = ("unsupported_api_for_model",)


def is_told(failure: Failure) -> bool:
    """Whether an error says that there is no Responses API.

    The signs are compiled at first need, which keeps that out of the relay's start.
    """
    words = failure.message[:_LONGEST_TEXT].strip() or failure.code or failure.type or ""
    return failure.code in _CODES or any(re.search(sign, words.lower()) for sign in _SIGNS)

"""A chat server's errors, in the words that Responses clients act on."""

import re
from dataclasses import replace
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.jsontext import Object, object_at, string_at
from responses_relay.api.outcome import Failure
from responses_relay.support.text import clip

CONTEXT_FULL = "context_length_exceeded"

_LONGEST_TEXT = 4000
_MOST_ECHOED = 100_000
_NOT_WORDS = ("input", "body", "failed_generation")
_CONTEXT = r"context.(?:length|window|size|limit)"
_INPUT = r"\b(?:prompt|inputs?|messages|conversation)\b"
_FULL = re.compile(
    "|".join(
        (
            rf"(?:exceed|overflow|(?:greater|longer|larger|more) than).{{0,80}}{_CONTEXT}",
            rf"{_CONTEXT}.{{0,30}}(?:exceed|overflow|reached|is full|is only|of only)",
            r"context.(?:is.)?(?:full|overflow)",
            r"maximum (?:context|prompt) length",
            r"(?:than|exceeds?) the max(?:imum)?.model.len",
            rf"{_INPUT}[\w ()]{{0,30}}too long",
            rf"{_INPUT}.{{0,20}}(?:token|length).{{0,60}}(?:exceed|must be <)",
            rf"{_INPUT} exceeds? .{{0,30}}(?:length|token)",
            r"reduce the length of the (?:messages|prompt)",
            r"range of input length should be",
            r"exceed(?:s|ed) .{0,12}(?:model|message) tokens?",
            r"too many (?:input |prompt )?tokens",
            r"tokens? in request more than max",
            r"but the configured context size is",
        )
    ),
    re.IGNORECASE,
)
# Limits for each minute or day are worded much like a full context.
_RATE = re.compile(
    r"rate.?limit|per.(?:min|hour|day)|\bTPM\b|quota|throttl|please wait|too many requests",
    re.IGNORECASE,
)
# The SDKs' type for a failed response allows few codes. Codex acts on some more.
_KNOWN_CODES = frozenset(
    {CONTEXT_FULL, "rate_limit_exceeded", "invalid_prompt", "insufficient_quota"}
    | {"server_is_overloaded", "slow_down", "usage_not_included"}
)
# A validator's report, as Python prints it, repeats the input that it refused.
_ECHO = re.compile(r"'input': .*?(?=\{'type': '\w+', 'loc'|$)", re.DOTALL)


def read(data: bytes) -> Failure:
    """An error's body, which need not be JSON."""
    try:
        value: Any = jsontext.loads(data)
    except jsontext.Unparsable:
        value = None
    if isinstance(value, list) and value:  # Gemini puts its error in a list.
        value = value[0]
    failure = Failure()
    if isinstance(value, dict):
        failure = in_object(value)
    text = data[:_LONGEST_TEXT].decode(errors="replace")
    return failure.completed_by(Failure(message=text))


def in_object(holder: Object) -> Failure:
    failure = Failure.read(holder)
    # OpenRouter keeps the provider's own words apart.
    raw = string_at(object_at(object_at(holder, "error"), "metadata"), "raw")
    if raw:
        return replace(failure, message=f"{failure.message}: {clip(raw, _LONGEST_TEXT)}")
    return failure


def own_words(data: bytes) -> str:
    """All that an error says, wherever in its body, less what it repeats of the request."""
    try:
        unseen = [jsontext.loads(data)]
    except jsontext.Unparsable:
        unseen = [data[:_LONGEST_TEXT].decode(errors="replace")]
    texts = []
    room = _LONGEST_TEXT
    while unseen and room > 0:
        value = unseen.pop()
        room -= 1
        if isinstance(value, dict):
            unseen += (value[key] for key in reversed(value) if key not in _NOT_WORDS)
        elif isinstance(value, list):
            unseen += reversed(value)
        elif isinstance(value, str):
            # An error that a gateway quotes has its own quotation marks escaped.
            texts.append(_ECHO.sub("", value[:_MOST_ECHOED])[:room].replace("\\", ""))
            room -= len(texts[-1])
    return " ".join(texts)


def context_is_full(failure: Failure) -> bool:
    words = f"{failure.code}\n{failure.type}\n{failure.message[:_LONGEST_TEXT]}"
    if failure.code == CONTEXT_FULL:
        return True
    if failure.code == "429" or _RATE.search(words):
        return False
    return bool(_FULL.search(words))


def response_error(failure: Failure, terminal_codes: frozenset[str]) -> Object:
    """The `error` of a failed response. A code that clients do not know goes in its `type`."""
    code = failure.code
    kind = failure.type
    if context_is_full(failure):
        code = CONTEXT_FULL
    elif code not in _KNOWN_CODES and code not in terminal_codes:
        limited = code == "429" or "rate_limit" in f"{code} {kind}"
        if code and kind not in terminal_codes:
            kind = code
        if limited:
            code = "rate_limit_exceeded"
        else:
            code = "server_error"
    message = failure.message or "The upstream reported an error and gave no reason."
    error = {"code": code, "message": message}
    if kind:
        error["type"] = kind
    return error

"""What goes in the place of a setting that a chat server has refused.

Words cannot prove whether a server refuses a field or only one of its values. So a substitute
stands for one value alone, and any other value is sent as the client gave it. A demand on the
answer, such as a required call or a strict schema, has no substitute.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from responses_relay.api import jsontext
from responses_relay.api.jsontext import Object, object_at
from responses_relay.dialects.chat import wording
from responses_relay.dialects.chat.values import encode

EFFORT = "reasoning_effort"
FORMAT = "response_format"

_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_COMMON_LEVELS = ("low", "medium", "high")
# `None` and `Max` are words of a traceback or of a gateway's notes.
_LEVEL = re.compile(r"\b(?:none|NONE|max|MAX|(?i:minimal|low|medium|x?high))\b")
_HAS_LEVELS_TOO = re.compile(r"image|verbosity|tool.?choice")

_NAMES = {
    EFFORT: (
        r"(?<!best.)effort|(?:think(?:ing)?|reasoning) (?:value|level)"
        r"|support (?:thinking|reasoning)\b"
    ),
    FORMAT: r"response_format|json_schema",
    "tool_choice": r"tool.?choice",
    "parallel_tool_calls": r"parallel.tool.calls",
    "temperature": r"temperature",
    "top_p": r"top_p",
    "service_tier": r"service_tier",
}
# A server may take a value by itself, and refuse it beside one of these.
_JUDGED_WITH = {"temperature": ("top_p", EFFORT), "top_p": ("temperature", EFFORT)}
_UNKNOWN_FIELD = re.compile(
    r"extra.forbidden|extra inputs|additional properties|not support parameters"
    r"|(?:unknown|unrecognized|unexpected) (?:request )?(?:field|name|param|argument|key)"
)
_ONLY_THE_DEFAULT = re.compile(r"only (?:supports? )?(?:the default|1(?:\.0)?(?![\d.]*\d))")


@dataclass(frozen=True)
class Substitute:
    field: str
    refused: bytes
    """A digest of the client's value."""
    level: str | None = None
    """The effort that is sent. With None, the field is left out."""


type Substitutes = tuple[Substitute, ...]
"""Of several for one value the last counts, since the server has refused those before it."""


def in_force(substitutes: Substitutes, settings: Object) -> dict[str, Substitute]:
    """By field, the substitutes for the values that these settings have."""
    return {one.field: one for one in substitutes if one.refused == _digest(one.field, settings)}


def suggested_by(words: str, settings: Object, tried: Substitutes) -> Iterator[Substitute]:
    """What might cure an error with these words, for the field that it names first."""
    field = field_named_in(words, settings)
    if field is None:
        return
    refused = _digest(field, settings)
    if field != EFFORT:
        if _may_be_left_out(field, settings[field], words.lower()):
            yield Substitute(field, refused)
        return
    asked = settings[EFFORT]
    levels = [asked, *(one.level for one in tried if (one.field, one.refused) == (field, refused))]
    sent = levels[-1]
    if sent is None:
        return
    if _is_of_level(sent, words):
        if asked not in _LEVELS:
            return
        for level in _nearest(asked, _levels_in(words)):
            if level not in levels:
                yield Substitute(field, refused, level)
    yield Substitute(field, refused)


def field_named_in(words: str, settings: Object) -> str | None:
    """The first of these settings that an error names. It may know the effort by its levels."""
    lowered = words.lower()
    found = {field: re.search(_NAMES[field], lowered) for field in _NAMES.keys() & settings.keys()}
    places = {field: match.start() for field, match in found.items() if match}
    if places:
        return min(places, key=places.__getitem__)
    if EFFORT not in settings or _HAS_LEVELS_TOO.search(lowered):
        return None
    asked = settings[EFFORT]
    levels = _levels_in(words)
    quotes_it = asked in levels and (asked == "xhigh" or re.search(rf"['\"`]{asked}\b", words))
    return EFFORT if quotes_it or len(levels) > 1 else None


def _digest(field: str, settings: Object) -> bytes:
    return jsontext.digest([settings.get(key) for key in (field, *_JUDGED_WITH.get(field, ()))])


def _may_be_left_out(field: str, value: object, words: str) -> bool:
    if field == "tool_choice":
        return value != "required"
    if field == FORMAT:
        schema = object_at(value, "json_schema")
        is_refused = re.search(wording.refused(_NAMES[FORMAT]), words, re.DOTALL)
        return bool(schema and not schema.get("strict") and is_refused)
    if value is True or _UNKNOWN_FIELD.search(words):  # True only allows parallel calls.
        return True
    if field in _JUDGED_WITH and _ONLY_THE_DEFAULT.search(words):
        return True
    if _is_of_value(field, value, words):
        return False
    refusal = wording.near(field, f"{wording.REFUSED}|cannot both")
    return field not in _JUDGED_WITH or bool(re.search(refusal, words, re.DOTALL))


def _is_of_value(field: str, value: object, words: str) -> bool:
    """Whether the error quotes the value, or speaks of those that the field may have."""
    text = re.escape(encode(value).decode()[:40].strip('"').removesuffix(".0").lower())
    signs = rf"(?<![\w.-]){text}(?:\.0)?(?![\w-]|\.\d)|{wording.OF_A_VALUE}"
    return bool(re.search(wording.near(_NAMES[field], signs), words, re.DOTALL))


def _is_of_level(sent: str, words: str) -> bool:
    """Whether another level may be taken. In doubt it may, unless a common one was refused."""
    lowered = words.lower()
    if _UNKNOWN_FIELD.search(lowered):
        return False
    if sent in _LEVELS and sent not in _COMMON_LEVELS:
        return True
    return bool(_levels_in(words) or "invalid " in lowered) or _is_of_value(EFFORT, sent, lowered)


def _levels_in(words: str) -> set[str]:
    return {level.lower() for level in _LEVEL.findall(words)}


def _nearest(asked: str, listed: set[str]) -> list[str]:
    """The levels to try: those that the error lists, and then those towards the common ones."""
    place = _LEVELS.index(asked)
    middle = _LEVELS.index("medium")
    towards = {*_COMMON_LEVELS, *_LEVELS[min(place, middle) : max(place, middle)]}

    def rank(level: str) -> tuple[bool, int, int, int]:
        index = _LEVELS.index(level)
        return level not in listed, abs(index - place), abs(index - middle), -index

    # To switch reasoning off is not to do a little less of it.
    return sorted((listed | towards) - {"none"}, key=rank)

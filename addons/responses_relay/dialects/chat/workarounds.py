"""Other forms of a request, for servers that refuse the usual one, and the errors that name them.

`substitutes.py` does the same for the values of a request's settings.
"""

import re
from dataclasses import dataclass, field
from enum import StrEnum

from responses_relay.dialects.chat.wording import OF_A_VALUE, REFUSED, near, refused


class Workaround(StrEnum):
    """Each value says, for the log, what is done."""

    ALTERNATE_ROLES = "added a short message so that roles alternate"
    CALLS_AS_TEXT = "sent tool calls and results as text"
    END_WITH_USER = "added a last user message"
    NO_SYSTEM_ROLE = "sent the system message as the user's"
    ONE_CALL_EACH = "sent each call in a message of its own"
    SHORT_CALL_IDS = "renumbered the calls"
    NO_NULL_CONTENT = "sent null content as an empty string"
    NO_BLANK_CONTENT = "replaced blank content"
    FILL_REASONING = "filled in missing reasoning_content"
    FILL_SIGNATURES = "marked calls as having no thought signature"
    NO_REASONING = "left out earlier reasoning"
    TEXT_ONLY = "left out images and other media"
    NO_FILES = "left out files and audio"
    FLAT_SCHEMA_ROOTS = "merged the alternatives at the root of a tool's schema"
    BASIC_SCHEMAS = "reduced a tool's schema to basic keywords"
    DECLARE_PAST_TOOLS = "declared the tools of earlier calls"
    MAX_COMPLETION_TOKENS = "sent max_tokens as max_completion_tokens"
    NO_STREAM_OPTIONS = "left out stream_options"


_WARNINGS = {
    Workaround.TEXT_ONLY: (
        "The chat server takes only text. The model gets a note in place of each image or file "
        "in an older message or a tool's output."
    ),
    Workaround.NO_FILES: (
        "The chat server takes no files or audio. The model gets a note in place of each "
        "in an older message or a tool's output."
    ),
    Workaround.CALLS_AS_TEXT: (
        "The chat server takes no tool messages, so earlier calls and results go as text. "
        "The model may be unable to call tools."
    ),
    Workaround.NO_STREAM_OPTIONS: (
        "The chat server refuses stream_options, so it may report no token counts. "
        "A client that gets none may not compact in time."
    ),
}


@dataclass
class Workarounds:
    """Those in force for one translation, and those of them that have changed it."""

    in_force: frozenset[Workaround] = frozenset()
    _used: set[Workaround] = field(default_factory=set)

    def copy(self) -> "Workarounds":
        return Workarounds(self.in_force, set(self._used))

    def use(self, workaround: Workaround) -> bool:
        """Whether it is in force. Ask only where it would change the request, as it gets named."""
        if workaround not in self.in_force:
            return False
        self._used.add(workaround)
        return True

    @property
    def made_notes(self) -> bool:
        """Whether a note stands in the place of an image, a file or audio."""
        return not self._used.isdisjoint((Workaround.TEXT_ONLY, Workaround.NO_FILES))

    def remarks(self) -> tuple[str, ...]:
        return tuple(sorted(workaround.value for workaround in self._used))

    def warnings(self) -> tuple[str, ...]:
        return tuple(text for workaround, text in _WARNINGS.items() if workaround in self._used)


_MISSING = r"missing|required|requires|must (?!not|be satisfied)"
_ALTERNATE = r"(?:must|should|to|not) alternate|alternating|alternation"
_CALL_ID = r"(?:call|tool.?use)s?\W{0,2}(?:\d+\W{1,2})?_?ids?\b"
# One bad image, or a model's name, must not cost the model every later image.
_IMAGES = (
    r"(?<!an unsupported )(?<!this )\bimage(?:s|_url)?\b"
    r"(?!/|\W(?:format|type|size|detail|url|dimension|resolution|mime|media))"
    r"|(?<![\w-])(?:vision|multi.?modal)(?![\w-])"
)
_SCHEMA = r"schema|function\W+parameters|function_declarations|tools\W+\d+.{0,40}parameters"
_KEYWORD = r"\$ref|\$defs|\$schema|(?:any|one|all)_?of\b|additional_?properties|keyword"
_BAD_SCHEMA = "|".join(
    (near(_SCHEMA, rf"{REFUSED}|invalid|not (?:a )?valid|conversion failed"), refused(_KEYWORD))
)
# The reply's schema is refused in the same words as a tool's.
_OF_TOOLS = r"^(?:(?=.*(?:tool|function))|(?!.*(?:response_format|json_schema))).*(?:%s)"
_LIMIT = r"\bmax_tokens"
_BAD_LIMIT = rf"{near(_LIMIT, OF_A_VALUE)}|{_LIMIT}\W+(?:of )?\d"
_REASONING = (
    r"reasoning_(?:content|details)|thinking_blocks|(?:messages|assistant).{0,40}reasoning\b"
)

# The order is that of the suggestions: where two signs overlap, the narrower one comes first.
_SIGNS = {
    Workaround.END_WITH_USER: (
        r"expected last role|(?:last|final) (?:message|role).{0,40}(?:must|should).{0,30}user"
        r"|must end with a user|" + refused("prefill")
    ),
    Workaround.ALTERNATE_ROLES: (
        rf"{_ALTERNATE}|user\W+(?:role |message )?(?:\w+ ){{0,3}}(?:after|follow)\W.{{0,20}}tool"
        r"|(?:start|begin) with a user|first (?:\S+ )?message must.{0,30}user"
        r"|expected.{0,20}assistant.{0,30}after.{0,20}tool|tool.{0,30}followed by.{0,10}assistant"
    ),
    Workaround.CALLS_AS_TEXT: (
        rf"{_ALTERNATE}|only (?:\w+,? ){{2,4}}roles are supported"
        r"|(?:unknown|invalid|unsupported) role\W+tool|role\W+tool\W+is not supported"
    ),
    Workaround.NO_SYSTEM_ROLE: (
        r"system\W+(?:role|message|prompt|instruction)s?\W+(?:is |are )?(?:not |un)(?:supp|allow)"
        r"|(?:not support|unsupported role|invalid role)\W+(?:the )?system\b"
        r"|developer instruction is not enabled|only user and assistant roles"
    ),
    Workaround.ONE_CALL_EACH: r"only supports? (?:a )?(?:single|one) tool.?call",
    Workaround.SHORT_CALL_IDS: (
        rf"{_CALL_ID}.{{0,100}}(?:length|too long|alphanumeric|pattern|unique)"
        rf"|duplicate.{{0,30}}{_CALL_ID}"
    ),
    Workaround.FILL_SIGNATURES: near("thought_?signature", _MISSING),
    Workaround.FILL_REASONING: near("reasoning.content", _MISSING),
    Workaround.NO_REASONING: refused(_REASONING),
    Workaround.NO_FILES: (
        r"(?:variant|type|value)\W+(?:file|input_audio)\b|"
        + refused(r"(?:file|audio|pdf) (?:input|content|part)")
    ),
    Workaround.TEXT_ONLY: (
        refused(_IMAGES) + r"|not a (?:multi.?modal|vision|vlm)|at most 0 image|text.only"
        r"|no endpoints.{0,30}image|only (?:supports? |accepts? |takes )?\W?text\b"
        r"|missing data required for image|content\.type.{0,40}\['text'\]"
        r"|content\W+must be a string|(?:type|value)\W+image_url|cannot (?:process|read) images"
    ),
    Workaround.NO_BLANK_CONTENT: (
        r"(?:content|text)\b.{0,60}(?:non-?empty|(?:not be|is) (?:empty|blank)|non-whitespace)"
    ),
    Workaround.NO_NULL_CONTENT: (
        r"content\b.{0,60}(?:\bnull\b|<nil>|\bnone\b|be a (?:valid )?string|field required)"
        r"|\bnull\W+content|concatenate str \(not \W+nonetype"
    ),
    Workaround.DECLARE_PAST_TOOLS: r"toolconfig field must be defined|without\W+tools=",
    Workaround.FLAT_SCHEMA_ROOTS: _OF_TOOLS % near(r"(?:any|one|all)of", r"top.level|\broot\b"),
    Workaround.BASIC_SCHEMAS: _OF_TOOLS % _BAD_SCHEMA,
    Workaround.MAX_COMPLETION_TOKENS: (
        rf"use\W+max_completion_tokens|^(?!.*(?:{_BAD_LIMIT})).*(?:{refused(_LIMIT)})"
    ),
    Workaround.NO_STREAM_OPTIONS: r"stream_options|include_usage",
}


def suggested_by(words: str) -> list[Workaround]:
    """What might cure an error with these words, likeliest first. Some may change nothing."""
    words = words.lower()
    return [workaround for workaround, sign in _SIGNS.items() if re.search(sign, words, re.DOTALL)]

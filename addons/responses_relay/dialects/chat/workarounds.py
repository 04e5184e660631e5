"""Other forms of a request, for servers that refuse the usual one, and the errors that name them.

An error is judged by its words more than by its status: a template's exception comes as a 500, and
a gateway wraps what its provider said.
"""

import re
from dataclasses import dataclass, field
from enum import StrEnum

from responses_relay.dialects.chat import failures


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
    NO_STRICT = "left out strict"
    DECLARE_PAST_TOOLS = "declared the tools of earlier calls"
    MAX_COMPLETION_TOKENS = "sent max_tokens as max_completion_tokens"
    COMMON_EFFORT = "sent the nearest reasoning_effort of low and high"
    NO_REASONING_EFFORT = "left out reasoning_effort"
    NO_STREAM_OPTIONS = "left out stream_options"
    NO_PARALLEL_TOOL_CALLS = "left out parallel_tool_calls"
    NO_TOOL_CHOICE = "left out tool_choice"
    NO_TEMPERATURE = "left out temperature"
    NO_TOP_P = "left out top_p"
    NO_SERVICE_TIER = "left out service_tier"
    FORMAT_IN_PROMPT = "put the reply's JSON schema in the prompt"


_WARNINGS = {
    Workaround.TEXT_ONLY: (
        "The chat server takes only text. The model gets a note in place of each image or file."
    ),
    Workaround.NO_FILES: (
        "The chat server takes no files or audio. The model gets a note in place of each."
    ),
    Workaround.CALLS_AS_TEXT: (
        "The chat server takes no tool messages, so earlier calls and results go as text. "
        "The model may be unable to call tools."
    ),
    Workaround.NO_STREAM_OPTIONS: (
        "The chat server refuses stream_options, so it may report no token counts. "
        "A client that gets none may not compact in time."
    ),
    Workaround.FORMAT_IN_PROMPT: (
        "The chat server takes no JSON schema for its reply. "
        "The model is asked to follow the schema, but nothing enforces it."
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

    def remarks(self) -> tuple[str, ...]:
        return tuple(sorted(workaround.value for workaround in self._used))

    def warnings(self) -> tuple[str, ...]:
        return tuple(text for workaround, text in _WARNINGS.items() if workaround in self._used)


_REFUSED = (
    r"unsupported|(?:not|n't) (?:\w+ ){0,2}(?:support|allow|permit|accept|enabled|available)"
    r"|unknown|unrecognized|unexpected|extra.forbidden|extra inputs|unavailable|incompatible"
    r"|deprecated|only supports?|not a valid (?:field|param)|must not|不支持"
    r"|can(?:not|'t) (?:accept|handle|take)"
)
_MISSING = r"missing|required|requires|must (?!not|be satisfied)"


def _near(one: str, other: str) -> str:
    return rf"(?:{one}).{{0,100}}(?:{other})|(?:{other}).{{0,100}}(?:{one})"


def _refused(name: str) -> str:
    return _near(name, _REFUSED)


_ALTERNATE = r"(?:must|should|to|not) alternate|alternating|alternation"
_CALL_ID = r"(?:call|tool.?use)s?\W{0,2}(?:\d+\W{1,2})?_?ids?\b"
# One bad image, or a model's name, must not cost the model every later image.
_IMAGES = (
    r"(?<!an unsupported )\bimage(?:s|_url)?\b(?! (?:format|type|size|detail|url))"
    r"|(?<![\w-])(?:vision|multi.?modal)(?![\w-])"
)
_SCHEMA = r"schema|function\W+parameters|function_declarations|tools\W+\d+.{0,40}parameters"
_KEYWORD = r"\$ref|\$defs|\$schema|(?:any|one|all)_?of\b|additional_?properties|keyword"
_REASONING = (
    r"reasoning_(?:content|details)|thinking_blocks|(?:messages|assistant).{0,40}reasoning\b"
)

# The order is that of the suggestions: where two signs overlap, the narrower one comes first.
_SIGNS = {
    Workaround.END_WITH_USER: (
        r"expected last role|(?:last|final) (?:message|role).{0,40}(?:must|should).{0,30}user"
        r"|must end with a user|" + _refused("prefill")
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
    Workaround.FILL_SIGNATURES: _near("thought_?signature", _MISSING),
    Workaround.FILL_REASONING: _near("reasoning.content", _MISSING),
    Workaround.NO_REASONING: _refused(_REASONING),
    Workaround.NO_FILES: (
        r"(?:variant|type|value)\W+(?:file|input_audio)\b|"
        + _refused(r"(?:file|audio|pdf) (?:input|content|part)")
    ),
    Workaround.TEXT_ONLY: (
        _refused(_IMAGES) + r"|not a (?:multi.?modal|vision|vlm)|at most 0 image|text.only"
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
    Workaround.NO_STRICT: _refused(r"\bstrict\b"),
    Workaround.FLAT_SCHEMA_ROOTS: _near(r"(?:any|one|all)of", r"top.level|\broot\b"),
    Workaround.FORMAT_IN_PROMPT: _refused("response_format|json_schema"),
    Workaround.BASIC_SCHEMAS: (
        _near(_SCHEMA, rf"{_REFUSED}|invalid|not (?:a )?valid|conversion failed")
        + "|"
        + _refused(_KEYWORD)
    ),
    Workaround.MAX_COMPLETION_TOKENS: _refused(r"\bmax_tokens") + r"|use\W+max_completion_tokens",
    Workaround.COMMON_EFFORT: _near(r"\b(?:xhigh|minimal)\b", r"\b(?:low|high)\b"),
    Workaround.NO_REASONING_EFFORT: r"reasoning.?effort|does not support (?:thinking|reasoning)",
    Workaround.NO_STREAM_OPTIONS: r"stream_options|include_usage",
    Workaround.NO_PARALLEL_TOOL_CALLS: r"parallel.tool.calls",
    Workaround.NO_TOOL_CHOICE: _near("tool.?choice", rf"{_REFUSED}|no endpoints|must be\W+auto"),
    Workaround.NO_TEMPERATURE: _refused("temperature") + r"|temperature\W+only \S+ is allowed",
    Workaround.NO_TOP_P: _refused("top_p") + r"|top_p\W+cannot both",
    Workaround.NO_SERVICE_TIER: r"service_tier",
}
# These statuses are about the caller or the server's load, whatever their words.
_NOT_THE_FORM = (401, 402, 403, 407, 408, 429, 503, 504)


def suggested_by(status: int, body: bytes) -> list[Workaround]:
    """What might cure this error, likeliest first. Some may not change the request at hand."""
    if status < 400 or status in _NOT_THE_FORM:
        return []
    if failures.context_is_full(failures.read(body)):
        return []
    words = failures.own_words(body).lower()
    return [workaround for workaround, sign in _SIGNS.items() if re.search(sign, words, re.DOTALL)]

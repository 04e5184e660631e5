"""The body of the chat request that stands for a Responses request."""

from dataclasses import dataclass
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.jsontext import Object, object_at, string_at
from responses_relay.dialects.base import Untranslatable
from responses_relay.dialects.chat import nested_fields
from responses_relay.dialects.chat.messages import ChatHistory
from responses_relay.dialects.chat.substitutes import FORMAT, Substitute, Substitutes, in_force
from responses_relay.dialects.chat.tools import SEARCH, TRANSLATED, Tool, Tools
from responses_relay.dialects.chat.values import (
    encode,
    not_stored,
    objects,
    optional,
    present,
    quoted,
    required,
    unsupported,
)
from responses_relay.dialects.chat.workarounds import Workaround, Workarounds
from responses_relay.support.text import some_of

# A field that is in none of these sets goes on as it is: sampling, and a server's own fields.
_TRANSLATED = frozenset(
    {"instructions", "tools", "tool_choice", "parallel_tool_calls", "max_output_tokens"}
    | {"reasoning", "text", "stream", "service_tier"}
)
# Strict servers refuse these. What in them could change the answer is refused or named.
_DROPPED = frozenset(
    {"store", "include", "stream_options", "truncation", "max_tool_calls", "storage_routing"}
    | {"metadata", "client_metadata", "user", "safety_identifier", "access_programs"}
    | {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
    | {"image", "generate"}
)
_REFUSED = frozenset(
    {"previous_response_id", "conversation", "background", "background_options", "prompt"}
    | {"context_management", "top_logprobs", "messages"}
)
_KNOWN = _TRANSLATED | _DROPPED | _REFUSED
_LOGPROBS = "message.output_text.logprobs"
_NAMED = 3
_UNENFORCED = (
    "The chat server refuses the JSON schema for its reply. "
    "The model is asked to follow the schema, but nothing enforces it."
)


@dataclass(frozen=True)
class ChatRequest:
    body: bytes
    remarks: tuple[str, ...]
    warnings: tuple[str, ...]
    settings: Object
    """Its fields as the client meant them, before any substitute."""
    has_notes: bool


@dataclass(frozen=True)
class _Offer:
    names: list[str]
    """Of the functions that the model may call."""
    choice: str | None
    remarks: tuple[str, ...] = ()


def check(fields: Object) -> None:
    """Raises `Untranslatable` for a field that chat cannot serve."""
    if fields.get("previous_response_id"):
        raise not_stored("previous_response_id", "`previous_response_id`")
    for key, value in fields.items():
        if key in _REFUSED and value:
            raise unsupported(key, quoted(key))
    nested_fields.check(fields)
    if fields.get("generate") is False:
        raise unsupported("generate", "a warm-up with `generate` false")
    if _LOGPROBS in (optional(fields, "include", list) or ()):
        raise unsupported("include", quoted(_LOGPROBS))
    if fields.get("n", 1) != 1:
        raise unsupported("n", "`n` above 1")
    if not optional(fields, "model", str):
        raise Untranslatable("model", "`model` is missing.", "missing_required_parameter")


def translate(
    fields: Object, conversation: ChatHistory, changes: Object, substitutes: Substitutes = ()
) -> ChatRequest:
    """The chat request. `changes` is `relay_chat_body`, which has the last word."""
    transcript = conversation.transcript()
    workarounds = transcript.workarounds
    settings = _settings(fields, conversation)
    offer = _offer(fields.get("tool_choice"), conversation.tools)
    if offer.names:  # Without tools, strict servers refuse these.
        parallel = optional(fields, "parallel_tool_calls", bool)
        settings |= present(tool_choice=offer.choice, parallel_tool_calls=parallel)
    chat = dict(settings)
    replaced = in_force(substitutes, settings)
    substituted = [_substitute(chat, substitute) for substitute in replaced.values()]
    names = offer.names
    if offer.choice == "none" and "tool_choice" in replaced:
        names = []  # That is the only other way to say it.
        chat.pop("parallel_tool_calls", None)
    tools = _definitions(names, conversation.tools, workarounds)
    _respell(chat, workarounds)
    rule = _format_as_text(settings[FORMAT]) if FORMAT in replaced else None
    texts = (optional(fields, "instructions", str), *conversation.system, rule)
    system = "\n\n".join(filter(None, texts))
    parts = [encode(_merged(chat, changes))[:-1]]
    if "messages" not in changes:
        parts += (b',"messages":[', *_with_commas(transcript.finish(system)), b"]")
    if tools and "tools" not in changes:
        parts += (b',"tools":', jsontext.join(tools))
    if parts[0] == b"{" and len(parts) > 1:
        parts[1] = parts[1].removeprefix(b",")
    remarks = (*_remarks(fields, conversation), *offer.remarks, *workarounds.remarks())
    return ChatRequest(
        body=b"".join([*parts, b"}"]),
        remarks=(*remarks, *sorted(substituted)),
        warnings=workarounds.warnings() + ((_UNENFORCED,) if rule else ()),
        settings=settings,
        has_notes=workarounds.made_notes,
    )


def _definitions(names: list[str], tools: Tools, workarounds: Workarounds) -> list[bytes]:
    if not names and tools.names and workarounds.use(Workaround.DECLARE_PAST_TOOLS):
        return tools.placeholders()
    return [tools.offered[name] for name in names]


def _substitute(chat: Object, substitute: Substitute) -> str:
    """Changes the field in `chat`, and returns the remark that names the change."""
    field = substitute.field
    if field == FORMAT:
        chat[field] = {"type": "json_object"}
        return "put the reply's JSON schema in the prompt"
    asked = chat.pop(field)
    if substitute.level is None:
        return f"left out {field}"
    chat[field] = substitute.level
    return f"sent {field} {substitute.level} for {asked}"


def _respell(chat: Object, workarounds: Workarounds) -> None:
    if "stream_options" in chat and workarounds.use(Workaround.NO_STREAM_OPTIONS):
        del chat["stream_options"]
    if "max_tokens" in chat and workarounds.use(Workaround.MAX_COMPLETION_TOKENS):
        chat["max_completion_tokens"] = chat.pop("max_tokens")


def _format_as_text(response_format: Object) -> str:
    """The reply's schema, worded as a rule for the model."""
    form = object_at(response_format, "json_schema")
    schema = encode(form.get("schema")).decode()
    rule = f"Give your final answer as JSON alone, which must match this JSON Schema: {schema}"
    return "\n".join(filter(None, (rule, string_at(form, "description"))))


def _settings(fields: Object, conversation: ChatHistory) -> Object:
    """The chat request's fields, but for its messages and what concerns tools."""
    stream = optional(fields, "stream", bool)
    tier = fields.get("service_tier")
    if tier in ("auto", "default"):
        tier = None
    effort = optional(optional(fields, "reasoning", dict) or {}, "effort", str)
    passed_on = {key: value for key, value in fields.items() if key not in _KNOWN}
    return passed_on | present(
        stream=stream,
        stream_options={"include_usage": True} if stream else None,
        max_tokens=fields.get("max_output_tokens"),
        reasoning_effort=conversation.effort or effort,
        response_format=_response_format(optional(fields, "text", dict) or {}),
        service_tier=tier,
    )


def _with_commas(blocks: list[bytes]) -> list[bytes]:
    """The pieces of the list, left for one join: copying a long history is most of the cost."""
    if not blocks:
        raise Untranslatable("input", "`input` holds no message.", "missing_required_parameter")
    pieces = [blocks[0]]
    for block in blocks[1:]:
        pieces += (b",", block)
    return pieces


def _merged(target: Any, changes: Any) -> Any:
    """A JSON merge patch (RFC 7386): objects are merged, and null removes a member."""
    if not isinstance(changes, dict):
        return changes
    merged = {}
    if isinstance(target, dict):
        merged = dict(target)
    for key, change in changes.items():
        if change is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), change)
    return merged


def _response_format(text: Object) -> Object | None:
    form = optional(text, "format", dict) or {}
    kind = form.get("type")
    match kind:
        case None | "text":
            return None
        case "json_object":
            return {"type": kind}
        case "json_schema":
            schema = present(
                name=optional(form, "name", str) or "response",
                description=optional(form, "description", str),
                schema=required(form, "schema", dict),
                strict=optional(form, "strict", bool),
            )
            return {"type": kind, kind: schema}
    raise unsupported("text.format", f"a `text.format` of type {quoted(kind)}")


def _offer(choice: Any, tools: Tools) -> _Offer:
    names = list(tools.offered)
    if string_at(choice, "type") == "allowed_tools":  # Few chat servers know this form.
        allowed = {_chosen(spec, tools) for spec in objects(choice, "tools")}
        names = [name for name in names if name in allowed]
        choice = choice.get("mode")
    elif isinstance(choice, dict):
        name = _chosen(choice, tools)
        # Some servers ignore a choice by name, and this form means the same.
        if names == [name]:
            return _Offer(names, "required")
        if name and name in names:
            return _Offer([name], "required", ("offered only the chosen tool",))
        what = quoted(choice.get("name") or choice.get("type"))
        raise unsupported("tool_choice", f"a `tool_choice` of {what}", "The client must run it.")
    if choice not in (None, "auto", "none", "required"):
        raise unsupported("tool_choice", f"a `tool_choice` of {quoted(choice)}")
    if choice == "required" and not names:
        hosted = "".join(f" The hosted tool `{name}` is left out." for name in tools.hosted)
        message = f"`tool_choice` is `required`, but there is no tool to call.{hosted}"
        raise Untranslatable("tool_choice", message)
    return _Offer(names, choice)


def _chosen(spec: Object, tools: Tools) -> str | None:
    """The name that the model knows a chosen tool by. None for a hosted tool."""
    if spec.get("type") not in TRANSLATED:
        return None
    tool = Tool.named_in(spec, spec["type"])
    name = tools.names.get(tool) or tools.names.get(tools.called(tool.name))
    if name not in tools.offered and tool.kind != SEARCH:
        message = f"`tool_choice` names {quoted(tool.name)}, which is not among the tools."
        raise Untranslatable("tool_choice", message)
    return name


def _remarks(fields: Object, conversation: ChatHistory) -> tuple[str, ...]:
    left_out = [*conversation.tools.hosted, *conversation.left_out]
    if object_at(fields, "text").get("verbosity"):
        left_out.append("text.verbosity")
    if fields.get("truncation") == "auto":
        left_out.append("truncation")
    if fields.get("access_programs"):
        left_out.append("access_programs")
    found = []
    if left_out:
        found.append(f"left out {some_of(left_out, 20)}")
    unanswered = conversation.unanswered
    if unanswered:
        found.append(f"no result for call {some_of(unanswered, _NAMED)}")
    if conversation.stray_results:
        found.append(f"no call for result {some_of(conversation.stray_results, _NAMED)}")
    if conversation.invalid_calls:
        calls = some_of(conversation.invalid_calls, _NAMED)
        found.append(f"wrapped the invalid arguments of call {calls}")
    return tuple(found)

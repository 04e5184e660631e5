"""The body of the chat request that stands for a Responses request."""

from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.jsontext import Object, object_at, string_at
from responses_relay.dialects.base import Untranslatable
from responses_relay.dialects.chat.messages import ChatHistory
from responses_relay.dialects.chat.tools import CUSTOM, FUNCTION, SEARCH, Tool, Tools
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

# A field that is in none of these sets goes on as it is: sampling, and a server's own fields.
_TRANSLATED = frozenset(
    {"instructions", "tools", "tool_choice", "parallel_tool_calls", "max_output_tokens"}
    | {"reasoning", "text", "stream", "service_tier"}
)
# These cannot change the answer, and strict servers refuse them.
_DROPPED = frozenset(
    {"store", "include", "stream_options", "truncation", "max_tool_calls", "storage_routing"}
    | {"metadata", "client_metadata", "user", "safety_identifier", "access_programs"}
    | {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
)
_REFUSED = frozenset(
    {"previous_response_id", "conversation", "background", "background_options", "prompt"}
    | {"context_management", "top_logprobs", "image", "messages"}
)
_KNOWN = _TRANSLATED | _DROPPED | _REFUSED
_LOGPROBS = "message.output_text.logprobs"
_NAMED = 3


def check(fields: Object) -> None:
    if fields.get("previous_response_id"):
        raise not_stored("previous_response_id", "`previous_response_id`")
    for key, value in fields.items():
        if key in _REFUSED and value:
            raise unsupported(key, quoted(key))
    if _LOGPROBS in (optional(fields, "include", list) or ()):
        raise unsupported("include", quoted(_LOGPROBS))
    if fields.get("n", 1) != 1:
        raise unsupported("n", "`n` above 1")
    if not optional(fields, "model", str):
        raise Untranslatable("model", "`model` is missing.", "missing_required_parameter")


def body(fields: Object, conversation: ChatHistory, changes: Object) -> bytes:
    """`changes` is `relay_chat_body`."""
    chat = _settings(fields, conversation)
    names, choice = _choice(fields.get("tool_choice"), conversation.tools)
    if names:  # Without tools, strict servers refuse these.
        parallel = optional(fields, "parallel_tool_calls", bool)
        chat |= present(tool_choice=choice, parallel_tool_calls=parallel)
    parts = [encode(_merged(chat, changes))[:-1]]
    if "messages" not in changes:
        parts += (b',"messages":[', *_messages(fields, conversation), b"]")
    if names and "tools" not in changes:
        parts += (b',"tools":', jsontext.join([conversation.tools.offered[n] for n in names]))
    if parts[0] == b"{" and len(parts) > 1:
        parts[1] = parts[1].removeprefix(b",")
    return b"".join([*parts, b"}"])


def _settings(fields: Object, conversation: ChatHistory) -> Object:
    """The chat request's fields, but for its messages and what concerns tools."""
    stream = optional(fields, "stream", bool)
    stream_options = None
    if stream:
        stream_options = {"include_usage": True}
    tier = fields.get("service_tier")
    if tier in ("auto", "default"):
        tier = None
    effort = optional(optional(fields, "reasoning", dict) or {}, "effort", str)
    passed_on = {key: value for key, value in fields.items() if key not in _KNOWN}
    return passed_on | present(
        stream=stream,
        stream_options=stream_options,
        max_tokens=fields.get("max_output_tokens"),
        reasoning_effort=conversation.effort or effort,
        response_format=_response_format(optional(fields, "text", dict) or {}),
        service_tier=tier,
    )


def _messages(fields: Object, conversation: ChatHistory) -> list[bytes]:
    """The pieces of the list, left for one join: copying a long history is most of the cost."""
    texts = (optional(fields, "instructions", str), *conversation.system)
    system = "\n\n".join(filter(None, texts))
    blocks = conversation.messages()
    if system:
        blocks = (encode({"role": "system", "content": system}), *blocks)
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


def _choice(choice: Any, tools: Tools) -> tuple[list[str], Any]:
    """The functions to offer, and the `tool_choice` among them."""
    names = list(tools.offered)
    if string_at(choice, "type") == "allowed_tools":  # Few chat servers know this form.
        allowed = {_chosen(spec, tools) for spec in objects(choice, "tools")}
        names = [name for name in names if name in allowed]
        choice = choice.get("mode")
    elif isinstance(choice, dict):
        name = _chosen(choice, tools)
        if name:
            return names, {"type": "function", "function": {"name": name}}
        what = quoted(choice.get("name") or choice.get("type"))
        raise unsupported("tool_choice", f"a `tool_choice` of {what}", "The client must run it.")
    if choice not in (None, "auto", "none", "required"):
        raise unsupported("tool_choice", f"a `tool_choice` of {quoted(choice)}")
    if choice == "required" and not names:
        hosted = "".join(f" The hosted tool `{name}` is left out." for name in tools.hosted)
        message = f"`tool_choice` is `required`, but there is no tool to call.{hosted}"
        raise Untranslatable("tool_choice", message)
    return names, choice


def _chosen(spec: Object, tools: Tools) -> str | None:
    """None for a hosted tool."""
    if spec.get("type") not in (FUNCTION, CUSTOM, SEARCH):
        return None
    tool = Tool.named_in(spec, spec["type"])
    name = tools.names.get(tool) or tools.names.get(tools.called(tool.name))
    if name not in tools.offered and tool.kind != SEARCH:
        message = f"`tool_choice` names {quoted(tool.name)}, which is not among the tools."
        raise Untranslatable("tool_choice", message)
    return name


def remarks(fields: Object, conversation: ChatHistory) -> tuple[str, ...]:
    left_out = [*conversation.tools.hosted, *conversation.left_out]
    if object_at(fields, "text").get("verbosity"):
        left_out.append("text.verbosity")
    if fields.get("truncation") == "auto":
        left_out.append("truncation")
    found = []
    if left_out:
        found.append(f"left out {_some_of(left_out, 20)}")
    unanswered = conversation.unanswered
    if unanswered:
        found.append(f"no result for call {_some_of(unanswered, _NAMED)}")
    if conversation.stray_results:
        found.append(f"no call for result {_some_of(conversation.stray_results, _NAMED)}")
    return tuple(found)


def _some_of(names: list[str], most: int) -> str:
    shown = ", ".join(names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most} more"
    return shown

"""The response object: what it repeats of the request, and its usage."""

from typing import Any

from responses_relay.api.jsontext import Object, integer_at, list_at, object_at
from responses_relay.dialects.chat.values import present

# The Open Responses specification requires each of these, whether or not the request had it.
_ECHOED: Object = {
    "model": None,
    "instructions": None,
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "service_tier": "default",
    "metadata": {},
    "safety_identifier": None,
    "prompt_cache_key": None,
}


def started(fields: Object, name: str, now: int) -> Object:
    functions = [tool for tool in list_at(fields, "tools") if tool["type"] == "function"]
    asked = object_at(fields, "reasoning")
    form = object_at(object_at(fields, "text"), "format")
    if form.get("type") == "json_schema":
        form = {"name": "response", "description": None, "strict": False} | present(**form)
    return {
        "id": f"resp_{name}",
        "object": "response",
        "created_at": now,
        "completed_at": None,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
        "usage": None,
        "store": False,
        "background": False,
        "previous_response_id": None,
        "truncation": "disabled",
        "top_logprobs": 0,
        **{key: fields.get(key, default) for key, default in _ECHOED.items()},
        "reasoning": {"effort": asked.get("effort"), "summary": asked.get("summary")},
        "text": {"format": form or {"type": "text"}},
        # The specification has no other kind of tool.
        "tools": [dict.fromkeys(("description", "parameters", "strict")) | f for f in functions],
    }


def usage(given: Object) -> Object:
    asked = _count(given, "prompt_tokens", "input_tokens")
    answered = _count(given, "completion_tokens", "output_tokens")
    counts = given | present(**object_at(given, "prompt_tokens_details"))
    cached = ("prompt_cache_hit_tokens", "cache_read_input_tokens", "num_cached_tokens")
    written = _count(counts, "cache_write_tokens", "cache_creation_input_tokens")
    details = object_at(given, "completion_tokens_details")
    thought = _count(details, "reasoning_tokens") or _count(given, "reasoning_tokens")
    return {
        "input_tokens": asked,
        "input_tokens_details": {
            "cached_tokens": _count(counts, "cached_tokens", *cached),
            "cache_write_tokens": written,
        },
        "output_tokens": answered,
        "output_tokens_details": {"reasoning_tokens": thought},
        "total_tokens": _count(given, "total_tokens") or asked + answered,
    }


def _count(holder: Any, *names: str) -> int:
    """Servers have different names for one count."""
    return next(filter(None, (integer_at(holder, name) for name in names)), 0)

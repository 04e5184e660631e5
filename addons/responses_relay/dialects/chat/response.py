"""The response object of a translated reply: what it repeats of the request, and its usage."""

from responses_relay.api.chat_outcome import ChatUsage
from responses_relay.api.jsontext import Object, list_at, object_at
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


def new_response(fields: Object, name: str, now: int) -> Object:
    """The response object at its start, with what it repeats of the request."""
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


def usage_object(counts: ChatUsage) -> Object | None:
    """A response's `usage`. Clients need every count, so one that was not reported is zero."""
    if not counts.reported:
        return None
    usage = counts.read()
    asked = usage.input or 0
    answered = usage.output or 0
    of_input: Object = {
        "cached_tokens": usage.cached or 0,
        "cache_write_tokens": usage.cache_write or 0,
    }
    if usage.long_write:
        of_input["cache_write_tokens_details"] = {"ttl_12h_tokens": usage.long_write}
    return {
        "input_tokens": asked,
        "input_tokens_details": of_input,
        "output_tokens": answered,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning or 0},
        "total_tokens": counts.total or asked + answered,
    }

"""The members of a request's objects, such as `reasoning.mode`, that chat can serve.

A chat request has no place for these objects, so an unknown member cannot be passed on as an
unknown field is. It is refused, since it may ask for anything.
"""

from typing import Any

from responses_relay.api.jsontext import Object
from responses_relay.dialects.chat.values import optional, quoted, unsupported
from responses_relay.support.text import clip

# Each member has the values that ask for what a chat server does anyway, or None if any will do.
_SERVED: dict[str, dict[str, tuple[Any, ...] | None]] = {
    "reasoning": {
        "effort": None,
        "summary": None,
        "generate_summary": None,
        "mode": ("standard",),
        "context": ("auto", "all_turns"),
    },
    "text": {"format": None, "verbosity": None},
    "image": {"context_compression": ("auto", "disabled")},
    "prompt_cache_options": {
        "mode": None,
        "ttl": None,
        "comparison_response_id": None,
        "prewarm": (False,),
    },
}


def check(holder: Object) -> None:
    """Raises `Untranslatable` for the first member that chat cannot serve."""
    for field, members in _SERVED.items():
        for key, value in (optional(holder, field, dict) or {}).items():
            served = members.get(key, ())
            if served is not None and value not in (None, {}, *served):
                name = clip(f"{field}.{key}", 100)
                raise unsupported(name, f"this value of {quoted(name)}")

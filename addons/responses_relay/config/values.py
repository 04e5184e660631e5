"""The options that apply to one exchange."""

from dataclasses import dataclass
from enum import StrEnum

from responses_relay.config import parsers
from responses_relay.config.delta_hosts import DeltaHost
from responses_relay.config.delta_hosts import parse as parse_delta_hosts
from responses_relay.config.option import option
from responses_relay.support.text import words

_TERMINAL_CODES = [
    "upstream_error",
    "jev_no_fallback",
    "empty_image_file",
    "image_file_too_large",
    "image_parse_error",
    "image_too_large",
    "image_too_small",
    "invalid_base64_image",
    "invalid_image",
    "invalid_image_format",
    "invalid_image_mode",
    "invalid_image_url",
    "unsupported_image_media_type",
]


class Policy(StrEnum):
    CLIENT = "client"
    NEVER = "never"
    ALWAYS = "always"
    LOCAL = "local"

    def __init__(self, name: str) -> None:
        self.fails_closed = name in ("never", "local")
        """The upstream must not store, so what cannot be made safe is not sent."""
        self.upstream_store = {"never": False, "always": True, "local": False}.get(name)
        """What the upstream is told, if the policy has a say."""


def json_object(text: str) -> bytes | None:
    """The object's bytes, or None for no text. The error never quotes it: it may hold a key."""
    data = text.strip().encode(errors="surrogateescape")
    if not data:
        return None
    from responses_relay.api import jsontext  # `run` reads this file before it starts its relay.

    try:
        return jsontext.scan(data).data
    except jsontext.Unparsable as error:
        raise ValueError(f'takes a JSON object such as {{"top_k": 20}}; this is {error}') from None


@dataclass(frozen=True)
class Config:
    store: Policy = option(
        "client",
        parsers.one_of(Policy),
        "Who keeps conversations: client (as each request says), never, always (the upstream) "
        "or local (the relay).",
        choices=[policy.value for policy in Policy],
        in_routes=True,
    )
    delta: bool = option(
        True,
        parsers.boolean,
        "Send only the new items when the upstream holds the rest.",
        in_routes=True,
    )
    delta_hosts: tuple[DeltaHost, ...] = option(
        [],
        parse_delta_hosts,
        "Servers besides OpenAI's that keep a parent's whole history, and so get deltas. Each is "
        "HOST, HOST:PORT or HOST:PORT/MODEL, as `responses-relay check` gives it.",
    )
    cache_key: bool = option(
        False,
        parsers.boolean,
        "Add the conversation id as prompt_cache_key when a request has none.",
        in_routes=True,
    )
    bridge: bool = option(
        False, parsers.boolean, "Carry HTTP requests over an upstream WebSocket.", in_routes=True
    )
    bridge_stored: bool = option(
        True,
        parsers.boolean,
        "With relay_bridge, carry every turn. If false, only where a socket allows a delta.",
    )
    chat: bool = option(
        False,
        parsers.boolean,
        "Serve /responses from the upstream's /chat/completions.",
        in_routes=True,
    )
    chat_fallback: bool = option(
        False,
        parsers.boolean,
        "Use /chat/completions for a model that /responses will not serve.",
    )
    chat_body: bytes | None = option(
        None,
        json_object,
        'A JSON object, such as {"top_k": 20}, to merge into each translated request. '
        "null removes a field.",
    )
    petals: str | None = option(
        None,
        parsers.http_url,
        "A Petals server that answers chat completions, as http(s)://HOST/api/v1/generate.",
        in_routes=True,
    )
    terminal_codes: frozenset[str] = option(
        _TERMINAL_CODES,
        words,
        "Error codes or types that a retry cannot cure, such as invalid_image,bad_prompt.",
    )
    failure_ttl: int = option(
        120,
        parsers.whole_number,
        "Seconds that a terminal failure waits for its retry. A whole number; 0 is off.",
    )
    retry: float | None = option(
        None,
        parsers.optional(parsers.seconds),
        "Send a turn again for this long while the upstream is busy. Seconds, or a time such as "
        "10m; 0 is off.",
        flag="--retry SECONDS",
    )
    max_event: int = option(
        "16m", parsers.size, f"Largest stream event that is parsed. {parsers.SIZE_FORM}"
    )
    max_request: int = option(
        "64m",
        parsers.size,
        f"Largest request or JSON reply that is parsed, after decompression. {parsers.SIZE_FORM}",
    )
    resends: bool = True
    """False where the host cannot send a request twice. This is no option."""

"""The options that apply to one exchange."""

from dataclasses import dataclass
from enum import StrEnum

from responses_relay.config.delta_hosts import DeltaHost

TERMINAL_CODES = (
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
)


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


@dataclass(frozen=True)
class Config:
    store: Policy = Policy.CLIENT
    delta: bool = True
    delta_hosts: tuple[DeltaHost, ...] = ()
    cache_key: bool = False
    bridge: bool = False
    bridge_stored: bool = True
    """If False, the bridge opens a socket only where that alone would allow a delta."""
    chat: bool = False
    chat_fallback: bool = False
    chat_body: bytes | None = None
    """A JSON object."""
    petals: str | None = None
    terminal_codes: frozenset[str] = frozenset(TERMINAL_CODES)
    failure_ttl: int = 120
    max_event: int = 16 * 1024**2
    max_request: int = 64 * 1024**2
    resends: bool = True
    """False where the host cannot send a request twice."""

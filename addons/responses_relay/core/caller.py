"""Who is asking. Every key in the relay's state starts with a caller's digest.

The conversation store is keyed by it, so how it is computed is part of that format.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import parse_qsl

from responses_relay.core import credentials
from responses_relay.core.credentials import Headers
from responses_relay.core.wire.endpoints import bare_path, stored_response_at
from responses_relay.core.wire.jsontext import digest

# The endings also catch gateways' own names, such as x-goog-api-key.
_IDENTIFYING = re.compile(
    r"(?!proxy-).*(authorization|api-?key|subscription-key|auth-token)"
    r"|chatgpt-account-id|openai-organization|openai-project"
)
# These say what to fetch of a stored response, not who is asking.
_PAGING = {"after", "before", "include", "include[]", "include_obfuscation", "limit", "order"}
_STREAMING = {"starting_after", "stream"}
# Subagents share a session but not a thread.
_CONVERSATION_HEADERS = ("thread-id", "session-id", "session_id")


@dataclass(frozen=True)
class Caller:
    digest: bytes
    conversation: str | None = None
    _target: str = field(default="", repr=False)
    _headers: Headers = field(default=(), repr=False)

    @classmethod
    def of(cls, origin: str, target: str, headers: Sequence[tuple[str, str]]) -> "Caller":
        lowered = [(name.lower(), value) for name, value in headers]
        stored = stored_response_at(target)
        query = parse_qsl(
            target.partition("?")[2], keep_blank_values=True, errors="surrogateescape"
        )
        identity = [
            origin,
            stored.base if stored else bare_path(target),
            sorted(pair for pair in query if pair[0] not in _PAGING | _STREAMING),
            sorted((h for h in lowered if _IDENTIFYING.fullmatch(h[0])), key=lambda h: h[0]),
        ]
        named = dict(lowered)
        own_id = next((named[name] for name in _CONVERSATION_HEADERS if named.get(name)), None)
        return cls(digest(identity), own_id, target, lowered)

    def redact(self, text: str) -> str:
        """`text` without this caller's credentials, which upstreams quote in their errors."""
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text

    @cached_property
    def _secrets(self) -> list[str]:
        return credentials.secrets(self._target, self._headers)

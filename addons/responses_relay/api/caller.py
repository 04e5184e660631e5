"""Who is asking. Every key in the relay's state starts with a caller's digest.

The conversation store is keyed by it, so how it is computed is part of that format.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import parse_qsl

from responses_relay.api import credentials
from responses_relay.api.credentials import CredentialKind, HeaderNames, Headers
from responses_relay.api.endpoints import bare_path, stored_response_at
from responses_relay.api.jsontext import digest
from responses_relay.support.text import clip, inert

MAX_NAME = 100
# These say what to fetch of a stored response, not who is asking.
FETCHING = frozenset(
    {"after", "before", "include", "include[]", "include_obfuscation", "limit", "order"}
    | {"starting_after", "stream"}
)
_SELECTS_MODEL = "azureml-model-deployment"
# Subagents share a session but not a thread.
_CONVERSATION_HEADERS = ("thread-id", "session-id", "session_id")
_ADDRESS = re.compile(r"[\d.]+|.*:.*")
_NAME = re.compile(r"[\w.-]+", re.ASCII)
_EARLIER_HEADERS = re.compile(
    r"(?!proxy-).*(authorization|api-?key|subscription-key|auth-token)"
    r"|chatgpt-account-id|openai-organization|openai-project"
)


@dataclass(frozen=True)
class Caller:
    digest: bytes
    conversation: str | None = None
    _origin: str = field(default="", repr=False)
    _target: str = field(default="", repr=False)
    headers: Headers = field(default=(), repr=False)
    _more: HeaderNames = field(default=frozenset(), repr=False)

    @classmethod
    def of(
        cls, origin: str, target: str, headers: Headers, more: HeaderNames = frozenset()
    ) -> "Caller":
        lowered = [(name.lower(), value) for name, value in headers]
        query = [pair for pair in _query(target) if pair[0] != "beta"]
        naming = _naming_headers(lowered, query, more)
        # The version keeps every digest apart from every `earlier_digest`.
        identity = [2, origin, _base(target), query, _by_name(naming)]
        return cls(digest(identity), _conversation_in(lowered), origin, target, lowered, more)

    @property
    def name(self) -> str:
        """A short name for logs and reports, which gives nothing away.

        Its first letter keeps a spreadsheet from reading a number.
        """
        return f"c{self.digest[:4].hex()}"

    @cached_property
    def earlier_digest(self) -> bytes:
        """The key of conversations that were stored when fewer headers named a caller.

        Several callers may share it, so nothing new is ever written under it.
        """
        naming = _by_name([h for h in self.headers if _EARLIER_HEADERS.fullmatch(h[0])])
        return digest([self._origin, _base(self._target), _query(self._target), naming])

    @cached_property
    def upstream(self) -> str:
        """The URL that is asked, without its port and query."""
        address, _, named_host = self._origin.partition(" ")
        scheme, _, authority = address.partition("://")
        host = authority.rpartition(":")[0]
        if _ADDRESS.fullmatch(host):  # In transparent mode only the Host header has the name.
            host = named_host or host
        return f"{scheme}://{host.lower()}{_base(self._target)}"

    @cached_property
    def base_url(self) -> str:
        """The base URL of the server that is asked, with its port and without its query.

        A Host header names that server only where a certificate has to bear the name out.
        """
        address, _, named_host = self._origin.partition(" ")
        scheme, _, authority = address.partition("://")
        host, _, port = authority.rpartition(":")
        if scheme == "https" and _ADDRESS.fullmatch(host) and _NAME.fullmatch(named_host):
            host = named_host
        if ":" in host:
            host = f"[{host}]"
        return f"{scheme}://{host}:{port}{_base(self._target).rpartition('/')[0]}"

    def redact(self, text: str) -> str:
        """`text` without this caller's credentials, which upstreams quote in their errors."""
        return credentials.redacted(text, self.secrets)

    @cached_property
    def secrets(self) -> list[str]:
        return self.secrets_with(b"")

    def secrets_with(self, body: bytes) -> list[str]:
        return credentials.secrets(self._target, self.headers, self._more, body)


def shown(caller: Caller, text: str | None, limit: int = MAX_NAME) -> str | None:
    """Text from traffic, made fit for a log line."""
    if not text:
        return None
    text = caller.redact(text)
    if len(text) <= limit and text.isprintable():  # As nearly all are.
        return text
    return clip(inert(clip(text, limit)), limit)


def _naming_headers(headers: Headers, query: Headers, more: HeaderNames) -> Headers:
    """The headers that say who is asking."""
    pairs = [*headers, *query]
    kinds = {name: credentials.kind_of(name, more) for name, _ in pairs}
    has_key = any(kinds[name] is CredentialKind.KEY for name, value in pairs if value)
    naming = [CredentialKind.KEY, CredentialKind.ACCOUNT]
    if not has_key:
        # What changes as it is used names a caller only when no key does.
        naming.append(CredentialKind.CHANGING)
    return [
        (name, value) for name, value in headers if kinds[name] in naming or name == _SELECTS_MODEL
    ]


def _conversation_in(headers: Headers) -> str | None:
    values = dict(headers)
    for name in _CONVERSATION_HEADERS:
        if values.get(name):
            return values[name]
    return None


def _base(target: str) -> str:
    stored = stored_response_at(target)
    if stored:
        return stored.base
    return bare_path(target)


def _query(target: str) -> list[tuple[str, str]]:
    pairs = parse_qsl(target.partition("?")[2], keep_blank_values=True, errors="surrogateescape")
    return sorted(pair for pair in pairs if pair[0] not in FETCHING)


def _by_name(headers: Headers) -> Headers:
    """The values of a repeated header keep their order, which a server may go by."""
    return sorted(headers, key=lambda header: header[0])

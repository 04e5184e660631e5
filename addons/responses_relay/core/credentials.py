"""Finding the credentials in a message's headers and query."""

import re
from collections.abc import Callable, Sequence
from urllib.parse import unquote, unquote_plus

type Headers = Sequence[tuple[str, str]]
type Replace = Callable[[str], str]

# A shorter value, such as the "EMPTY" that local servers are given, is likely an ordinary word.
MIN_SEARCHED = 8

_SECRET_NAME = re.compile(
    r"auth(?!enticate)|key(?![a-z])|token(?!s)|secret|passw|credential|signature|assertion|jwt"
    r"|^(sig|code|chatgpt-account-id|openai-organization|openai-project|sec-websocket-protocol)$",
    re.IGNORECASE,
)
_NOT_SECRET = {"sec-websocket-key", "idempotency-key"}
_SCHEME = re.compile(r"(?:bearer|basic|token) +", re.IGNORECASE)
_COOKIE = re.compile(r'(^|; *)([^;=]*="?)?([^;]*?)(?="? *(?:;|$))')
_PARAMETER = re.compile(r"(?<=[?&])([^=&]+)=([^&]+)")


def replace_in_header(name: str, value: str, replace: Replace) -> str:
    name = name.lower()
    if name in ("cookie", "set-cookie"):
        return _COOKIE.sub(
            lambda m: m[1] + (m[2] or "") + (m[3] and replace(m[3])),
            value,
            count=1 if name == "set-cookie" else 0,  # The rest are its attributes.
        )
    if not value or name in _NOT_SECRET or not _SECRET_NAME.search(name):
        return value
    scheme = match[0] if (match := _SCHEME.match(value)) else ""
    return scheme + replace(value[len(scheme) :])


def replace_in_target(target: str, replace: Replace) -> str:
    return _PARAMETER.sub(
        lambda m: f"{m[1]}={replace(m[2])}" if _SECRET_NAME.search(unquote(m[1])) else m[0], target
    )


def secrets(target: str, headers: Headers) -> list[str]:
    """The credentials worth looking for in other text, in each spelling, longest first."""
    found: set[str] = set()

    def collect(secret: str) -> str:
        found.update((secret, unquote(secret), unquote_plus(secret), secret.replace("/", "\\/")))
        return secret

    replace_in_target(target, collect)
    for name, value in headers:
        replace_in_header(name, value, collect)
    return sorted((s for s in found if len(s) >= MIN_SEARCHED), key=len, reverse=True)

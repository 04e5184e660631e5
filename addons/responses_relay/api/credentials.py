"""What a credential is, and where one stands in a message's headers, target and body.

The caller's digest, the recorder and the log all go by this one definition.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache, partial
from urllib.parse import unquote, unquote_plus

from responses_relay.api.secret_names import Secrecy, secrecy_of
from responses_relay.support.search import occurrences, replaced, search

type Headers = Sequence[tuple[str, str]]
type Replace = Callable[[str], str]
type HeaderNames = frozenset[str]
"""The user's further credential headers, in lower case."""


class CredentialKind(Enum):
    KEY = auto()
    ACCOUNT = auto()
    """It says whose bill a request goes on, and many callers may share it."""
    CHANGING = auto()
    """It changes as it is used: a cookie, or the signature of one request."""


class PlainName(str):
    """A value that reads as words, in a place that may hold either a name or a secret.

    It is replaced in that place and in errors. In a conversation it is part of the text.
    """

    __slots__ = ()


PLACEHOLDER = re.compile(r"redacted-[0-9a-f]{16}")
"""What a recording holds in place of a credential."""
CREDENTIAL = "<credential>"
"""What stands for any credential or placeholder where two requests are compared."""

_ACCOUNT = re.compile(r"chatgpt-account-id|openai-organization|openai-project")
_CHANGING = re.compile(r"(set-)?cookie|signature(-input)?|dpop|.*[cx]srf.*")
_KEY = re.compile(
    r"auth(?!enticate)|key(?![a-z])|token(?!s)|secret|passw|credential|signature|assertion|jwt"
    r"|^(sig|code|x-bf-vk|sec-websocket-protocol)$"
)
# Named like keys, but made up for each request.
_LABEL = re.compile(r"idempoten|dedup|nonce|(^|-)(trace|correlation|request)-key|sec-websocket-key")

_SCHEME = re.compile(r"(?:bearer|basic|token) +", re.IGNORECASE)
_COOKIE = re.compile(r'(^|; *)([^;=]*+="?)?([^;]*[^;" ])?')
_PARAMETER = re.compile(r"(?<=[?&])([^=&?]++)=([^&]+)")
# In running text, a URL ends at a space, a quote or a terminal's escape.
_PARAMETER_IN_TEXT = re.compile(r'(?<=[?&])([^=&?\s]++)=([^&\s"\x1b]+)')
# A header in a message's head, as Python writes bytes.
_QUOTED_HEADER = re.compile(r"(?<=\\n)([\w.-]++): *+(.+?)(?=\\[rn]|$)")
# A URL's user and password, or a part of its path that is long and neither words nor a number.
_IN_URL = re.compile(r"(?<=/)(?:[^/?@]+(?=@)|(?=[a-z_-]*[\dA-Z])[\w=+%~-]{20,}(?=\\?/|\?|$))")

# Inside a JSON string every quote is escaped, so these match only real members. No parser is
# needed, and they serve streams, socket messages and broken JSON alike.
_STRING = rb'"((?:[^"\\]++|\\.)*+)"'
_MEMBER = re.compile(rb'"([\w-]{6,40}+)"\s{0,64}+:\s{0,64}+(?=["{\[])')
_VALUE = re.compile(_STRING)
# It matches a string with no value too, so that no search begins inside one.
_PAIR = re.compile(rb"%b(?:\s*+:\s*+%b)?" % (_STRING, _STRING))
_BRACE = re.compile(rb'[^"{}]*+(?:%b|(?P<brace>[{}]))' % _STRING)
_FLAT = re.compile(rb'\{(?:[^"{}\[]++|%b)*+\}|\[(?:[^"\[\]]++|%b)*+\]' % (_STRING, _STRING))
# A function may have a parameter that is named like a credential.
_SCHEMA = re.compile(rb'"(\$ref|description)"|"type"\s*:\s*"(object|string|array|bool|int|number)')
_SECRET_FIELD = re.compile(
    rb"authorization|.*(api|access|secret|private)[_-]?key(_id)?|.*_secret|.*credentials?"
    rb"|(.*_)?(access|ad|api|auth|bearer|refresh|session)_token",
    re.IGNORECASE,
)
# A field of a multipart form, and one of a form that is written like a query.
_IN_MULTIPART = re.compile(rb'; name="([\w-]{6,40})"\r\n(?:[^\r\n]{1,200}\r\n)?\r\n([^\r\n]+)')
_IN_URLENCODED = re.compile(rb"(?:\A|&)([\w-]{6,40})=([^&]+)")
_URLENCODED = re.compile(rb"[\w%.\[\]-]+=[!#-~]*+")
# The members of these have names that the user or the model chose.
_USERS_OWN = (b"variables", b"metadata", b"arguments")
_HEADERS = (b"headers", b"extra_headers", b"default_headers")
_PLAIN_HEADER = re.compile(
    rb"accept|content-type|user-agent|retry-after.*|x-(codex|ratelimit)-.*", re.IGNORECASE
)

# A shorter value, such as the "EMPTY" that local servers are given, is never looked for in text.
_MIN_SEARCHED = 8
_PIECE = re.compile(r"[\w-]{8,}", re.ASCII)
_WORDS = re.compile(r"(?!sk-|(?i:.*secret))(\w[a-z_-]{,11}|[A-Z_-]{,12})|(sk-)?no-key-required")
# What stands between the punctuation of a name: words with perhaps a number, a number, or "k8s".
_NAME_PART = re.compile(
    r"\d{,4}([^\W\dA-Z]{1,20}|[A-Z]{1,20}"
    r"|([a-z]{2,20}|[A-Z]{2,4})?([A-Z][a-z]{2,20})+[A-Z]{,4})\d{,4}"
    r"|\d{1,13}|\w{1,4}"
)
# A run of consonants, or the start of a UUID.
_UNSPEAKABLE = re.compile(r"[b-df-hj-np-tv-xz]{7}|[\da-f]{8}-[\da-f]{4}-", re.IGNORECASE)
_RANDOM = re.compile(r"[!-~]{8,}")
_OPAQUE = re.compile(r"(?!\d+$)[\w+/=-]{16,}")
_NUMBER = re.compile(r"[\d.+-]+")
_PATH_OR_URL = re.compile(r"(~|\.{,2})/[\w.-]++/|\.{1,2}/|[A-Za-z]:\\|[a-z][a-z\d+]*+://")
_LONGEST_NAME = 100
_FOR_HTML = {ord(mark): f"\\u{ord(mark):04x}" for mark in "&<>"}
_REDACTED = "[redacted]"


@lru_cache(1024)
def kind_of(name: str, more: HeaderNames = frozenset()) -> CredentialKind | None:
    """What sort of credential a header or query parameter of this name may hold, if any.

    A caller's digest goes by this, so it errs on the side of a key, and it must not change.
    """
    name = name.lower()
    if name in more:
        return CredentialKind.KEY
    if _ACCOUNT.fullmatch(name):
        return CredentialKind.ACCOUNT
    if _CHANGING.fullmatch(name):
        return CredentialKind.CHANGING
    if _KEY.search(name) and not _LABEL.search(name):
        return CredentialKind.KEY
    return None


def holds_credential(name: str, more: HeaderNames = frozenset()) -> bool:
    """Whether a header or query parameter is kept out of recordings, logs and comparisons."""
    kind = kind_of(name, more)
    if kind is not CredentialKind.KEY or name.lower() in (*more, "sec-websocket-protocol"):
        return kind is not None
    return secrecy_of(name) is not Secrecy.NONE


def is_secret(name: str, value: str) -> bool:
    """Whether a variable's value is a secret, and one that no text would have by chance."""
    secrecy = secrecy_of(name)
    if secrecy is Secrecy.NONE or len(value) < _MIN_SEARCHED or _NUMBER.fullmatch(value):
        return False
    is_place = _PATH_OR_URL.match(value)
    if secrecy is Secrecy.CERTAIN:
        return not (is_word(value) or (is_place and reads_as_name(value)))
    return is_random(value) and not is_place


def is_random(value: str) -> bool:
    return bool(_RANDOM.fullmatch(value)) and not reads_as_name(value)


def replace_in_header(name: str, value: str, replace: Replace, more: HeaderNames) -> str:
    def in_cookie(cookie: re.Match[str]) -> str:
        separator, label, secret = cookie.groups("")
        if not secret:
            return cookie[0]
        return separator + label + replace(_marked(secret))

    if name.lower() == "cookie":
        return _COOKIE.sub(in_cookie, value)
    if name.lower() == "set-cookie":
        return _COOKIE.sub(in_cookie, value, count=1)  # The rest are its attributes.
    if not holds_credential(name, more):
        return _unless_opaque(name, value, replace)
    if name.lower() in more or secrecy_of(name) is Secrecy.CERTAIN:
        return _after_scheme(value, replace)
    if value and kind_of(name) is CredentialKind.ACCOUNT and reads_as_name(value):
        return replace(PlainName(value))
    return _key_or_name(value, replace)


def _unless_opaque(name: str, value: str, replace: Replace) -> str:
    """Under a name that only sounds like a key, what looks like one is replaced in that place."""
    if not kind_of(name):
        return value
    if _SCHEME.match(value):
        return _after_scheme(value, replace)
    if _OPAQUE.fullmatch(value) and is_random(value):
        return replace(PlainName(value))
    return value


def _key_or_name(value: str, replace: Replace) -> str:
    """Replace a value that may be a key or a name. After a scheme such as Bearer, it is a key."""
    if not value or _SCHEME.match(value):
        return _after_scheme(value, replace)
    return replace(_marked(value))


def _marked(value: str) -> str:
    if reads_as_name(value) and "secret" not in value.lower():
        return PlainName(value)
    return value


def reads_as_name(value: str) -> bool:
    """Whether this is made of words and small numbers, as a random value is not."""
    if len(value) > _LONGEST_NAME or value.startswith("sk-") or _UNSPEAKABLE.search(value):
        return False
    return all(map(_NAME_PART.fullmatch, re.findall(r"[^\W_]+", unquote(value))))


def _after_scheme(value: str, replace: Replace) -> str:
    if not value:
        return value
    scheme = _SCHEME.match(value)
    if scheme:
        return scheme[0] + replace(value[scheme.end() :])
    return replace(value)


def replace_in_target(target: str, replace: Replace) -> str:
    return _PARAMETER.sub(partial(_in_parameter, replace), target)


def _in_parameter(replace: Replace, parameter: re.Match[str]) -> str:
    name, value = parameter.groups()
    if not holds_credential(unquote(name)):
        return parameter[0]
    if secrecy_of(unquote(name)) is not Secrecy.CERTAIN:
        value = _marked(value)
    return f"{name}={replace(value)}"


def replace_in_body(data: bytes, replace: Replace) -> bytes:
    """JSON text with `replace` applied to a hosted tool's credentials, and a gateway's."""
    return replaced(data, _edits(data, replace))


def replace_in_form(data: bytes, replace: Replace) -> bytes:
    """A form with `replace` applied to a gateway's credentials. Any other body is left as it is."""
    fields: Iterable[re.Match[bytes]] = ()
    if data.startswith(b"--"):
        fields = search(_IN_MULTIPART, data, longest=8200)
    elif _URLENCODED.fullmatch(data):
        fields = _IN_URLENCODED.finditer(data)
    edits = (
        (*field.span(2), _after_scheme(field[2].decode(errors="replace"), replace).encode())
        for field in fields
        if _SECRET_FIELD.fullmatch(field[1])
    )
    return replaced(data, edits)


def _edits(data: bytes, replace: Replace) -> Iterator[tuple[int, int, bytes]]:
    for name, value, is_users_own in _secret_strings(data):
        with suppress(ValueError):
            text = json.loads(b'"%b"' % value[value.re.groups], strict=False)
            own_name = value[1] if value.re is _PAIR else name
            if is_users_own and not _is_key(own_name.decode(errors="replace"), text):
                continue
            if name == b"server_url":
                new = replace_in_target(_IN_URL.sub(lambda m: replace(m[0]), text), replace)
            elif name in _HEADERS and value.re is _PAIR:
                new = _in_listed_header(value[1].decode(errors="replace"), text, replace)
            else:
                new = _after_scheme(text, replace)
            if new != text:
                start, end = value.span(value.re.groups)
                yield start, end, json.dumps(new)[1:-1].encode()


def _is_key(name: str, value: str) -> bool:
    """Whether what a user gave under a name of their own choice is a key, and not words."""
    scheme = _SCHEME.match(value)
    if scheme:
        value = value[scheme.end() :]
    return bool(_RANDOM.fullmatch(value)) and is_secret(name, value)


def _in_listed_header(name: str, value: str, replace: Replace) -> str:
    """Replace the value of a header that a body lists. Any of those may hold a credential."""
    if secrecy_of(name) is Secrecy.CERTAIN:
        return _after_scheme(value, replace)
    return _key_or_name(value, replace)


def _secret_strings(data: bytes) -> Iterator[tuple[bytes, re.Match[bytes], bool]]:
    """The strings that may hold a credential.

    Each comes as its member's name, a match whose last group it is, and whether it stands in an
    object of the user's own.
    """
    own_until = 0
    for member in search(_MEMBER, data, longest=200):
        name = member[1]
        start = member.end()
        is_users_own = start < own_until
        if name in _USERS_OWN and not is_users_own and data.startswith(b"{", start):
            own_until = _end_of_object(data, start)
        if not _may_hold_secret(name):
            continue
        value = _VALUE.match(data, start)
        if value:
            yield name, value, is_users_own
            continue
        flat = _FLAT.match(data, start)
        if not flat or _SCHEMA.search(flat[0]):
            continue
        for pair in _PAIR.finditer(data, flat.start(), flat.end()):
            if pair[2] is None or (name == b"domain_secrets" and pair[1] != b"value"):
                continue
            if not _PLAIN_HEADER.fullmatch(pair[1]):
                yield name, pair, is_users_own


def _end_of_object(data: bytes, start: int) -> int:
    depth = 0
    position = start
    while token := _BRACE.match(data, position):
        position = token.end()
        if token["brace"]:
            depth += 1 if token["brace"] == b"{" else -1
        if not depth:
            return position
    return len(data)


@lru_cache(1024)
def _may_hold_secret(name: bytes) -> bool:
    holders = (b"server_url", b"domain_secrets", *_HEADERS)
    return name in holders or bool(_SECRET_FIELD.fullmatch(name))


def secrets(target: str, headers: Headers, more: HeaderNames, body: bytes) -> list[str]:
    """The `spellings` of a request's credentials."""
    found: list[str] = []

    def collect(secret: str) -> str:
        found.append(secret)
        return secret

    replace_in_target(target, collect)
    for name, value in headers:
        replace_in_header(name, value, collect, more)
    if body:
        replace_in_body(body, collect)
    return spellings(found)


def sound_alikes(headers: Headers) -> list[str]:
    """The `spellings` of values whose headers only sound like keys.

    Recordings of earlier releases have placeholders for them.
    """
    return spellings(
        PlainName(value) for name, value in headers if kind_of(name) and not holds_credential(name)
    )


def spellings(found: Iterable[str]) -> list[str]:
    """How these credentials may be quoted in other text, longest first."""
    return list(spelt_credentials(found))


def spelt_credentials(found: Iterable[str]) -> dict[str, str]:
    """Each of the `spellings`, with the credential that it spells."""
    quoted: dict[str, str] = {}
    # A value that is both a key and a name is a key.
    for secret in sorted(found, key=lambda secret: isinstance(secret, PlainName)):
        password = secret.rpartition(":")[2]
        plain = [secret, unquote(secret), unquote_plus(secret), password]
        # A call's arguments are JSON inside JSON, so they are escaped twice.
        escaped = _escaped(secret)
        twice = [again for once in escaped for again in _escaped(once)]
        for spelling in (*plain, *escaped, *twice):
            if len(spelling) >= _MIN_SEARCHED:
                quoted.setdefault(type(secret)(spelling), secret)
    return {spelling: quoted[spelling] for spelling in sorted(quoted, key=len, reverse=True)}


def _escaped(text: str) -> set[str]:
    """The text inside a JSON string, as Python, JavaScript, PHP and Go write it."""
    escaped = json.dumps(text)[1:-1]
    in_unicode = json.dumps(text, ensure_ascii=False)[1:-1]
    return {escaped, in_unicode, escaped.replace("/", "\\/"), in_unicode.translate(_FOR_HTML)}


def redacted(text: str, found: Iterable[str]) -> str:
    for secret in found:
        text = text.replace(secret, _REDACTED)
    return text


def redacted_pieces(text: str, found: Sequence[str]) -> str:
    """As `redacted`, for text whose lines may have been wrapped or cut inside a credential."""
    keys = "\n".join(secret for secret in found if not is_word(secret))
    return _PIECE.sub(
        lambda piece: _REDACTED if piece[0] in keys else piece[0], redacted(text, found)
    )


def redacted_requests(text: str, more: HeaderNames = frozenset()) -> str:
    """Text less the credentials of any URL or request head that it quotes, found by their names."""

    def hide(secret: str) -> str:
        return _REDACTED

    def in_header(header: re.Match[str]) -> str:
        name, value = header.groups()
        return header[0].removesuffix(value) + replace_in_header(name, value, hide, more)

    return _QUOTED_HEADER.sub(in_header, _PARAMETER_IN_TEXT.sub(partial(_in_parameter, hide), text))


def replace_in_text(data: bytes, found: Iterable[str], replace: Replace) -> bytes:
    for secret in found:
        quoted = secret.encode(errors="replace")
        spans = list(occurrences(quoted, data))
        if spans:
            new = replace(secret).encode()
            data = replaced(data, ((start, start + len(quoted), new) for start in spans))
    return data


def is_word(secret: str) -> bool:
    """Whether a conversation may use this as a word: a name, or a dummy key such as "anything"."""
    return isinstance(secret, PlainName) or bool(_WORDS.fullmatch(secret))

"""Secrets in a conversation's own text, such as those of a `.env` that a tool has printed.

One is known by its shape, or as the value of a variable whose name says that it is a secret.
"""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from heapq import merge

from responses_relay.api import credentials
from responses_relay.api.credentials import CREDENTIAL, PLACEHOLDER
from responses_relay.api.secret_names import Secrecy, secrecy_of
from responses_relay.support.search import search

type Span = tuple[int, int]

# The patterns read plain text and JSON text alike, however often that has been escaped.
# Each row has how a key starts, and its rest. A start has a fixed length, holds no other start, and
# ends in a literal character, the rarer the better.
_KEY_SHAPES = {
    rb"sk-": rb"[\w-]{20,4000}",  # OpenAI, Anthropic, OpenRouter and many others
    rb"[rs]k_(?:live|test)_": rb"\w{16,250}",  # Stripe
    rb"whsec_": rb"[\w+/=]{24,100}",  # Stripe
    rb"gh[opsru]_": rb"\w{30,250}",
    rb"github_pat_": rb"\w{30,250}",
    rb"glpat-": rb"[\w-]{20,250}",
    rb"A[KS]I": rb"A[A-Z\d]{16}(?![\w+/])",  # AWS
    rb"AI": rb"za[\w-]{35}(?![\w-])",  # Google
    rb"ya29\.": rb"[\w-]{20,4000}",  # Google
    rb"GOCSPX-": rb"[\w-]{20,50}",  # Google
    rb"x(?:ox[abeprs]|app)-": rb"\d[\w-]{10,250}",  # Slack
    **dict.fromkeys((b"hf_", b"gsk_", b"npm_", b"xai-", b"pplx-"), rb"[A-Za-z\d]{30,100}"),
    rb"pypi-": rb"AgE[\w-]{50,1000}",
    rb"lsv2_": rb"[a-z]{2}_\w{32,100}",
    rb"SG\.": rb"[\w-]{16,50}\.[\w-]{16,100}",
    rb"eyJ": rb"[\w-]{8,1000}+\.eyJ[\w-]{8,8000}+\.[\w-]{8,1500}",  # A signed JSON Web Token
}
_KEY = re.compile(b"|".join(start + rest for start, rest in _KEY_SHAPES.items()))
# The first letters of keys are common, and `re` is slow to stop at each. So this finds the last
# character of a start, and looks back from there. Its group is the whole start.
_KEY_START = re.compile(
    b"|".join(b"%b(?<=(%b))" % (re.escape(start[-1:]), start) for start in _KEY_SHAPES)
)
# A word also begins after an escape, as JSON, a URL or a terminal has them.
_WORD_START = re.compile(
    rb"(?<![\w-])|(?<=\\[nrt])|(?<=\\u00[\da-f]{2})|(?<=%3[Dd]|%20)|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)"
)
_SLUG = re.compile(rb"sk(?:-[a-z]{1,12}+){3,}+")
_LINE_BREAK = rb"(?:\s|\\{1,8}[nr]){1,40}+"
_KEY_LINE = rb"(?:[A-Za-z\d+/=]|\\{1,8}/){%d,8000}+"
_PRIVATE_KEY = re.compile(
    rb"PRIVATE KEY-----%b(%b(?:%b%b){0,200}(?:%b%b(?=%b-----))?)"
    % (
        *(_LINE_BREAK, _KEY_LINE % 32),
        *(_LINE_BREAK, _KEY_LINE % 32),
        *(_LINE_BREAK, _KEY_LINE % 1, _LINE_BREAK),
    )
)
_URL_PASSWORD = re.compile(rb':\\?/\\?/[^\s:/@"\\]{0,100}+:([^\s/@"\\]{1,200}+)@')
# The value of `NAME=value`, as in a `.env`. One that goes on in a bracket is a program's.
_ASSIGNED = re.compile(
    rb"""=(?<=[A-Z\d]=)(?:\\{0,8}["'])?+([\w+/=.~!#%&*@^:$-]{6,4000}+)(?![(\[{]|\\{1,8}[/u])"""
)
_NAME_BEFORE = re.compile(r"(?<![A-Z\d_])[A-Z\d_]++$")
_LONGEST_NAME = 100
_LONGEST_MATCH = 16_000
_NOT_A_VALUE = re.compile(r"[$%{<\[*]|(.)\1*$")
"""The start of a reference to a variable, or of something that stands in for its value."""
_DUMMY = re.compile(
    r"password\d{,3}|secret|change.?(me|this|it)|example|default|disabled|enabled|required|unused"
    r"|postgres(ql)?|mysql|mariadb|ollama|lm-studio|localhost|develop(ment)?|testing|placeholder"
    r"|anything|not.?(needed|set|used)|(test|dummy|fake).?(key|token|pass(word)?)|123456\d*"
    r"|production|staging|bearer|admin\w{,8}|undefined",
    re.IGNORECASE,
)
_PLACE = re.compile(r"[~.]{,2}/|\w++://")
_VALUE = re.compile(r"""[^\s"'\\]*""")
_UNSET = ("", "None", "null", "undefined")
_VARIABLE_BEFORE = re.compile(r"""(?<!\w)(\w++)\\*["']? ?[=:] ?\\*["']?$""")


@dataclass(frozen=True)
class KnownSecrets:
    """The secrets among some variables' values."""

    values: tuple[str, ...] = ()
    """These are secrets wherever they stand."""
    stand_ins: frozenset[str] = frozenset()
    """The words, numbers and dummies that other variables for secrets hold.

    A text may have them by chance, so they count as secrets only in `NAME=value`.
    """

    @classmethod
    def among(cls, variables: Iterable[tuple[str, str]]) -> "KnownSecrets":
        values = []
        stand_ins = set()
        for name, value in variables:
            value = value.strip()
            values += [value[start:end] for start, end in _url_passwords(_by_character(value))]
            if credentials.is_secret(name, value) and not _DUMMY.fullmatch(value):
                values.append(value)
            elif secrecy_of(name) is Secrecy.CERTAIN and not _PLACE.match(value):
                stand_ins.add(value)
        return cls(tuple(dict.fromkeys(values)), frozenset(stand_ins))

    @cached_property
    def spellings(self) -> list[str]:
        return credentials.spellings(self.values)


def spans_in(text: str | bytes, stand_ins: frozenset[str] = frozenset()) -> Iterator[Span]:
    """Where secrets stand that are known by their shape, in order and with no overlap."""
    data = _by_character(text) if isinstance(text, str) else text
    private_keys = (key.span(1) for key in search(_PRIVATE_KEY, data, _LONGEST_MATCH))
    found = (_keys(data), private_keys, _url_passwords(data), _assignments(data, stand_ins))
    position = 0
    for start, end in merge(*found, key=lambda span: (span[0], -span[1])):
        if start >= position:
            position = end
            yield start, end


def _by_character(text: str) -> bytes:
    """The text with one byte for each character, so that a place in it is the same in both."""
    return text.encode("ascii", errors="replace")


def _keys(data: bytes) -> Iterator[Span]:
    position = 0
    for found in search(_KEY_START, data, longest=1):
        start = found.start(found.lastindex or 0)
        key = _KEY.match(data, start) if start >= position else None
        if key is None:
            continue
        position = key.end()
        if _WORD_START.match(data, start) and not _SLUG.fullmatch(key[0]):
            yield key.span()


def _url_passwords(data: bytes) -> Iterator[Span]:
    for url in search(_URL_PASSWORD, data, _LONGEST_MATCH):
        password = url[1].decode(errors="replace")
        if credentials.is_secret("password", password) and _is_value(password):
            yield url.span(1)


def _assignments(data: bytes, stand_ins: frozenset[str]) -> Iterator[Span]:
    for found in search(_ASSIGNED, data, _LONGEST_MATCH):
        before = data[max(found.start() - _LONGEST_NAME, 0) : found.start()]
        name = _NAME_BEFORE.search(before.decode("latin-1"))
        value = found[1].decode()
        if name is None or secrecy_of(name[0]) is Secrecy.NONE:
            continue
        is_key = credentials.is_secret(name[0], value) and credentials.is_random(value)
        if (is_key or value in stand_ins) and _is_value(value):
            yield found.span(1)


def _is_value(text: str) -> bool:
    return not (_NOT_A_VALUE.match(text) or _DUMMY.fullmatch(text) or PLACEHOLDER.search(text))


def masked(text: str) -> str:
    """The text as replay compares it, less its placeholders and the secrets of known shape."""
    parts = []
    position = 0
    for start, end in spans_in(text):
        parts += [text[position:start], CREDENTIAL]
        position = end
    return PLACEHOLDER.sub(CREDENTIAL, "".join([*parts, text[position:]]))


def alike_but_for_secrets(live: str, recorded: str, stand_ins: Container[str] = ()) -> bool:
    """Whether two masked texts differ only in secrets that the relay knew of in just one run.

    Where the recorded text has a secret, the live one may have what could be one, one of the
    `stand_ins`, or what an unset variable prints as. After the name of a variable for secrets,
    either text may have any value where the other has a secret.
    """

    def may_be_secret(before: str, value: str) -> bool:
        if value in _UNSET or value in stand_ins or _follows_secret_name(before, value):
            return True
        return bool(_VALUE.fullmatch(value)) and credentials.is_secret("password", value)

    return _fills(live, recorded, may_be_secret) or _fills(recorded, live, _follows_secret_name)


def _follows_secret_name(before: str, value: str) -> bool:
    name = _VARIABLE_BEFORE.search(before[-_LONGEST_NAME:])
    if name is None or secrecy_of(name[1]) is Secrecy.NONE:
        return False
    return bool(_VALUE.fullmatch(value))


def _fills(text: str, pattern: str, fits: Callable[[str, str], bool]) -> bool:
    """Whether `text` is `pattern` with one value for each secret.

    `fits` judges a value by the text before it, and by itself.
    """
    before, *rest = pattern.split(CREDENTIAL)
    if not text.startswith(before):
        return False
    position = len(before)
    for number, after in enumerate(rest, 1):
        end = text.find(after, position) if number < len(rest) else len(text) - len(after)
        if end < position or not text.startswith(after, end):
            return False
        value = text[position:end]
        if value != CREDENTIAL and not fits(before, value):
            return False
        position = end + len(after)
        before = after
    return position == len(text)

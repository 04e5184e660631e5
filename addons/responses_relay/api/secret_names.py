"""What the name of a header, a query parameter or a variable says of its value."""

import re
from enum import Enum, auto
from functools import lru_cache


class Secrecy(Enum):
    NONE = auto()
    """The name is of something else, however it sounds: `x-author`, `TOKEN_LIMIT`."""
    POSSIBLE = auto()
    """The value may be a key or a name, and only a random one is a key: `PROJECT_KEY`."""
    CERTAIN = auto()
    """The value is a secret, though it be made of words: `DB_PASSWORD`."""


_LONGEST_NAME = 200
# A name's words end at punctuation, at digits, and where camel case begins another.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These patterns read a name as its words in lower case, joined by single spaces.
_SOUNDS_LIKE = re.compile(
    r"author(?!i[sz])|tokeni[sz]|secretar|passwordless|(don|hoc|hot|joc|mon|tur|whis)key"
    r"|\b(cache|foreign|idempotency|object|partition|pub|public|publishable|sort|ssh host) key\b"
    r"|\b(bos|continuation|eos|max|next|pad|page|pagination|stop) token\b"
)
_ENDS_IN_MEASURE = re.compile(
    r"\b(budget|cost|count|dir|duration|enabled|expir\w+|file|length|limits?|max|min|ms|path"
    r"|remaining|requests|reset|rpm|seconds|size|sock|spend|timeout|tokens? used|tpm|ttl|usage)"
    r"( at| in)?$"
)
_ENDS_IN_SECRET = re.compile(
    r"(secret|passw(or)?d|passphrase|\bpass|\w ?(?<!old)pwd|token|\bauth|authori[sz]ation|\bjwt"
    r"|^key|^x bf vk|\bdsn|webhook url"
    r"|(api|access|app|auth|encryption|license|master|private|secret|signing|subscription)"
    r" ?key)$"
)
_MENTIONS_SECRET = re.compile(
    r"auth|keys?\b|token|secret|passw|credential|signature|assertion|jwt"
    r"|\b(cookie|pass|pat|pw|salt)\b|^(code|sig)$"
)


@lru_cache(1024)
def secrecy_of(name: str) -> Secrecy:
    words = " ".join(_WORD.findall(name[-_LONGEST_NAME:])).lower()
    words = _SOUNDS_LIKE.sub("other", words)
    if _ENDS_IN_SECRET.search(words):
        return Secrecy.CERTAIN
    if _MENTIONS_SECRET.search(words) and not _ENDS_IN_MEASURE.search(words):
        return Secrecy.POSSIBLE
    return Secrecy.NONE

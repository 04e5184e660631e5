"""Notes are the small, expiring facts that outlive an exchange: checkpoints and failures.

A key is the caller's digest, one letter for the kind of note, then whatever digests identify it.
A value is a JSON object. Neither holds conversation text.
"""

from collections.abc import Mapping
from dataclasses import dataclass

type Notes = Mapping[bytes, bytes]


@dataclass(frozen=True, slots=True)
class Note:
    key: bytes
    value: bytes
    ttl: float

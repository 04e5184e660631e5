"""Fingerprints of the first bytes of a body, at any number of lengths for the price of one pass.

Whole blocks go through GMAC, which is ten times as fast as SHA-256 even where the processor helps
with that. Two blocks that were chosen without the key collide with a chance below 2**-100. So the
key is random, and neither it nor any fingerprint may leave the process. That is also why one nonce
does for every block. SHA-256 joins the tags, because GMAC under the same key could cancel them out.
"""

import hashlib

# mitmproxy requires and imports this module, so its standalone builds have it too.
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_GMAC = AESGCM(AESGCM.generate_key(128))
_NONCE = bytes(12)


class Fingerprints:
    def __init__(self, data: memoryview, block: int) -> None:
        self._data, self._block = data, block
        self._tags: list[bytes] = []

    def of_first(self, length: int) -> bytes:
        blocks, rest = divmod(length, self._block)
        for start in range(len(self._tags) * self._block, length - rest, self._block):
            self._tags.append(self._tag(start, start + self._block))
        tags = b"".join(self._tags[:blocks]) + self._tag(length - rest, length)
        return hashlib.sha256(tags).digest()

    def _tag(self, start: int, end: int) -> bytes:
        return _GMAC.encrypt(_NONCE, b"", self._data[start:end])

"""Content codings, decoded a bounded piece at a time: a small body may inflate to any size."""

import sys
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any

import brotli

from responses_relay.support import pacing
from responses_relay.support.text import size

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PIECE = 256 * 1024
# A decoder copies what it has not used at the end of each member, so it is given little at a time.
_FED = 16 * 1024
# Each member or frame is a step, and costs microseconds however little it holds.
_QUICK_STEPS = 500
_MOST_EMPTY = 1000
# Brotli before 1.2 cannot bound its output. This much input gives 32 MB at most.
_UNBOUNDED_FED = 8
_ERRORS = (zlib.error, brotli.error, zstd.ZstdError)
# These are zlib's ways of naming a wrapper around the compressed bytes.
_NO_WRAPPER = -15
_EITHER_WRAPPER = 47
_WRAPPERS = {"gzip": 31, "deflate": 15}
_ALIASES = {"identity": "", "x-gzip": "gzip"}


class Undecodable(ValueError):
    """The message completes the sentence "The body is …"."""


def coding_of(header: str) -> str:
    """The coding that a Content-Encoding header names; empty for none."""
    name = header.strip().lower()
    return _ALIASES.get(name, name)


class Decoder:
    def __init__(self, coding: str) -> None:
        self._coding = coding
        self._state: Any = None
        self._head = b""

    @property
    def finished(self) -> bool:
        if self._state is None or self._head:
            return False
        if self._coding == "br":
            return bool(self._state.is_finished())
        return bool(self._state.eof)

    def feed(self, data: bytes) -> Iterator[bytes]:
        for start in range(0, len(data) or 1, _FED):
            yield from self._decode(data[start : start + _FED])

    def _decode(self, data: bytes) -> Iterator[bytes]:
        try:
            match self._coding:
                case "gzip" | "deflate":
                    yield from self._zlib(data)
                case "br" if hasattr(brotli.Decompressor, "can_accept_more_data"):
                    yield from self._brotli(data)
                case "br":
                    yield from filter(None, self._unbounded_brotli(data))
                case "zstd":
                    yield from self._zstd(data)
                case _:
                    raise Undecodable("in a content coding that the relay cannot decode")
        except _ERRORS:
            raise Undecodable(f"not valid {self._coding}") from None

    def _zlib(self, data: bytes) -> Iterator[bytes]:
        data = self._head + data
        self._head = b""
        more = bool(data)
        while more:
            if self._state is None or self._state.eof:  # RFC 1952 allows several members.
                if len(data) < 2:
                    self._head = data
                    return
                self._state = zlib.decompressobj(self._wrapper_of(data))
            piece = self._state.decompress(data, _PIECE)
            if self._state.eof:
                data = self._state.unused_data
                more = bool(data)
            else:
                data = self._state.unconsumed_tail
                more = bool(data) or len(piece) == _PIECE
            yield piece

    def _wrapper_of(self, data: bytes) -> int:
        """Some servers send `deflate` without its zlib header."""
        has_header = data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0
        if self._coding == "deflate" and not has_header:
            return _NO_WRAPPER
        return _EITHER_WRAPPER

    def _brotli(self, data: bytes) -> Iterator[bytes]:
        if self._state is None:
            self._state = brotli.Decompressor()
        while True:
            piece = self._state.process(data, output_buffer_limit=_PIECE)
            data = b""
            yield piece
            if self._state.is_finished():
                return
            if not piece and self._state.can_accept_more_data():
                return

    def _zstd(self, data: bytes) -> Iterator[bytes]:
        more = bool(data)
        while more:
            if self._state is None or self._state.eof:
                self._state = zstd.ZstdDecompressor()
            yield self._state.decompress(data, _PIECE)
            if self._state.eof:
                data = self._state.unused_data
                more = bool(data)
            else:
                data = b""
                more = not self._state.needs_input

    def _unbounded_brotli(self, data: bytes) -> Iterator[bytes]:
        for start in range(0, len(data), _UNBOUNDED_FED):
            if self._state is None:
                self._state = brotli.Decompressor()
            yield self._state.process(data[start : start + _UNBOUNDED_FED])


@dataclass(frozen=True)
class Encoder:
    write: Callable[[bytes], bytes]
    flush: Callable[[], bytes]
    finish: Callable[[], bytes]


def encoder(coding: str) -> Encoder:
    """A fast encoder for a coding that `Decoder` has read."""
    if coding == "br":
        br = brotli.Compressor(quality=1)
        return Encoder(br.process, br.flush, br.finish)
    if coding == "zstd":
        zs = zstd.ZstdCompressor(level=1)
        return Encoder(zs.compress, partial(zs.flush, zs.FLUSH_BLOCK), zs.flush)
    gz = zlib.compressobj(1, wbits=_WRAPPERS.get(coding, zlib.MAX_WBITS))
    return Encoder(gz.compress, partial(gz.flush, zlib.Z_SYNC_FLUSH), gz.flush)


@dataclass(frozen=True)
class Body:
    """A whole body as it was on the wire, with either its decoded bytes or why there are none."""

    raw: bytes
    length: int
    coding: str = ""
    data: bytes | None = None
    problem: str = ""
    oversized: bool = False

    @classmethod
    def read(cls, raw: bytes, coding: str, limit: int) -> "Body":
        if len(raw) > limit:
            return cls.too_large(len(raw), limit, raw)
        if not coding:
            return cls(raw, len(raw), data=raw)
        decoder = Decoder(coding)
        decoded = BytesIO()
        empty = 0
        try:
            for step, piece in enumerate(decoder.feed(raw)):
                decoded.write(piece)
                if not piece and decoder.finished:
                    empty += 1
                if empty > _MOST_EMPTY:
                    raise Undecodable(f"{coding} with more than {_MOST_EMPTY} empty parts")
                if decoded.tell() > limit:
                    return cls.too_large(len(raw), limit, raw)
                if decoded.tell() > pacing.LARGE or step > _QUICK_STEPS:
                    pacing.take_time()
        except Undecodable as error:
            return cls(raw, len(raw), coding, problem=str(error))
        if not decoder.finished:
            return cls(raw, len(raw), coding, problem=f"{coding} that is cut short")
        return cls(raw, len(raw), coding, decoded.getvalue())

    @classmethod
    def too_large(cls, length: int, limit: int, raw: bytes = b"") -> "Body":
        problem = f"larger than relay_max_request ({size(limit)})"
        return cls(raw, length, problem=problem, oversized=True)

    def encode(self, data: bytes) -> bytes:
        """`data` in this body's coding; the original bytes if nothing has changed."""
        if data is self.data:
            return self.raw
        if not self.coding:
            return data
        encoding = encoder(self.coding)
        return pacing.join([*map(encoding.write, pacing.cut(data)), encoding.finish()])

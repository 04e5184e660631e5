import gzip
import zlib

import pytest
from mitmproxy.net import encoding

from responses_relay.api.coding import Body, Decoder

CODINGS = pytest.mark.parametrize("coding", ["gzip", "deflate", "br", "zstd"])
TEXT = b"".join(b"%d " % number for number in range(2000)) + bytes(600_000)


@CODINGS
@pytest.mark.parametrize("size", [1, 10**6])
def test_any_chunking_decodes_alike(coding, size):
    packed, decoder = encoding.encode(TEXT, coding), Decoder(coding)
    pieces = [p for i in range(0, len(packed), size) for p in decoder.feed(packed[i : i + size])]
    assert (b"".join(pieces), decoder.finished) == (TEXT, True)


@CODINGS
def test_a_body_is_inflated_only_up_to_the_limit(coding):
    packed = encoding.encode(bytes(20_000_000), coding)
    assert len(next(filter(None, Decoder(coding).feed(packed)))) < 1_000_000
    assert Body.read(packed, coding, 1_000_000).oversized


@CODINGS
def test_an_edited_body_keeps_its_coding(coding):
    body = Body.read(encoding.encode(TEXT, coding), coding, 10**6)
    assert body.encode(body.data) is body.raw
    assert encoding.decode(body.encode(b"other"), coding) == b"other"


@CODINGS
def test_bytes_after_the_end_are_not_ignored(coding):
    assert Body.read(encoding.encode(b"{}", coding) + b"hidden", coding, 100).data is None


def test_several_gzip_members_and_bare_deflate():
    assert Body.read(gzip.compress(b"a") + gzip.compress(b"b"), "gzip", 100).data == b"ab"
    assert Body.read(zlib.compress(b"ab", wbits=-15), "deflate", 100).data == b"ab"


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
def test_each_of_many_empty_members_costs_a_bounded_copy(coding):
    packed = encoding.encode(b"", coding) * 10_000 + encoding.encode(b"{}", coding)
    decoder, decoded = Decoder(coding), b""
    for piece in decoder.feed(packed):
        decoded += piece
        assert len(decoder._state.unused_data) <= 16 * 1024
    assert (decoded, decoder.finished) == (b"{}", True)


def test_a_stray_byte_after_a_gzip_member_is_not_ignored():
    assert Body.read(gzip.compress(b"{}") + b"x", "gzip", 100).data is None


def test_a_body_of_endless_empty_members_is_given_up():
    body = Body.read(gzip.compress(b"") * 1001, "gzip", 10**8)
    assert body.problem == "gzip with more than 1000 empty parts"

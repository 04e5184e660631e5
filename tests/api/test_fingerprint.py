from responses_relay.api.prefixes import Fingerprints


def first(data, length):
    return Fingerprints(memoryview(data), block=16).of_first(length)


def test_a_fingerprint_depends_on_nothing_but_the_first_bytes():
    data = bytes(range(70))
    reused = Fingerprints(memoryview(data), block=16)
    for length in (3, 70, 32, 0, 33, 16):
        assert reused.of_first(length) == first(data[:length], length)


def test_any_other_byte_length_or_order_of_blocks_gives_another_fingerprint():
    runs = [bytes(length) for length in range(70)]
    runs += [bytes(at) + b"\1" + bytes(69 - at) for at in range(70)]
    assert len({first(run, len(run)) for run in runs}) == len(runs)

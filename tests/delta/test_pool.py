from types import SimpleNamespace

from responses_relay.delta.pool import MOST_SOCKETS, Pool


class Bridge:
    def __init__(self):
        self.now, self.closed = 0.0, []
        self.pool = Pool(lambda: self.now, self.closed.append)

    def turn(self, conversation, first=False):
        """Whether it found its socket."""
        key = b"%d" % conversation
        idle = self.pool.find(SimpleNamespace(find=lambda held: key if key in held else None))
        found = idle and self.pool.claim(idle) and idle
        if place := found or self.pool.add(first):
            self.pool.release(place, {key: b""})
        return bool(found)


def test_more_conversations_than_places_mostly_keep_their_sockets():
    bridge = Bridge()
    rounds = [sum(bridge.turn(c, first=not n) for c in range(300)) for n in range(3)]
    assert rounds == [0, MOST_SOCKETS, MOST_SOCKETS]


def test_abandoned_conversations_make_room():
    bridge = Bridge()
    for conversation in range(MOST_SOCKETS):
        bridge.turn(conversation, first=True)
    assert [bridge.turn(1000, first=True), bridge.turn(1000)] == [False, True]
    bridge.now += 150
    assert [bridge.turn(1001), bridge.turn(1001)] == [False, True]
    assert len(bridge.closed) == 2


def test_a_socket_that_is_idle_or_old_is_not_used():
    bridge = Bridge()
    found = []
    for pause in (0, 301, *[280] * 11):
        bridge.now += pause
        found.append(bridge.turn(1))
    assert found == [False, False, *[True] * 9, False, True]

from responses_relay.exchange.socket_pauses import SocketPauses


def test_a_pause_doubles_up_to_an_hour_until_a_socket_opens():
    now = 0
    pauses, lengths = SocketPauses(lambda: now), []
    for _ in range(10):
        lengths.append(pauses.begin(b"caller", 15).seconds)
        assert pauses.begin(b"caller", 15) is None
        assert not pauses.running(b"another")
        now += lengths[-1]
    assert lengths == [15, 30, 60, 120, 240, 480, 960, 1920, 3600, 3600]
    pauses.socket_opened(b"caller")
    assert pauses.begin(b"caller", 15).seconds == 15

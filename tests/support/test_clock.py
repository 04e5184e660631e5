from types import SimpleNamespace

from responses_relay.support import clock


def test_the_clock_follows_a_sleep_and_never_runs_backward(monkeypatch):
    unix = iter([5000, 5001, 9000, 8000, 8001])
    steady = iter([10, 11, 12, 13, 14])
    monkeypatch.setattr(
        clock, "time", SimpleNamespace(time=unix.__next__, monotonic=steady.__next__)
    )
    now = clock.UnixClock()
    assert [now() for _ in range(5)] == [5000, 5001, 9000, 9001, 9002]

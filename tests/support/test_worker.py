"""What runs on the event loop's thread, and what does not."""

import gc
import gzip
import json
import sys
import threading

import pytest

from responses_relay.api.coding import Body
from responses_relay.api.prefixes import Prefixes
from responses_relay.support import pacing, worker


def body(count, length):
    return json.dumps({"input": [{"role": "user", "content": "." * length}] * count}).encode()


async def leaves_the_loop(work):
    _, thread = await worker.attempt(lambda: (work(), threading.current_thread()))
    return thread is not threading.current_thread()


async def test_a_long_history_is_read_in_a_thread_and_its_next_turn_at_once():
    prefixes = Prefixes()
    turns = [body(5, 2000), body(500, 2000), body(502, 2000), body(600, 1), body(1, 3_000_000)]
    left = [await leaves_the_loop(lambda d=data: prefixes.read(b"", d, "input")) for data in turns]
    assert left == [False, True, False, True, True]


async def test_a_body_is_inflated_in_a_thread_if_it_proves_large_or_has_many_members():
    bodies = [gzip.compress(bytes(10**6)), gzip.compress(bytes(10**7)), gzip.compress(b"") * 1000]
    left = [await leaves_the_loop(lambda b=raw: Body.read(b, "gzip", 10**8)) for raw in bodies]
    assert left == [False, True, True]


async def test_the_interpreters_settings_are_restored_even_after_a_fault():
    before = gc.get_threshold(), sys.getswitchinterval()
    with pytest.raises(ZeroDivisionError):
        await worker.run(lambda: 1 / 0, large=True)
    assert (gc.get_threshold(), sys.getswitchinterval()) == before


async def test_a_long_loop_pauses_in_a_thread_and_never_on_the_event_loop(monkeypatch):
    paused = set()
    monkeypatch.setattr(worker, "_SECONDS_BETWEEN_PAUSES", 0)
    monkeypatch.setattr(worker.time, "sleep", lambda _: paused.add(threading.current_thread()))

    def loop():
        return list(pacing.with_pauses(range(100_000))), threading.current_thread()

    at_once, _ = await worker.run(loop, large=False)
    aside, thread = await worker.run(loop, large=True)
    assert at_once == aside == list(range(100_000))
    assert paused == {thread}

"""The queue of turns that wait on a socket behind one that the relay answers itself."""

import asyncio

from responses_relay.proxy.compat.channel import Channel
from responses_relay.proxy.served_turns import ServedLanes


def test_a_fault_in_a_waiting_turn_breaks_the_socket_and_does_not_hang_it(caplog):
    async def forward():
        raise RuntimeError("planted")

    channel = Channel()
    lanes = ServedLanes(channel, take=print, awaits_upstream=bool, ask_again=None)
    lanes.add(None, forward)
    (reading,) = channel.commands
    (why_it_broke_off,) = asyncio.run(reading.source())
    assert isinstance(why_it_broke_off, str)
    assert "internal fault (RuntimeError" in caplog.text

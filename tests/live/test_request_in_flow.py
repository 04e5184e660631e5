"""Whenever anything else can look at a flow, it holds the client's request."""

import pytest

from tests.harness import clients, processes
from tests.harness.clients import Conversation

# It looks at each turn of the event loop, and makes each connection take several.
LOOKER = """
import asyncio
lengths = set()
async def look(flow):
    while flow.live:
        body = flow.request.json()
        lengths.add((len(body["input"]), "previous_response_id" in body))
        await asyncio.sleep(0)
def request(flow):
    flow.looking = asyncio.create_task(look(flow))
async def server_connect(data):
    await asyncio.sleep(0.02)
def done():
    print("saw", sorted(lengths))
"""


@pytest.mark.parametrize("options", [{}, {"relay_bridge": True}])
def test_no_delta_is_seen_while_connecting_waiting_or_resending(start, upstream, tmp_path, options):
    (tmp_path / "looker.py").write_text(LOOKER)
    relay = start(scripts=[tmp_path / "looker.py", processes.SCRIPT], **options)
    upstream.tamper = lambda call, events: [0.02, *events]
    talk = Conversation(None, stream=True)
    for upstream.refuse in (None, None, None, "400"):
        talk.client = clients.http(relay.url)  # The relay must connect anew.
        talk.say("more")
    relay.stop()
    assert upstream.deltas
    assert "saw [(1, False), (3, False), (5, False), (7, False)]" in relay.log

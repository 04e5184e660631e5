"""mitmproxy's own limits on connections cut and delay nothing that would work directly."""

import asyncio
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.cli import User
from tests.harness import clients, processes
from tests.harness.clients import Conversation, SocketConversation

# mitmproxy's default becomes one second, so that no test waits for ten minutes.
HASTY_DEFAULT = """
def load(loader):
    loader.add_option("tcp_timeout", int, 1, "")
"""
TELLS_TIMEOUT = """
from pathlib import Path
from mitmproxy import ctx

def running():
    Path(__file__).with_suffix(".txt").write_text(str(ctx.options.tcp_timeout))
"""


@pytest.mark.slow
def test_a_reply_may_be_silent_for_longer_than_mitmproxys_default(start, upstream, stack, tmp_path):
    script = tmp_path / "hasty.py"
    script.write_text(HASTY_DEFAULT)
    relay = start(scripts=[script, processes.SCRIPT], relay_route="|~hq x-bridge|bridge=true")
    upstream.tamper = lambda call, events: [events[0], 2.5, *events[1:]]
    bridged = clients.http(relay.url)
    bridged.headers["x-bridge"] = "yes"
    talks = [
        Conversation(clients.http(relay.url)),
        Conversation(clients.http(relay.url), stream=True),
        Conversation(bridged, stream=True),
        SocketConversation(stack.enter_context(clients.socket(relay.url))),
    ]
    with ThreadPoolExecutor(len(talks)) as pool:
        responses = list(pool.map(lambda talk: talk.say("a"), talks))
    assert [response["status"] for response in responses] == ["completed"] * 4
    assert sorted(bool(call.socket) for call in upstream.calls) == [False, False, True, True]


@pytest.mark.parametrize(("config", "seconds"), [("", 86400), ("tcp_timeout: 600", 600)])
def test_run_waits_a_day_unless_the_user_has_a_timeout(
    upstream, confdir, tmp_path, config, seconds
):
    script = tmp_path / "timeout.py"
    script.write_text(TELLS_TIMEOUT)
    (confdir / "config.yaml").write_text(config)
    words = [f"--upstream={upstream.url}/v1", f"--set=scripts={script}", "--", "true"]
    assert User(tmp_path, confdir).run(*words).returncode == 0
    assert script.with_suffix(".txt").read_text() == str(seconds)


async def test_http2_streams_to_an_http1_upstream_all_run_at_once(start, upstream, confdir):
    relay, all_have_come, count = start(), threading.Event(), 60

    def tamper(call, events):
        if len(upstream.calls) == count:
            all_have_come.set()
        return [events[0], all_have_come, *events[1:]]

    upstream.tamper = tamper
    trust = ssl.create_default_context(cafile=confdir / "mitmproxy-ca-cert.pem")
    url = f"https://127.0.0.1:{relay.port}/v1/responses"
    async with httpx2.AsyncClient(http2=True, verify=trust, trust_env=False, timeout=15) as client:
        asked = (client.post(url, json={"input": str(n), "stream": True}) for n in range(count))
        replies = await asyncio.gather(*asked)
    assert {reply.http_version for reply in replies} == {"HTTP/2"}
    assert {clients.response_in(reply)["status"] for reply in replies} == {"completed"}
    assert relay.log.count("client connect") == 1

"""The load balancer's configuration in the manual, as it stands there but for its ports."""

import re
import threading

import pytest

from tests.harness import clients, processes
from tests.harness.clients import Conversation, SocketConversation


@pytest.mark.haproxy
@pytest.mark.redis
def test_relays_behind_haproxy_act_as_one(start, upstream, redis, stack, tmp_path):
    relays, port = [start(relay_state=redis.url) for _ in range(2)], processes.free_port()
    page = (processes.ROOT / "docs" / "deployment.md").read_text()
    ports = {"8080": port, "8081": relays[0].port, "8082": relays[1].port}
    config = re.search(r"```haproxy\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "haproxy.cfg").write_text(re.sub(r"808\d", lambda m: str(ports[m[0]]), config))
    command = [processes.tool("haproxy"), "-db", "-n", 100, "-f", tmp_path / "haproxy.cfg"]
    stack.enter_context(processes.Process(command)).until(lambda: processes.listens(port))
    url = f"http://127.0.0.1:{port}"

    talk = Conversation(clients.http(url), stream=True)
    for turn in range(8):
        talk.say(str(turn))
    assert ([len(relay.lines(4)) for relay in relays], upstream.deltas) == ([4, 4], 7)

    with clients.socket(url) as connection:
        on_socket = SocketConversation(connection, store=False)
        on_socket.say("a")
        on_socket.say("b")

    seen_first = threading.Event()
    upstream.tamper = lambda call, events: [events[0], seen_first, *events[1:]]
    with talk.client.stream("POST", "/v1/responses", json={"stream": True}) as reply:
        lines = reply.iter_lines()
        assert next(lines) == "event: response.created"
        seen_first.set()
        assert "event: response.completed" in lines

    relays[0].process.kill()
    relays[0].process.wait()
    for turn in range(4):
        talk.say(str(turn))
    assert upstream.deltas == 7 + 1 + 4

"""What an earlier release stored still opens. The files in tests/fixtures are never remade.

Each store holds one caller's turns under `local`: resp_1, and its forks resp_2 and resp_3.
"""

import json
import shutil

import pytest
from mitmproxy import http, io
from redis import Redis

from tests.harness.hooks import hooks, request
from tests.harness.processes import ROOT, run_mitmdump
from tests.harness.upstream import JSON, seen, user

FIXTURES = ROOT / "tests" / "fixtures"
URL = "https://upstream.example/v1/responses"
CALLER = {"authorization": "Bearer sk-fixture", "OpenAI-Project": "tides"}
CENTURY = 36500


def load_redis(url, dump):
    with Redis.from_url(url) as client:
        for command in json.loads(dump.read_text()):
            client.execute_command(*command)


@pytest.fixture(params=["sqlite-1.db", pytest.param("redis-1.json", marks=pytest.mark.redis)])
def state(request, tmp_path):
    if request.param.startswith("sqlite"):
        return f"sqlite:///{shutil.copy(FIXTURES / request.param, tmp_path)}"
    url = request.getfixturevalue("redis").url
    load_redis(url, FIXTURES / request.param)
    return url


async def test_a_stored_conversation_opens_whole(state):
    reply = http.Response.make(200, '{"id": "resp_4", "status": "completed", "output": []}', JSON)

    async def ask(method, path="", body=None, caller=CALLER):
        text = json.dumps(body) if body else b""
        asked = request(method, f"{URL}{path}?api-version=1", text, **caller)
        _, sent, shown = await relay.send(asked, reply)
        return sent and sent.json(), json.loads(shown)

    with hooks(relay_store="local", relay_state=state, relay_local_days=CENTURY) as relay:
        items = [{"type": "item_reference", "id": "msg_3"}, user("Thanks.")]
        sent, shown = await ask("POST", body={"previous_response_id": "resp_2", "input": items})
        assert shown["store"] is True
        assert seen(sent["input"]) == [
            ["user", ["High tide at Dover?"]],
            ["assistant", ["06:40."]],
            ["user", ["Et à Calais ?"]],
            ["assistant", ["À 07:05."]],
            ["assistant", ["07:30."]],
            ["user", ["Thanks."]],
        ]
        _, fork = await ask("GET", "/resp_3")
        assert (fork["previous_response_id"], fork["output"][0]["id"]) == ("resp_1", "msg_3")
        assert len((await ask("GET", "/resp_3/input_items"))[1]["data"]) == 3
        assert "error" in (await ask("GET", "/resp_3", caller={"authorization": "Bearer x"}))[1]
        assert "error" in (await ask("GET", "/resp_4", caller=CALLER | {"x-api-token": "x"}))[1]
        assert len((await ask("GET", "/resp_4/input_items"))[1]["data"]) == 6
        assert (await ask("DELETE", "/resp_3"))[1]["deleted"]
        assert "error" in (await ask("GET", "/resp_3"))[1]


@pytest.mark.parametrize("file", ["recording-1.flows"])
async def test_a_recording_replays_and_dry_runs(file, confdir):
    """It holds two streamed turns, a JSON one, and two on a socket."""
    over_http = io.read_flows_from_paths([FIXTURES / file])[:3]
    with hooks(relay_replay=str(FIXTURES / file)) as relay:
        for flow in over_http:
            assert (await relay.send(flow.request))[1:] == (None, flow.response.content)
        asked = {"model": "m", "stream": True, "store": False, "input": "On a socket."}
        _, _, shown = await relay.send(request("POST", URL, json.dumps(asked)))
        assert b"event: response.completed" in shown
    status, output = run_mitmdump(confdir, "-r", FIXTURES / file)
    assert (status, output.count("relay: delta"), output.count(", completed [")) == (0, 3, 5)

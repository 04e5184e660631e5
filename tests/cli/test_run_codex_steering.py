"""The real Codex, whose user types during a reply on a socket."""

import json
import threading
from contextlib import closing

import pytest

from responses_relay.recording.files import FlowFile
from responses_relay.recording.turns import turns_in
from tests.cli.codex_setup import make_home
from tests.harness.upstream import Upstream, said

pytestmark = [pytest.mark.codex, pytest.mark.slow]


class Interruptible(Upstream):
    """Holds its first reply until an interrupt comes, and answers that after the reply's end."""

    def __init__(self):
        super().__init__()
        self.interrupted = threading.Event()
        self.model = lambda context: [said("Turned." if "Left" in str(context) else "Straight on.")]
        self.tamper = self._held

    def _held(self, call, events):
        if self.interrupted.is_set() or call.body.get("generate") is False:
            return events
        ending = {"status": "incomplete", "incomplete_details": {"reason": "interrupted"}}
        response = events[-1]["response"] | ending | {"output": []}
        late = {"type": "response.interrupt.accepted", "response_id": response["id"]}
        last = {"type": "response.incomplete", "response": response}
        return [*events[:3], self.interrupted, last, late]

    async def on_message(self, socket, data):
        if json.loads(data)["type"] == "response.interrupt":
            self.interrupted.set()
        await super().on_message(socket, data)


def steered(user, variables, *options):
    """What Codex says in one turn that is steered at its first words, and how `run` ends."""
    process = user.start(*options, "--", "codex", "app-server", env=variables)
    messages = map(json.loads, process.stdout)

    def call(method, **params):
        print(json.dumps({"id": method, "method": method, "params": params}), file=process.stdin)
        process.stdin.flush()

    def result(method, **params):
        call(method, **params)
        return next(one for one in messages if one.get("id") == method)["result"]

    result("initialize", clientInfo={"name": "test", "version": "1"})
    thread = result("thread/start", model="gpt-5.6-sol")["thread"]["id"]
    turn = result("turn/start", threadId=thread, input=[{"type": "text", "text": "Go."}])["turn"]
    words = []
    steering = [{"type": "text", "text": "Left a bit."}]
    for message in messages:
        method = message.get("method")
        if method == "item/agentMessage/delta" and steering:
            call("turn/steer", threadId=thread, expectedTurnId=turn["id"], input=steering)
            steering = None
        elif method == "item/completed" and message["params"]["item"]["type"] == "agentMessage":
            words.append(message["params"]["item"]["text"])
        elif method == "turn/completed":
            break
    process.communicate(timeout=60)
    return words, process.returncode


def test_each_reply_of_a_steered_turn_is_recorded_with_its_own_request(user, stack):
    upstream = stack.enter_context(Interruptible())
    variables = make_home(user, f"{upstream.url}/v1", more="supports_websockets = true\n")
    words, status = steered(user, variables, "--record", "job.flows")
    assert (upstream.interrupted.is_set(), words[-1], status) == (True, "Turned.", 0)
    with closing(FlowFile(user.folder / "job.flows")) as file:
        turns = [turn for flow in file for turn in turns_in(flow) if turn.socket]
    assert all(turn.request_body for turn in turns)
    assert b"Left a bit." in turns[-1].request_body
    assert b"Turned." in turns[-1].reply_body

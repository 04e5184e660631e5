"""A socket server that does not echo the parent is believed, except about reasoning."""

import json

import pytest

from tests.harness import clients, processes
from tests.harness.upstream import Upstream, called, result, said, seen, thought, user

STEPS = 7


class Forgetful(Upstream):
    """Of a parent, it leaves out the items that it `drops`."""

    def __init__(self, drops):
        super().__init__()
        self.echoes, self.drops = False, drops

    def events_for(self, call, remembered):
        for name, items in remembered.items():
            remembered[name] = [item for item in items if not self.drops(item)]
        return super().events_for(call, remembered)


def is_a(kind):
    return lambda item: item.get("role", item.get("type")) == kind


def work(relay, upstream, stack, native, thinks_from):
    """A tool loop in which the model later speaks too. Checks the context behind every reply."""
    contexts = {}

    def model(context):
        step = len(history)
        output = [thought()] * (step > thinks_from) + [said("So.")] * (step > 6) + [called("look")]
        contexts[output[-1]["call_id"]] = context
        return output

    upstream.model = model
    history = [{"role": "developer", "content": "Be brief."}, user("Go.")]
    socket = native and stack.enter_context(clients.socket(relay.url))
    for _ in range(STEPS):
        body = {"model": "m", "store": False, "input": history}
        if socket:
            socket.send(json.dumps({"type": "response.create", **body}))
            output = clients.until_final(socket)[-1]["response"]["output"]
        else:
            reply = clients.http(relay.url).post("/v1/responses", json=body | {"stream": True})
            output = clients.response_in(reply)["output"]
        assert seen(contexts[output[-1]["call_id"]]) == seen(history)
        history = [*history, *output, result(output[-1], "Done.")]
    return relay.lines(STEPS)


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(("thinks_from", "extra", "deltas"), [(0, 1, 0), (4, 0, 2), (99, 0, 6)])
def test_a_listed_server_gets_deltas_unless_they_rest_on_reasoning(
    start, stack, native, thinks_from, extra, deltas
):
    upstream = stack.enter_context(Forgetful(is_a("reasoning")))
    relay = start(target=upstream.url, relay_bridge=True)
    lines = work(relay, upstream, stack, native, thinks_from)
    assert len(upstream.calls) == STEPS + extra
    assert sum(line.startswith("delta") for line in lines) == deltas
    assert ("so it may drop reasoning" in lines[-1]) == (thinks_from < 99)


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("kind", ["reasoning", "developer", "assistant", "function_call_output"])
def test_an_unlisted_server_gets_each_turn_once_and_whole(start, stack, native, kind):
    upstream = stack.enter_context(Forgetful(is_a(kind)))
    relay = start(target=upstream.url, relay_bridge=True, relay_delta_hosts=[])
    work(relay, upstream, stack, native, 4)
    assert [call.parent for call in upstream.calls] == [None] * STEPS


def statusless(**error):
    return lambda call, events: [{"type": "error", "error": {"message": "No such tool."} | error}]


@pytest.mark.parametrize("stream", [False, True])
def test_an_error_frame_with_no_status_gets_the_one_that_it_stands_for(start, upstream, stream):
    client, invalid = clients.http(start(relay_bridge=True).url), "invalid_request_error"
    for error, status in (
        ({"type": invalid}, 400),
        ({"type": invalid, "code": "invalid_api_key"}, 401),
        ({"type": invalid, "message": "litellm.AuthenticationError: bad key"}, 401),
        ({"type": invalid, "message": "litellm.BadRequestError: NotFoundError: x"}, 400),
        ({"type": "api_error", "code": "403"}, 403),
        ({"type": "rate_limit_exceeded"}, 429),
        ({"type": "server_error"}, 500),
        ({"type": "server_error", "message": "litellm.ServiceUnavailableError: busy"}, 503),
    ):
        upstream.tamper = statusless(**error)
        upstream.calls.clear()
        reply = client.post("/v1/responses", json={"input": "a", "stream": stream})
        assert (reply.status_code, len(upstream.calls)) == (status, 1), error
        assert reply.json()["error"].items() >= error.items()


@pytest.mark.codex
@pytest.mark.parametrize(("kind", "calls"), [("invalid_request_error", 1), ("unheard_of", 6)])
def test_codex_shows_the_reason_of_an_error_with_no_status(start, upstream, tmp_path, kind, calls):
    upstream.tamper = statusless(type=kind)
    status, output = processes.codex(start(relay_bridge=True).url, tmp_path)
    assert (status, len(upstream.calls)) == (1, calls)
    assert "No such tool." in output.splitlines()[-1]

import json
import random
import resource
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.harness import clients
from tests.harness.clients import Conversation, SocketConversation
from tests.harness.upstream import fingerprint, said, seen, thought, user


class Chain(Conversation):
    """Sends only its new message, with the id of the response before."""

    parent = None

    def body(self, text):
        return {"model": "m", **self.fields, "input": text, "previous_response_id": self.parent}

    def accept(self, text, response):
        assert response["previous_response_id"] == self.parent
        super().accept(text, response)
        self.parent = response["id"]
        return response


class SocketChain(Chain, SocketConversation):
    pass


def store_size(confdir):
    return sum(file.stat().st_size for file in confdir.glob("responses-relay.sqlite*"))


@pytest.mark.parametrize("stream", [False, True])
def test_the_sdk_chains_by_id_on_a_server_that_keeps_nothing(start, upstream, confdir, stream):
    client, history, parent = clients.sdk(start(relay_store="local").url), [], None
    for text in ("a", "é", "c"):
        reply = client.responses.create(
            model="m",
            input=text,
            previous_response_id=parent,
            stream=stream,
            instructions=None if parent else "Be brief.",
        )
        shown = [e.response for e in reply if hasattr(e, "response")] if stream else [reply]
        assert {(r.store, r.previous_response_id) for r in shown} == {(True, parent)}
        history.append(user(text))
        assert shown[-1].output_text == fingerprint(history)
        history.append({"role": "assistant", "content": shown[-1].output_text})
        parent = shown[-1].id
    last = upstream.calls[-1].body
    assert (last["store"], last.get("instructions"), "previous_response_id" in last) == (
        False,
        None,
        False,
    )
    assert (confdir / "responses-relay.sqlite").stat().st_mode & 0o777 == 0o600


def test_forks_and_incomplete_parents(start, upstream):
    def cut_short(call, events):
        return [
            *events[:-1],
            {
                "type": "response.incomplete",
                "response": events[-1]["response"] | {"status": "incomplete"},
            },
        ]

    upstream.tamper = cut_short
    chain = Chain(clients.http(start(relay_store="local").url), stream=True)
    chain.say("a")
    fork = Chain(chain.client)
    fork.parent, fork.items = chain.parent, list(chain.items)
    for talk, text in ((chain, "left"), (fork, "right"), (chain, "more"), (fork, "more")):
        assert talk.say(text)["store"] is True


def test_references_become_their_items(start, upstream):
    upstream.model = lambda context: [thought(), said("Hello.")]
    client = clients.http(start(relay_store="local").url)
    reasoning, message = client.post("/v1/responses", json={"input": "a"}).json()["output"]
    references = [
        {"type": "reasoning", "id": reasoning["id"], "summary": []},
        {"type": "item_reference", "id": message["id"]},
    ]
    body = {"input": [user("a"), *references, user("b")]}
    second = client.post("/v1/responses", json=body).json()
    assert upstream.calls[1].context == [user("a"), reasoning, message, user("b")]
    client.post("/v1/responses", json={"input": "c", "previous_response_id": second["id"]})
    assert upstream.calls[2].context == [*upstream.calls[1].context, *second["output"], user("c")]
    assert (
        client.post("/v1/responses", json=body, headers={"authorization": "other"}).status_code
        == 400
    )
    assert len(upstream.calls) == 3


def test_an_id_that_is_not_kept_for_this_caller_is_not_found(start, upstream):
    relay = start(relay_store="local")
    chain = Chain(clients.http(relay.url))
    root, _ = chain.say("a")["id"], chain.say("b")
    unkept = Chain(chain.client, store=False).say("a")
    others = Chain(clients.http(relay.url, "other")).say("a")["id"]
    assert unkept["store"] is False
    chain.client.delete(f"/v1/responses/{root}")
    for parent in ("resp_unknown", unkept["id"], others, root, chain.parent, 7):
        chain.parent = parent
        reply = chain.post("c")
        assert (reply.status_code, reply.json()["error"]["code"]) == (
            400,
            "previous_response_not_found",
        )
    assert len(upstream.calls) == 4


def test_kept_responses_are_served_and_a_delete_removes_the_text(start, upstream, confdir):
    relay = start(relay_store="local")
    client = clients.sdk(relay.url)
    first = client.responses.create(model="m", input="a")
    second = client.responses.create(
        model="m", input="A private remark.", previous_response_id=first.id
    )
    assert client.responses.retrieve(second.id) == second
    listed = [
        item.model_dump()
        for item in client.responses.input_items.list(second.id, limit=1, order="asc")
    ]
    assert seen(listed) == seen(upstream.calls[1].context)
    assert client.responses.input_items.list(second.id).data[0].id == listed[-1]["id"]
    with pytest.raises(openai.NotFoundError):
        clients.sdk(relay.url, "other").responses.delete(second.id)
    client.responses.delete(second.id)
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(second.id)
    assert not any(b"private remark" in file.read_bytes() for file in confdir.glob("*.sqlite*"))
    assert len(upstream.calls) == 2


def test_an_upstream_that_repeats_an_id_mixes_no_conversations(start, upstream):
    def same_id(call, events):
        events[-1]["response"]["id"] = "resp_1"
        return events

    upstream.tamper = same_id
    client = clients.http(start(relay_store="local").url)
    chains = [Chain(client, stream=True), Chain(client)]
    for turn in range(3):
        for number, chain in enumerate(chains):
            assert chain.say(f"{number}.{turn}")["store"] is True


def test_an_expanded_request_goes_as_a_delta_on_a_socket(start, upstream):
    relay = start(relay_store="local", relay_bridge=True)
    chain = Chain(clients.http(relay.url), stream=True)
    for text in "abc":
        chain.say(text)
    with clients.socket(relay.url) as connection:
        on_socket = SocketChain(connection)
        on_socket.parent, on_socket.items = chain.parent, chain.items
        assert [on_socket.say(text)["store"] for text in "de"] == [True, True]
        on_socket.fields["store"] = False
        assert [on_socket.say(text)["store"] for text in "fg"] == [False, False]
    assert (upstream.deltas, upstream.stored) == (5, {})


@pytest.mark.parametrize("style", [Chain, Conversation])
@pytest.mark.slow
def test_space_grows_linearly(start, upstream, confdir, style):
    turns = 1000 if style is Chain else 200
    talk = style(clients.http(start(relay_store="local", flow_detail=0).url))
    upstream.model = lambda context: [said(str(len(context)))]
    pages = []
    for turn in range(1, turns + 1):
        response = talk.post("x" * 200).json()
        talk.parent, talk.items = (
            response["id"],
            [*talk.items, user("x" * 200), *response["output"]],
        )
        context = upstream.calls.pop().context
        if turn % (turns // 2) == 0:
            assert context == talk.items[:-1]
            database = sqlite3.connect(confdir / "responses-relay.sqlite")
            pages += database.execute("PRAGMA page_count").fetchone()
            database.close()
    assert pages[1] <= 2.1 * pages[0]
    assert pages[1] * 4096 < turns * 2000


def test_no_acknowledged_turn_is_lost_to_kill_9(start, upstream):
    dice, chains = random.Random(6), [Chain(None, stream=number % 2 == 0) for number in range(4)]

    def converse(chain, url, began):
        chain.client = clients.http(url)
        for _ in range(2000):
            try:
                with chain.client.stream("POST", "/v1/responses", json=chain.body("x")) as reply:
                    assert reply.status_code == 200
                    last = next(line for line in reply.iter_lines() if '"usage"' in line)
            except clients.httpx2.TransportError:
                return
            final = json.loads(last.removeprefix("data:"))
            assert chain.accept("x", final.get("response", final))["store"]
            began.set()

    for _ in range(6):
        relay, began = start(relay_store="local"), [threading.Event() for _ in chains]
        with ThreadPoolExecutor(4) as pool:
            work = [
                pool.submit(converse, c, relay.url, b) for c, b in zip(chains, began, strict=True)
            ]
            for event in began:
                event.wait(10)
            threading.Event().wait(dice.random() / 5)
            relay.process.kill()
        for one in work:
            one.result()
    assert min(len(chain.items) for chain in chains) >= 12


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_turn_that_cannot_be_written_is_not_reported_as_stored(start, upstream, confdir):
    relay = start(relay_store="local")
    chain = Chain(clients.http(relay.url), stream=True)
    chain.say("a")
    room = (store_size(confdir) + 200_000, resource.RLIM_INFINITY)
    resource.prlimit(relay.process.pid, resource.RLIMIT_FSIZE, room)  # As good as a full disk.
    for _ in range(50):
        response = clients.response_in(chain.post("x" * 20_000))
        if not response["store"]:
            break
        chain.accept("x" * 20_000, response)
    assert response["store"] is False
    assert chain.client.get(f"/v1/responses/{chain.parent}").status_code == 200
    assert relay.log.count("is unavailable") == 1
    relay.process.kill()
    chain.client = clients.http(start(relay_store="local").url)
    assert chain.say("b")["store"] is True


def test_ids_are_expanded_wherever_the_api_takes_one(start, upstream):
    relay = start(relay_store="local", relay_max_request="20k")
    chain = Chain(clients.http(relay.url))
    message = chain.say("a" * 8000)["output"][0]
    for path in ("compact", "input_tokens"):
        reference = {"type": "item_reference", "id": message["id"]}
        body = {"previous_response_id": chain.parent, "input": [reference]}
        assert chain.client.post(f"/v1/responses/{path}", json=body).status_code == 200
        assert upstream.calls[-1].body == {"input": [*chain.items, message]}
    chain.say("b" * 8000)
    too_large = chain.post("c" * 8000)
    assert (too_large.status_code, "relay_max_request" in too_large.text) == (413, True)


def test_every_id_that_a_client_was_given_can_be_referenced(start, upstream):
    def rename(call, events):
        final = events[-1]["response"]
        final["output"] = [item | {"id": f"{item['id']}_final"} for item in final["output"]]
        return events

    upstream.tamper = rename
    chain = Chain(clients.http(start(relay_store="local").url), stream=True)
    events = clients.events_in(chain.post("a").text)
    chain.accept("a", events[-1]["response"])
    chain.say("b")
    listed = chain.client.get(f"/v1/responses/{chain.parent}/input_items?order=asc").json()["data"]
    ids = [item["id"] for item in (*listed, events[-2]["item"])]
    chain.client.post("/v1/responses", json={"input": [{"id": name} for name in ids]})
    assert seen(upstream.calls[-1].context) == seen([*chain.items[:3], chain.items[1]])


@pytest.mark.parametrize("state", ["", "memory", pytest.param("redis", marks=pytest.mark.redis)])
def test_a_turn_with_its_own_history_outlives_earlier_ones(start, confdir, request, state):
    state = request.getfixturevalue("redis").url if state == "redis" else state
    talk = Conversation(clients.http(start(relay_store="local", relay_state=state).url))
    *earlier, last = (talk.say(text)["id"] for text in ("A private remark.", "b", "c"))
    for name in earlier:
        assert talk.client.delete(f"/v1/responses/{name}").status_code == 200
    chain = Chain(talk.client)
    chain.parent, chain.items = last, talk.items
    for name in (chain.say("d")["id"], last):
        talk.client.delete(f"/v1/responses/{name}")
    reference = {"input": [{"id": talk.items[3]["id"]}]}
    assert talk.client.post("/v1/responses", json=reference).status_code == 400
    assert not any(b"private remark" in file.read_bytes() for file in confdir.glob("*.sqlite*"))

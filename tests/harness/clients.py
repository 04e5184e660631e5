"""Clients of the relay: the real SDKs, and plain ones that show every byte."""

import json
import ssl

import httpx2
import openai
from websockets.sync.client import connect

from tests.harness.upstream import fingerprint, user

KEY = "sk-test-0123456789"
# The default would load every public authority for each client, and the tests need none.
_TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def sdk(url, key=KEY, kind=openai.OpenAI):
    transport = httpx2.AsyncClient if kind is openai.AsyncOpenAI else httpx2.Client
    http = transport(trust_env=False, verify=_TRUST)
    return kind(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=30, http_client=http)


def http(url, key=KEY, **options):
    headers = {"authorization": f"Bearer {key}"}
    options.setdefault("verify", _TRUST)
    return httpx2.Client(base_url=url, headers=headers, timeout=30, trust_env=False, **options)


def events_in(text):
    lines = (line[5:] for line in text.split("\n") if line.startswith("data:"))
    return [json.loads(line) for line in lines if "[DONE]" not in line]


def response_in(reply):
    assert reply.status_code == 200, reply.text
    streamed = "json" not in reply.headers.get("content-type", "")
    return events_in(reply.text)[-1]["response"] if streamed else reply.json()


class Conversation:
    """Resends its whole history, and checks that the stand-in's model saw exactly that."""

    def __init__(self, client, **fields):
        self.client, self.fields, self.items = client, fields, []

    def body(self, text):
        return {"model": "m", **self.fields, "input": [*self.items, user(text)]}

    def post(self, text):
        return self.client.post("/v1/responses", content=json.dumps(self.body(text)))

    def accept(self, text, response):
        self.items.append(user(text))
        assert response["output"][-1]["content"][0]["text"] == fingerprint(self.items)
        self.items += response["output"]
        return response

    def say(self, text):
        return self.accept(text, response_in(self.post(text)))


def socket(url, key=KEY):
    address = url.replace("http", "ws", 1) + "/v1/responses"
    headers = {"authorization": f"Bearer {key}"}
    return connect(address, additional_headers=headers, proxy=None, max_size=None)


def until_final(connection):
    events = []
    final = ("response.completed", "response.incomplete", "response.failed", "error")
    while not events or events[-1]["type"] not in final:
        events.append(json.loads(connection.recv(20)))
    return events


class SocketConversation(Conversation):
    def send(self, text):
        message = {"type": "response.create", **self.body(text)}
        self.client.send(json.dumps(message, ensure_ascii=False))

    def post(self, text):
        self.send(text)
        return until_final(self.client)

    def say(self, text):
        events = self.post(text)
        assert [event["type"] for event in events].count("response.created") == 1, events
        return self.accept(text, events[-1]["response"])


def run_agent(url, streamed=False):
    """An Agents SDK run with one tool. Returns its final output."""
    import asyncio

    import agents

    agents.set_tracing_disabled(True)

    @agents.function_tool
    def tide(harbour: str) -> str:
        """Look up the next high tide."""
        return f"High tide in {harbour} is at {len(harbour)}:40."

    async def run():
        async with sdk(url, kind=openai.AsyncOpenAI) as client:
            model = agents.OpenAIResponsesModel("stand-in", client)
            agent = agents.Agent(
                "Pilot", instructions="Plan by the tides.", tools=[tide], model=model
            )
            question = "When can we sail from each harbour?"
            if not streamed:
                return (await agents.Runner.run(agent, question)).final_output
            running = agents.Runner.run_streamed(agent, question)
            async for _ in running.stream_events():
                pass
            return running.final_output

    return asyncio.run(run())

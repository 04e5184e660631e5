"""A stand-in with the endpoints of a retrieval agent. Every id that it gives is new."""

import json
import re
import uuid

from tests.harness.server import Reply
from tests.harness.upstream import Call, Upstream, json_reply, said

SECRET = "ek_68af3c0d9b1e4f27a5c8"

# It runs in a process of its own, and prints what it learnt.
AGENT = r"""
import openai

CHART = b"\x89PNG\r\n\x1a\n\x00\xff" + "Hochwasser in Büsum: 6:40".encode()

def research():
    client = openai.OpenAI(max_retries=0)
    vector = client.embeddings.create(model="e", input="tides").data[0].embedding
    file = client.files.create(file=("chart.png", CHART), purpose="assistants")
    assert client.files.content(file.id).read() == CHART
    store = client.vector_stores.create(name="charts")
    indexed = client.vector_stores.files.create_and_poll(file.id, vector_store_id=store.id)
    found = client.vector_stores.search(store.id, query="Büsum").data[0].content[0].text
    talk = client.conversations.create()
    before = client.conversations.items.list(talk.id).data
    reply = client.responses.create(model="m", input=found, conversation=talk.id)
    after = client.conversations.items.list(talk.id).data
    said = [reply.output_text]
    with client.responses.connect() as socket:
        parent = {}
        for question in ("And tomorrow?", "Und in Büsum?"):
            socket.response.create(model="m", input=question, store=False, **parent)
            last = next(event for event in socket if event.type in ("response.completed", "error"))
            parent = {"previous_response_id": last.response.id}
            said.append(last.response.output_text)
    client.files.delete(file.id)
    return [vector, indexed.status, found, len(before), len(after), said]
"""
LEARNT = [[0.25, 0.5], "completed", "6:40", 0, 1, ["Seen 1.", "Seen 1.", "Seen 3."]]


def new(kind):
    return {"id": f"{kind}_{uuid.uuid4().hex}", "object": kind}


class RetrievalUpstream(Upstream):
    def __init__(self):
        super().__init__()
        self.model = lambda context: [said(f"Seen {len(context)}.")]
        self._upload = b""
        self._polls = 0
        self._said = []

    def respond(self, request):
        path = re.sub(r"\w+_[0-9a-f]{32}", "ID", request.path.partition("?")[0])
        route = f"{request.method} {re.sub(r'^/(v1|team/api)', '', path)}"
        if route == "POST /responses":
            self._said.append(said("Noted."))
            return super().respond(request)
        self.calls.append(Call(request, {}, len(request.raw)))
        if route == "GET /files/ID/content":
            return Reply(200, {"content-type": "image/png"}, [self._upload])
        return json_reply(200, self._answer(route, request))

    def _answer(self, route, request):
        match route:
            case "POST /embeddings":
                usage = {"prompt_tokens": 1, "total_tokens": 1}
                model = json.loads(request.raw)["model"]
                return {"model": model, "data": [{"embedding": [0.25, 0.5]}], "usage": usage}
            case "POST /files":
                self._upload = request.raw.split(b"\r\n\r\n")[-1].rpartition(b"\r\n--")[0]
                return new("file")
            case "POST /vector_stores/ID/files":
                self._polls = 0
                return new("file") | {"status": "in_progress"}
            case "GET /vector_stores/ID/files/ID":
                self._polls += 1
                return new("file") | {"status": "completed" if self._polls > 1 else "in_progress"}
            case "POST /vector_stores/ID/search":
                return {"data": [{"content": [{"type": "text", "text": "6:40"}]}]}
            case "POST /conversations":
                self._said = []
                return new("conv")
            case "GET /conversations/ID/items":
                return {"data": self._said, "has_more": False}
            case "POST /realtime/client_secrets":
                return {"value": SECRET}
            case "POST /tickets":
                return {"access_token": SECRET}
        return new("vs")

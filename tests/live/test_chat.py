import gzip
import json
import threading

import pytest

from tests.harness import clients
from tests.harness.processes import SHARED
from tests.harness.server import RESET, Canned, Reply
from tests.harness.upstream import SSE

PIECE = b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n'
FINISH = b'data: {"choices":[{"delta":{},"finish_reason":"stop"}]}\n\n'
BODY = b'{"stream": true, "messages": [{"role": "user", "content": "a"}]}'


@pytest.fixture
def server(stack):
    return stack.enter_context(Canned())


def ending(relay, server, parts, path="/v1/chat/completions", body=BODY):
    """The outcome in the log, after checking that the client got the upstream's bytes."""
    count, got = len(relay.lines()), b""
    server.reply = Reply(200, SSE, parts)
    try:
        with clients.http(relay.url, verify=False).stream("POST", path, content=body) as reply:
            for chunk in reply.iter_raw():
                got += chunk
    except clients.httpx2.RemoteProtocolError:
        assert not isinstance(parts[-1], bytes)
    assert got == b"".join(part for part in parts if isinstance(part, bytes))
    assert server.requests[-1].raw == body
    return relay.lines(count + 1)[-1].partition("→")[2].partition(", ")[2]


@pytest.mark.slow
def test_each_way_a_chat_stream_ends_is_told_apart(start, server):
    relay = start(target=server.url, relay_store="never", relay_max_event="1k", tcp_timeout=2)
    for parts, expected in [
        ([PIECE, b"data: [DONE]\n\n"], "completed"),
        ([PIECE, FINISH], "completed"),
        ([PIECE, b"event: error\ndata: No room.\n\n"], "failed (No room.)"),
        (
            [FINISH, b'data: {"error":{"code":500,"message":"No."}}\n\ndata: [DONE]\n\n'],
            "failed (500: No.)",
        ),
        ([PIECE, b'error: {"message":"No."}\n\n'], "failed (No.)"),
        ([PIECE], "interrupted (ended between events)"),
        ([PIECE, RESET], "interrupted (ended between events)"),
        ([PIECE, PIECE[:20]], "interrupted (cut inside an event)"),
        ([PIECE, threading.Event()], "interrupted (idle timeout)"),
        ([b"data: %b\n\n" % (b"x" * 2000), FINISH], "completed, 1 event over relay_max_event"),
        ([b"data: \xff\n\n", FINISH], "completed, 1 event not UTF-8"),
    ]:
        assert ending(relay, server, parts) == expected


def test_a_terminal_chat_failure_stops_one_retry(start, server):
    relay = start(target=server.url)
    ending(relay, server, [b'data: {"error":{"type":"upstream_error","message":"No."}}\n\n'])
    client = clients.http(relay.url)
    assert (
        client.post("/v1/chat/completions", content=BODY.replace(b'"a"', b'"b"')).status_code == 200
    )
    assert [client.post("/v1/chat/completions", content=BODY).status_code for _ in "12"] == [
        400,
        200,
    ]


@pytest.mark.shared
def test_public_chat_streams(start, server):
    relay = start(target=server.url)
    with gzip.open(SHARED / "data" / "chat.jsonl.gz") as lines:
        bodies = [e["response"].encode() for line in lines for e in json.loads(line)["exchanges"]]
    endings = [ending(relay, server, [b[i : i + 97] for i in range(0, len(b), 97)]) for b in bodies]
    assert endings.count("completed") == 22
    assert [e.split(" (")[0] for e in endings if e != "completed"] == ["failed"] * 3


@pytest.mark.shared
def test_captures_from_llama_server_and_ogx(start, server):
    relay = start(target=server.url)
    for name, expected in {
        "llama-chat-stream": "completed",
        "llama-kvfull-chat-cat": "failed (500: Context size has been exceeded.)",
        "llama-kvfull-responses-cat": "failed (500: Context size has been exceeded.)",
        "llama-responses-stream": "completed",
        "llama-truncated-stream": "completed",
        "ogx-overflow-stream": "failed (invalid_prompt: request (3031 tokens)",
        "ogx-prev-unknown-stream": "failed (404: Response 'resp_nope' not found.",
        "ogx-responses-stream": "incomplete (length)",
    }.items():
        capture = SHARED / "data" / "servers" / name
        body = capture.with_suffix(".http").read_text().partition("\n\n")[2].encode()
        path = "/v1/chat/completions" if "chat" in name else "/v1/responses"
        request = capture.with_suffix(".req.json").read_bytes()
        assert ending(relay, server, [body], path, request).startswith(expected), name

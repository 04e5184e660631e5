"""Flows to write as text, and what must come back from it."""

import json
from contextlib import closing

from mitmproxy import http
from mitmproxy.test import tflow

from responses_relay.api import sse
from responses_relay.api.writer import events_of
from responses_relay.recording import files
from responses_relay.recording.appending import Appender
from responses_relay.recording.text import handwritten, kept

BASE = "https://upstream.example/v1"


def exchange(sent, got, path="/responses", method="POST", status=200, **headers):
    """Each body is bytes or a JSON value. A list for `got` is a stream's events."""
    kind = "application/json"
    if isinstance(got, list):
        kind = "text/event-stream"
        got = b"".join(sse.encode(json.dumps(one).encode(), one.get("type")) for one in got)
    sent, got = (one if isinstance(one, bytes) else json.dumps(one).encode() for one in (sent, got))
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return tflow.tflow(
        req=http.Request.make(method, BASE + path, sent, headers),
        resp=http.Response.make(status, got, {"content-type": kind}),
    )


def streamed(items, name="resp_1"):
    return events_of(handwritten.response(items, name, {}))


def write(path, flows):
    with closing(Appender(path)) as appender:
        for flow in flows:
            appender.add(flow)
    return path


def essence(flow):
    """All of a flow but its times, and the headers and notes that nothing reads."""
    found = {"url": flow.request.url, "method": flow.request.method}
    found |= {"facts": kept.facts(flow), "error": flow.error and flow.error.msg}
    found["request"] = (flow.request.raw_content, sorted(kept.headers(flow.request).fields))
    response = flow.response
    found["response"] = response and (response.raw_content, sorted(response.headers.fields))
    found["status"] = flow.response and flow.response.status_code
    found["ended"] = flow.response and flow.response.timestamp_end is not None
    if flow.websocket:
        found["socket"] = [
            (message.type, message.from_client, message.dropped, message.content)
            for message in flow.websocket.messages
        ]
    return found


def assert_comes_back(path, flows):
    path.unlink(missing_ok=True)
    back = files.read(write(path, flows))
    assert [essence(flow) for flow in back] == [essence(flow) for flow in flows]

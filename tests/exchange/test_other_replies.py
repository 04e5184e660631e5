"""A 200 that is not the API's: what it is called, and that the client gets it as it came."""

import json

import pytest

from responses_relay.api.endpoints import Api
from responses_relay.config.values import Policy
from responses_relay.recording import replies
from tests.harness.rig import Rig, output_of
from tests.harness.server import Reply
from tests.harness.upstream import user

PAGE = (
    b"\n<!DOCTYPE html>\n<html><head><title>\n Sign in &amp; go</title><script>ask({\n"
    b'data: {"a": 1}\n\nerror: retry\n})</script></head>\n\n<body>Who is it?</body></html>'
)
TITLED = 'an HTML page titled "Sign in & go"'
BODIES = {
    "page": (PAGE, TITLED),
    "page that ends as an event does": (PAGE + b"\n\n", TITLED),
    "long page": (PAGE + b"<p>More.</p>\n\n" * 6000, TITLED),
    "untitled": (b"\xef\xbb\xbf<h1>Hello</h1>", "an HTML page"),
    "text": (b"Please sign in\nat the desk.\n", 'the text "Please sign in at the desk."'),
    "binary": (b"\x89PNG\r\n\x1a\n\0\0", "binary data"),
    "list": (b"[]", "a JSON list"),
    "message": (b'{"status": "ok", "message": "Sign in."}', 'JSON that says "Sign in."'),
    "echo": (b'{"url": "/", "json": {"input": "Private"}}', "JSON with the keys url, json"),
}
TYPES = [None, "text/html; charset=utf-8", "text/event-stream", "application/json"]


def answer_with(rig, body, content_type=None):
    headers = {"content-type": content_type} if content_type else {}
    rig.upstream.respond = lambda request: Reply(200, headers, [body])


def told(report):
    return report.outcome, report.why, report.error_message


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("policy", [Policy.CLIENT, Policy.NEVER])
def test_it_is_a_failure_that_says_what_came(name, policy):
    body, description = BODIES[name]
    rig = Rig(store=policy)
    for content_type in TYPES:
        answer_with(rig, body, content_type)
        for stream, chunk in ((False, 10**6), (True, 10**6), (True, 1 + len(body) // 1000)):
            report, shown = rig.send({"input": "a", "stream": stream}, chunk=chunk)
            assert shown == body
            assert told(report) == ("failed", "not an API reply", description)
    recorded = replies.read_body(Api.RESPONSES, 200, body).outcome
    assert (recorded.why, recorded.failure.message) == ("not an API reply", description)


@pytest.mark.parametrize("name", ["page", "page that ends as an event does", "long page"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_delta_that_gets_a_page_is_resent_and_the_client_gets_one_page(name, stream):
    body, _ = BODIES[name]
    rig = Rig()
    _, shown = rig.send({"input": [user("a")]})
    answer_with(rig, body, "text/html")
    items = [user("a"), *output_of(shown), user("b")]
    report, shown = rig.send({"input": items, "stream": stream}, chunk=500)
    assert (shown, report.resent, report.added_attempts) == (body, True, [])
    assert told(report) == ("failed", "not an API reply", TITLED)


def test_a_page_in_place_of_a_chat_stream_is_not_translated_away():
    rig = Rig(chat=True)
    answer_with(rig, PAGE, "text/html")
    report, shown = rig.send({"model": "m", "input": "a", "stream": True}, chunk=7)
    assert (shown.strip(), report.error_message) == (PAGE.strip(), TITLED)


def test_chat_chunks_are_no_responses_stream():
    rig = Rig()
    answer_with(rig, b'data: {"choices": []}\n\ndata: [DONE]\n\n', "text/event-stream")
    report, _ = rig.send({"input": "a", "stream": True})
    assert told(report) == ("failed", "not an API reply", "a chat completion")


COMPLETED = {"id": "resp_1", "status": "completed", "output": []}
EVENT = b"data: %b\n\n" % json.dumps({"type": "response.completed", "response": COMPLETED}).encode()


@pytest.mark.parametrize(
    ("body", "outcome", "why"),
    [
        (EVENT, "completed", None),
        (b"\n\nready\n" + EVENT, "completed", None),
        (json.dumps(COMPLETED).encode(), "completed", None),
        (b"", "interrupted", "ended between events"),
        (b"dat", "interrupted", "cut inside an event"),
        (b'{"id": "resp_1", "outp', "interrupted", "unreadable reply"),
    ],
)
@pytest.mark.parametrize("content_type", [None, "text/html"])
def test_the_api_is_known_by_its_body_under_any_content_type(body, outcome, why, content_type):
    rig = Rig()
    answer_with(rig, body, content_type)
    report, shown = rig.send({"input": "a", "stream": True}, chunk=2)
    assert (shown, report.outcome, report.why) == (body, outcome, why)

"""Requests that are not to a model: what makes two the same, and in which order they are served."""

import json

import httpx2
import pytest
from mitmproxy import http
from mitmproxy.test import tflow

from responses_relay.recording.parsing import parse_request
from responses_relay.recording.scrub import scrubbed
from responses_relay.replay.matching import Matcher
from tests.replay.test_matching import served

KEY = "sk-proj-Zq8Xw3LmT5vB7nK2Rj9Yd4Hs6"


def sent(target, method="POST", **body):
    """As the SDK's HTTP library writes it, with a new boundary each time."""
    headers = {"authorization": f"Bearer {KEY}"} | body.pop("headers", {})
    made = httpx2.Request(method, f"https://upstream.example/v1{target}", headers=headers, **body)
    return http.Request.make(method, str(made.url), made.read(), dict(made.headers))


def get(target):
    return sent(target, "GET")


def upload(content=b"Tides.\n", name="a.md", kind="text/markdown", **fields):
    return sent("/files", files={"file": (name, content, kind)}, data=fields)


def embed(text, **fields):
    return sent("/embeddings", json={"model": "e", "input": text, **fields})


def asked(request):
    return parse_request(request, request.content)


def as_recorded(request):
    return scrubbed(tflow.tflow(req=request).get_state(), 10**9, frozenset()).request


def matcher_of(*requests, in_order=False):
    recorded = [asked(as_recorded(request)) for request in requests]
    matcher = Matcher(recorded.__getitem__, (), in_order)
    for number, one in enumerate(recorded):
        matcher.add(number, one, None)
    matcher.end_recording()
    return matcher


def replies(matcher, *requests):
    return [served(matcher, asked(request)) for request in requests]


def cut_short(request):
    request.content = request.content[:-4]
    return request


BINARY = b"\x89PNG\r\n\r\n\xff"
SECRETS = json.dumps({"api_key": "Hs6Yd4Rj9K2n", "a": f"Hs6Yd4Rj9K2n {KEY}"}).encode()
QUOTED = {"content-type": 'multipart/form-data; charset=utf-8; boundary="a b"'}
SAME = {
    "boundary": (upload(), upload()),
    "quoted boundary": (
        upload(),
        sent("/files", headers=QUOTED, files={"file": ("a.md", "Tides.\n")}),
    ),
    "binary file": (upload(BINARY), upload(BINARY)),
    "guessed media type": (upload(), upload(kind="application/octet-stream")),
    "order of fields": (upload(a="1", b="2"), upload(b="2", a="1")),
    "broken form": (cut_short(upload()), cut_short(upload())),
    "credentials in a file": (upload(SECRETS), upload(SECRETS)),
    "credentials in a binary file": (upload(BINARY + SECRETS), upload(BINARY + SECRETS)),
    "credential in a field": (upload(api_key="one"), upload(api_key="two")),
    "form": (sent("/a", data={"a": 1, "api_key": 2}), sent("/a", data={"api_key": 3, "a": 1})),
    "order of a query": (get("/files?a=1&b=2"), get("/files?b=2&a=1")),
    "address": (get("/files?api-version=1&key=a"), get("/files/?key=b")),
    "query of a model": (sent("/responses?a=1", json={}), sent("/responses?a=2", json={})),
    "label": (embed("a", user="1"), embed("a", user="2")),
    "an item's own id": tuple(
        sent("/conversations/c/items", json={"items": [{"role": "user", "content": "a", "id": n}]})
        for n in "12"
    ),
}
DIFFERENT = {
    'file.content is "a\nb"': (upload(b"a\r\nb"), upload(b"a\nb")),
    'file.content is "a\n"': (upload(b"a"), upload(b"a\n")),
    'file.content is "(10 bytes': (upload(BINARY), upload(BINARY + b"\n")),
    'file.filename is "é.md"': (upload(), upload(name="é.md")),
    'purpose is "batch"': (upload(purpose="vision"), upload(purpose="batch")),
    'a[0] is "2"': (upload(a=["1", "2"]), upload(a=["2", "1"])),
    'input is "b"': (embed("a"), embed("b")),
    'input[0] is "b"': (embed(["a", "b"]), embed(["b", "a"])),
    "input[0][1] is 3": (embed([[1, 2]]), embed([[1, 3]])),
    'type is "b"': (sent("/a", json={"type": "a"}), sent("/a", json={"type": "b"})),
    '/files?purpose=b"': (get("/files?purpose=a"), get("/files?purpose=b")),
    '/items?include[]=a"': (sent("/items"), sent("/items?include[]=a")),
    'is "DELETE /v1/files/a"': (get("/files/a"), sent("/files/a", "DELETE")),
    'is "GET /v1/files/b"': (get("/files/a"), get("/files/b")),
}


@pytest.mark.parametrize("case", SAME)
def test_a_request_matches_however_it_is_written(case):
    recorded, live = SAME[case]
    assert replies(matcher_of(recorded), live) == [0]


@pytest.mark.parametrize("words", DIFFERENT)
def test_a_changed_request_misses_and_says_where(words):
    recorded, live = DIFFERENT[words]
    assert words in matcher_of(recorded).match(asked(live)).difference


@pytest.mark.parametrize("files", [None, {"file": b"a"}])
def test_a_credential_in_a_form_is_not_recorded(files):
    form = sent("/a", data={"api_key": "Hs6Yd4", "purpose": "batch"}, files=files)
    content = as_recorded(form).content
    assert (b"Hs6Yd4" in content, b"batch" in content) == (False, True)


def test_a_miss_names_the_nearest_path():
    matcher = matcher_of(embed("a"), get("/files/a"), get("/vector_stores/a/files/b"))
    assert matcher.match(asked(get("/vector_stores/a/files/c"))).nearest == 2


@pytest.mark.parametrize("in_order", [False, True])
def test_polling_gets_its_replies_in_order_and_then_the_last(in_order):
    a, b = get("/batches/a"), get("/batches/b")
    matcher = matcher_of(a, b, a, b, a, in_order=in_order)
    assert replies(matcher, b, b, b, a, a) == [1, 3, 3, 0, 2]
    assert matcher.unused() == [4]


def test_things_that_are_made_alike_are_told_apart_by_their_metadata():
    a, b, c = (sent("/conversations", json={"metadata": {"user": name}}) for name in "abc")
    assert replies(matcher_of(a, b), b, a) == [1, 0]
    assert replies(matcher_of(a, b), c, c) == [0, 1]


def test_in_order_a_changed_request_gets_the_next_reply_of_its_route():
    matcher = matcher_of(embed("a"), upload(), embed("b"), in_order=True)
    assert replies(matcher, embed("a"), embed("a"), embed("c"), embed("d")) == [0, 0, 2, None]
    assert 'filename is "b.md"' in matcher.match(asked(upload(name="b.md"))).difference

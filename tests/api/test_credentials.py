import json

import pytest

from responses_relay.api import credentials
from responses_relay.support.search import PIECE


def hidden(value, **style):
    text = json.dumps(value, **style).encode()
    return json.loads(credentials.replace_in_body(text, lambda secret: "X"))


def mcp(**fields):
    return {"tools": [{"type": "mcp", "server_label": "tides", **fields}]}


def domain(value):
    return {"domain_secrets": [{"domain": "a.example", "name": "KEY", "value": value}]}


@pytest.mark.parametrize("style", [{}, {"indent": 2}])
@pytest.mark.parametrize(
    ("sent", "left"),
    [
        (mcp(authorization='a"b\\'), mcp(authorization="X")),
        (
            mcp(headers={"Authorization": "Bearer a}", "X-Team": "b", "Accept": "text/plain"}),
            mcp(headers={"Authorization": "Bearer X", "X-Team": "X", "Accept": "text/plain"}),
        ),
        (
            mcp(server_url="https://me:pw@a.example/s/Zm9vYmFyYmF6cXV4MTIzNDU2/mcp?v=1&apiKey=k"),
            mcp(server_url="https://X@a.example/s/X/mcp?v=1&apiKey=X"),
        ),
        (domain("a"), domain("X")),
        ({"api_key": "a", "aws_session_token": "b"}, {"api_key": "X", "aws_session_token": "X"}),
        ({"extra_headers": {"x-pass": "a"}}, {"extra_headers": {"x-pass": "X"}}),
    ],
)
def test_credentials_in_a_body_are_found(sent, left, style):
    assert hidden(sent, **style) == left


@pytest.mark.parametrize(
    "body",
    [
        mcp(server_url="https://a.example/a-long-path-of-plain-words/mcp", authorization=None),
        {"properties": {"headers": {"type": "object", "description": "To send."}}},
        {"properties": {"api_key": {"type": "string"}, "authorization": {"$ref": "#/a"}}},
        {"prompt_cache_key": "a", "logprobs": [{"token": "a"}], "encrypted_content": "a"},
        {"arguments": json.dumps({"authorization": "what the model wrote"})},
        {"type": "error", "headers": {"retry-after": "3"}},
    ],
)
def test_what_only_looks_like_a_credential_stays(body):
    assert hidden(body) == body


def test_a_credential_is_found_wherever_a_large_body_is_cut():
    for length in range(PIECE - 50, PIECE):
        body = {"input": "." * length, "api_key": "sk-12345678"}
        assert hidden(body)["api_key"] == "X"
        text = credentials.replace_in_text(json.dumps(body).encode(), ["sk-12345678"], str.upper)
        assert text.endswith(b'"SK-12345678"}')


def test_dummy_keys_are_told_from_real_ones():
    assert all(map(credentials.is_word, ["anything", "not-needed", "PLACEHOLDER", "lm-studio"]))
    assert not any(map(credentials.is_word, ["sk-abcdef", "hunter22", "xKqPzLmW", "topsecret"]))

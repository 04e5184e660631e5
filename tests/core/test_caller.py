import pytest

from responses_relay.core.caller import Caller

HEADERS = [("Authorization", "Bearer one-secret"), ("User-Agent", "a")]


def caller(origin="https://a", target="/v1/responses", more=()):
    return Caller.of(origin, target, [*HEADERS, *more])


@pytest.mark.parametrize(
    "name",
    [
        "api-key",
        "X-Api-Key",
        "ChatGPT-Account-Id",
        "OpenAI-Organization",
        "OpenAI-Project",
        "x-goog-api-key",
    ],
)
def test_each_credential_makes_another_caller(name):
    assert caller(more=[(name, "1")]).digest != caller(more=[(name, "2")]).digest


def test_the_upstream_url_is_part_of_the_caller():
    others = [
        caller("https://b"),
        caller(target="/v2/responses"),
        caller(target="/v1/responses?key=1"),
    ]
    assert caller().digest not in [other.digest for other in others]


def test_a_stored_response_belongs_to_the_caller_that_made_it():
    fetching = caller(target="/v1/responses/r/input_items?limit=2", more=[("Cookie", "a=b")])
    assert fetching.digest == caller(target="/v1/responses/").digest


def test_credentials_are_redacted_and_never_shown():
    known = caller(target="/responses?key=two%2Fsecret")
    assert known.redact("one-secret two/secret") == "[redacted] [redacted]"
    assert "secret" not in repr(known)

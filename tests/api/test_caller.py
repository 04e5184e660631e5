import pytest

from responses_relay.api.caller import Caller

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
        "x-api-token",
        "x-bf-vk",
        "cf-access-client-secret",
        "x-signature",
        "Proxy-Authorization",
        "azureml-model-deployment",
    ],
)
def test_each_credential_makes_another_caller(name):
    assert caller(more=[(name, "1")]).digest != caller(more=[(name, "2")]).digest


@pytest.mark.parametrize(
    "name",
    [
        "Idempotency-Key",
        "x-idempotency-token",
        "Sec-WebSocket-Key",
        "x-request-id",
        "Cookie",
        "DPoP",
    ],
)
def test_what_changes_with_each_request_makes_no_new_caller(name):
    assert caller(more=[(name, "1")]).digest == caller().digest


def test_the_beta_client_is_the_same_caller():
    assert caller(target="/v1/responses?beta=true").digest == caller().digest


@pytest.mark.parametrize(
    ("target", "others", "callers"),
    [
        ("/responses", [], 2),
        ("/responses", [("OpenAI-Project", "shared"), ("Authorization", "")], 2),
        ("/responses?key=k", [], 1),
    ],
)
def test_cookies_name_a_caller_only_when_no_key_does(target, others, callers):
    assert len({Caller.of("", target, [*others, ("Cookie", c)]).digest for c in "ab"}) == callers


def test_the_user_can_name_more_credential_headers():
    more = frozenset({"x-team"})
    one, other = (Caller.of("", "/", [("X-Team", f"pass-{n}-word")], more) for n in "12")
    assert (one.digest != other.digest, one.redact("pass-1-word")) == (True, "[redacted]")


def test_nothing_new_is_kept_under_a_digest_that_callers_share():
    callers = [caller(), caller(more=[("x-api-token", "1")])]
    (shared,) = {one.earlier_digest for one in callers}
    assert shared not in [one.digest for one in callers]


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
    assert "mcp-1234" in known.secrets_with(b'{"authorization": "Bearer mcp-1234"}')

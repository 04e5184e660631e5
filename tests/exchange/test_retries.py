import json

import pytest

from tests.harness.rig import Rig
from tests.harness.upstream import called, failing, result, said, thought, user

FIRST = {"role": "user", "content": "a", "status": "odd"}
BODY = {"model": "m", "stream": True, "input": [FIRST]}
THOUGHT, CALL = thought(), called("f")


def failed_once(tamper=None, **config):
    rig = Rig(**config)
    rig.upstream.model = lambda context: [THOUGHT, CALL]
    rig.upstream.tamper = tamper or failing(keep_items=True)
    rig.send(BODY)
    return rig


def stopped(rig, body=BODY):
    return rig.send(body)[0].decision == "retry stopped"


@pytest.mark.parametrize(
    ("change", "is_retry"),
    [
        ({"client_metadata": {"attempt": 2}}, True),
        ({"input": [dict(reversed(FIRST.items()))]}, True),
        ({"input": [FIRST, THOUGHT | {"content": None}]}, True),
        ({"input": [FIRST, THOUGHT, CALL, result(CALL, "done")]}, True),
        ({"input": [FIRST, THOUGHT, CALL, result(called("g"), "done")]}, False),
        ({"input": [FIRST, said("Not from that stream.")]}, False),
        ({"input": [FIRST, THOUGHT, user("Try again.")]}, False),
        ({"input": [user("a")]}, False),
        ({"model": "other"}, False),
        ({"max_output_tokens": 5}, False),
    ],
)
def test_what_counts_as_a_retry(change, is_retry):
    assert stopped(failed_once(), BODY | change) is is_retry


@pytest.mark.parametrize(
    ("error", "remembered"),
    [
        ({"type": "error", "code": "invalid_image", "message": "x"}, True),
        ({"type": "error", "error": {"type": "upstream_error"}}, True),
        ({"error": {"code": "jev_no_fallback"}}, True),
        ({"error": {"code": "rate_limit_exceeded", "type": "upstream_error"}}, False),
        *(
            ({"error": {"code": code, "type": "upstream_error"}}, False)
            for code in (
                "stream_read_error",
                "ECONNRESET",
                "request_timeout",
                "unexpected_eof",
                504,
            )
        ),
        ({"error": {"code": "upstream_refusal", "type": "upstream_error"}}, True),
        ({"error": {"code": "server_is_overloaded"}}, False),
        ({"error": {"code": "context_length_exceeded"}}, False),
        ({"error": {"code": "never_heard_of_it"}}, False),
        ({"error": "upstream_error"}, False),
        (b"data: {", False),
    ],
)
def test_only_terminal_failures_are_remembered(error, remembered):
    raw = error if isinstance(error, bytes) else b"data: %b\n\n" % json.dumps(error).encode()
    assert stopped(failed_once(lambda call, events: [events[0], raw])) is remembered


@pytest.mark.parametrize(
    "codes", [("upstream_error", "upstream_error"), ("other", "upstream_error")]
)
def test_an_error_then_response_failed_stops_one_retry(codes):
    rig = failed_once(
        lambda c, e: [{"type": "error", "code": codes[0]}, failing(codes[1])(c, e)[-1]]
    )
    assert [stopped(rig), stopped(rig)] == [True, False]


def test_a_failure_waits_only_as_long_as_its_ttl():
    assert not stopped(failed_once(failure_ttl=0))
    rig = failed_once()
    rig.now += 121
    assert not stopped(rig)


def test_code_and_message_are_capped():
    code = "c" * 500
    rig = failed_once(failing(code, "m" * 5000), terminal_codes=frozenset([code]))
    error = json.loads(rig.send(BODY)[1])["error"]
    assert (len(error["code"]), len(error["message"])) == (100, 2000)


PASSING = [
    "The model is overloaded, try again later.",
    "Please retry in 20s.",
    "An error occurred. You can retry your request.",
    "Something went wrong. Please try again.",
    "The service is temporarily down.",
    "Service Unavailable",
    "We are at capacity right now.",
    "We're experiencing high demand.",
    "All workers are busy.",
    "Too Many Requests",
    "litellm.RateLimitError: 40000 tokens per minute",
    "The request was throttled.",
    "RESOURCE_EXHAUSTED",
    "The provider timed out after 60 s.",
    "context deadline exceeded",
    "read tcp 10.0.0.1:443: connection reset by peer",
    "socket hang up",
    "stream disconnected before completion",
    "unexpected EOF",
    "The provider returned status 503.",
    "502 Bad Gateway",
    "Internal Server Error",
    "The model is still loading.",
    "no healthy upstream",
    "当前分组上游负载已饱和\uff0c请稍后再试",
]
FOR_GOOD = [
    "",
    "All providers failed, and no fallback is left.",
    "The provider refused this content. Please try again with another prompt.",
    "This model is unavailable in your region.",
    "The account was closed.",
    "The upstream rejected the request (id req_4291503a).",
    "input[503] has a part that no provider takes.",
    "Every provider timed out. Do not retry.",
    "The model is permanently unavailable.",
    "Provider returned 503 (non-retryable).",
]


@pytest.mark.parametrize("message", PASSING + FOR_GOOD)
@pytest.mark.parametrize("field", ["code", "type"])
def test_a_retry_goes_through_if_the_message_tells_of_passing_trouble(field, message):
    error = {"type": "error", "error": {field: "upstream_error", "message": message}}
    rig = failed_once(lambda call, events: [events[0], error])
    assert stopped(rig) is (message in FOR_GOOD)


@pytest.mark.parametrize(
    ("code", "message", "is_stopped"),
    [
        ("gateway_failure", "Overloaded.", False),
        ("gateway_failure", "No such route.", True),
        ("rate_limit_exceeded", "Rate limit reached, try again later.", True),
        ("invalid_image_url", "Timeout while downloading the image.", False),
        ("jev_no_fallback", "Every provider is unavailable.", True),
        ("jev_no_fallback", "Try again in a minute.", False),
    ],
)
def test_the_message_counts_unless_the_user_has_listed_that_very_trouble(code, message, is_stopped):
    rig = failed_once(failing(code, message), terminal_codes=frozenset([code]))
    assert stopped(rig) is is_stopped


@pytest.mark.parametrize("first", [{"message": "Overloaded."}, {"code": "server_is_overloaded"}])
def test_one_sign_of_passing_trouble_holds_for_the_whole_stream(first):
    rig = failed_once(lambda c, e: [e[0], {"type": "error", **first}, failing()(c, e)[-1]])
    assert not stopped(rig)

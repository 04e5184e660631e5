"""Which errors say that a server is busy, and how long they ask a client to wait."""

import pytest

from responses_relay.api.outcome import Failure
from responses_relay.exchange.busy import is_busy, seconds_asked

PER_MINUTE = "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000."
NOON = 1798804800  # Fri, 01 Jan 2027 12:00:00 GMT


@pytest.mark.parametrize(
    ("status", "code", "kind", "message"),
    [
        (429, None, None, ""),
        (503, None, None, "<html>Service Unavailable</html>"),
        (529, None, "overloaded_error", "Overloaded"),
        (429, "rate_limit_exceeded", "tokens", f"{PER_MINUTE} Add a card under /account/billing."),
        (429, "429", None, "Over the token rate limit. Retry after 6 seconds, or ask for quota."),
        (429, "429", None, "You exceeded your current quota. Please retry in 23.5s."),
        (429, "429", None, "Quota exceeded for requests_per_minute."),
        (429, "429", None, "Resource has been exhausted (e.g. check quota)."),
        (500, "server_is_overloaded", None, ""),
        (None, "server_is_overloaded", "service_unavailable_error", ""),
        (None, "slow_down", "invalid_request_error", ""),
        (None, "rate_limit_exceeded", None, PER_MINUTE),
        (None, "server_error", "503", "Loading model"),
        (None, "server_error", None, "Selected model is at capacity."),
        (None, None, None, "litellm.RateLimitError: wait"),
    ],
)
def test_these_errors_are_busy(status, code, kind, message):
    assert is_busy(Failure(code, kind, message), status)


@pytest.mark.parametrize(
    ("status", "code", "kind", "message"),
    [
        (429, "insufficient_quota", "insufficient_quota", "Try again in 2s."),
        (429, None, "usage_limit_reached", "The usage limit has been reached"),
        (429, None, "usage_not_included", ""),
        (429, "quota_exceeded", None, ""),
        (429, None, None, "You exceeded your current quota, please check your plan."),
        (429, None, None, "You've hit your usage limit. Try again in 3 minutes."),
        (429, "429", None, "Rate limit exceeded: free-models-per-day."),
        (429, "429", "budget_exceeded", "Budget has been exceeded!"),
        (429, "rate_limit_exceeded", "tokens", "Request too large for m on tokens per min."),
        (429, "rate_limit_exceeded", "tokens", "On TPM: Limit 30000, Requested 45000."),
        (503, "invalid_api_key", None, ""),
        (401, "rate_limit_exceeded", None, ""),
        (400, None, None, "The server is overloaded."),
        (413, "rate_limit_exceeded", None, ""),
        (500, "server_error", None, "The server is overloaded."),
        (504, "server_is_overloaded", None, ""),
        (None, "insufficient_quota", None, ""),
        (None, "server_error", None, "An error occurred. You can retry your request."),
        (None, "invalid_prompt", None, "The prompt says that we are at capacity."),
        (None, "upstream_error", None, "The gateway gave up."),
    ],
)
def test_no_pause_cures_these(status, code, kind, message):
    assert not is_busy(Failure(code, kind, message), status)


@pytest.mark.parametrize(
    ("headers", "message", "seconds"),
    [
        ({"retry-after": "7"}, "Try again in 1s.", 7),
        ({"retry-after": "1.5"}, "", 1.5),
        ({"retry-after": "2, 2"}, "", 2),
        ({"retry-after": "1", "retry-after-ms": "250"}, "", 0.25),
        ({"retry-after": "Fri, 01 Jan 2027 12:00:09 GMT"}, "", 9),
        ({"retry-after": "Fri Jan  1 12:00:09 2027"}, "", 9),
        ({"retry-after": "Fri, 01 Jan 2027 11:00:00 GMT"}, "", 0),
        (
            {"retry-after": "Fri, 01 Jan 2027 09:00:04 GMT", "date": "1 Jan 2027 09:00:00 GMT"},
            "",
            4,
        ),
        ({}, "Please try again in 1m12.5s. Visit the docs.", 72.5),
        ({}, "Please try again in 20ms.", 0.02),
        ({}, "Please retry after 6 seconds.", 6),
        ({"retry-after": "-1"}, "", None),
        ({"retry-after": "nan"}, "", None),
        ({"retry-after": "soon"}, "Try again later.", None),
    ],
)
def test_the_wait_that_is_asked_for_is_read_in_each_form(headers, message, seconds):
    assert seconds_asked(headers, Failure(message=message), NOON) == seconds

"""What a run used of a subscription's quota."""

import pytest

from responses_relay.api.caller import Caller
from responses_relay.usage.quota import Quota

CALLER = Caller.of("http://upstream", "/responses", [])


@pytest.mark.parametrize(
    ("readings", "used", "now"),
    [
        ([("40", 9000), ("41.5", 9001), ("43", 9000)], 3, 43),
        ([("40", 9000), ("43", 9000), ("42", 9000), ("43", 9000)], 3, 43),
        ([("97", 9000), ("99", 9000), ("1", 27000), ("99", 9000), ("4", 27000)], 6, 4),
        ([("97", ""), ("2", "")], 2, 2),
        ([("nan", 9000), ("5", "soon"), ("-1", 9000), ("", 9000), ("6", 9000)], 1, 6),
    ],
)
def test_it_counts_across_a_reset_and_replies_out_of_order(readings, used, now):
    quota = Quota()
    for percent, reset_at in readings:
        headers = {"used-percent": percent, "window-minutes": "300", "reset-at": str(reset_at)}
        quota.see_headers(CALLER, {f"x-codex-primary-{key}": one for key, one in headers.items()})
    assert quota.line() == f"{used}% of the 5-hour limit (now at {now}%)"


def test_an_upstream_that_reports_none_has_no_line():
    quota = Quota()
    zeros = {"x-codex-secondary-used-percent": "0", "x-codex-secondary-window-minutes": "0"}
    quota.see_headers(CALLER, zeros)
    quota.see_message(CALLER, b'{"delta": "codex.rate_limits"}')
    assert (quota.line(), quota.plain()) == (None, [])

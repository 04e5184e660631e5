"""A relay's totals as text, for its last words."""

from collections import Counter
from collections.abc import Sequence

from responses_relay.exchange.record import Decision
from responses_relay.support.text import size
from responses_relay.usage.findings import Finding
from responses_relay.usage.prices import Prices
from responses_relay.usage.tally import Tally
from responses_relay.usage.totals import Totals
from responses_relay.views import overview


def render(
    title: str,
    totals: Totals,
    prices: Prices,
    findings: Sequence[Finding] = (),
    quota: str | None = None,
) -> str:
    """Empty if there was no exchange."""
    if not totals.exchanges:
        return ""

    def explain(tally: Tally) -> overview.Rows:
        for one in findings:
            if one.conversation is tally:
                cost = prices.in_words(one.cost(prices), one.paid)
                yield overview.finding_row(one.kind, one.turn, cost, one.reason)

    tallies = totals.latest_conversations()
    conversations = overview.render(tallies, totals.tally, prices, explain=explain)
    return f"{title}\n{_table(totals, quota)}\n\n{conversations}"


def _table(totals: Totals, quota: str | None) -> str:
    outcomes: Counter[str] = Counter()
    for (_, outcome), count in totals.exchanges.items():
        outcomes[outcome] += count
    saved = size(totals.saved)
    if totals.received:
        saved += f" ({totals.saved / totals.received:.0%})"
    rows: list[tuple[str, object]] = [
        ("turns", totals.exchanges.total()),
        ("deltas", totals.decided(Decision.DELTA)),
        ("resends", totals.resends),
        ("retries stopped", totals.decided(Decision.RETRY_STOPPED)),
        ("bytes received", size(totals.received)),
        ("bytes sent", size(totals.sent)),
        ("bytes saved", saved),
    ]
    rows += [(f"whole: {cause}", count) for cause, count in totals.misses.most_common()]
    rows += [(f"outcome: {outcome}", count) for outcome, count in outcomes.most_common()]
    if quota:
        rows.append(("quota used", quota))
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"  {label:<{width}}  {value}" for label, value in rows)

"""A relay's totals as text, for its last words."""

from collections import Counter

from responses_relay.api.text import size
from responses_relay.exchange.record import Decision
from responses_relay.usage.facts import Totals
from responses_relay.usage.prices import Prices
from responses_relay.views import overview


def render(title: str, totals: Totals, prices: Prices) -> str:
    """Empty if there was no exchange."""
    if not totals.exchanges:
        return ""
    conversations = overview.render(totals.latest_conversations(), totals.tally, prices)
    return f"{title}\n{_table(totals)}\n\n{conversations}"


def _table(totals: Totals) -> str:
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
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"  {label:<{width}}  {value}" for label, value in rows)

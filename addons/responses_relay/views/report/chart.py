"""The measures of the page's chart."""

from collections.abc import Sequence
from itertools import count
from math import ceil

from responses_relay.views.report.contents import Thread


def round_step(most: int, steps: int) -> int:
    """The least of 1, 2, 5, 10, 20… that reaches `most` in so many steps."""
    rounds = (factor * 10**power for power in count() for factor in (1, 2, 5))
    return int(next(step for step in rounds if step * steps >= most))


def ticks(threads: Sequence[Thread]) -> list[int]:
    heights = (row.tokens.input + row.tokens.output for one in threads for row in one.rows)
    most = max(heights, default=0)
    step = round_step(most, 4)
    return [step * n for n in range(max(1, ceil(most / step)) + 1)]


def short(tokens: int) -> str:
    if tokens >= 10**6:
        return f"{tokens / 10**6:g}M"
    if tokens >= 1000:
        return f"{tokens / 1000:g}k"
    return str(tokens)


def outlines(threads: Sequence[Thread], most: int) -> dict[str, str]:
    """SVG paths for a small copy of the chart. A turn is 1 wide, and `most` tokens are 1 high."""
    given = ["M0 1"]
    cached = ["M0 1"]
    marks = []
    slot = 0
    for thread in threads:
        for row in thread.rows:
            given.append(f"V{1 - row.tokens.input / most:.2f}h1")
            cached.append(f"V{1 - row.tokens.cached / most:.2f}h1")
            if row.has_failed or row.cache_break:
                marks.append(f"M{slot + 0.5} 0v.2")
            slot += 1
        given.append("V1h1")
        cached.append("V1h1")
        slot += 1
    return {"uncached": "".join(given), "cached": "".join(cached), "marks": "".join(marks)}

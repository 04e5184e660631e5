"""A run as one HTML page that loads nothing. The template escapes everything that it is given."""

import hashlib
from base64 import b64encode
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import files
from itertools import count
from math import ceil

from jinja2 import Environment, PackageLoader, StrictUndefined

from responses_relay.api import text
from responses_relay.api.text import clip, counted, size
from responses_relay.views.report.contents import ReportContents

_FOLDED_FROM = 600
_FOLDED_LINES = 8
_WORTH_A_LINK = 40


@dataclass(frozen=True)
class Spot:
    anchor: str
    label: str


class Spots:
    """Where each text first stands on the page, so that it is written only once."""

    def __init__(self) -> None:
        self._first: dict[int, Spot] = {}

    def earlier(self, text: Hashable, anchor: str, label: str) -> Spot | None:
        here = Spot(anchor, label)
        first = self._first.setdefault(hash(text), here)
        if first is here:
            return None
        return first


def _round_step(most: int, steps: int) -> int:
    """The least of 1, 2, 5, 10, 20… that reaches `most` in so many steps."""
    rounds = (factor * 10**power for power in count() for factor in (1, 2, 5))
    return int(next(step for step in rounds if step * steps >= most))


def _ticks(most: int) -> list[int]:
    step = _round_step(most, 4)
    return [step * n for n in range(max(1, ceil(most / step)) + 1)]


def _short(tokens: int) -> str:
    if tokens >= 10**6:
        return f"{tokens / 10**6:g}M"
    if tokens >= 1000:
        return f"{tokens / 1000:g}k"
    return str(tokens)


def render(run: ReportContents, name: str) -> Iterator[str]:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "clip": clip,
        "counted": counted,
        "dollars": text.dollars,
        "duration": text.duration,
        "number": "{:,}".format,
        "share": text.share,
        "short": _short,
        "size": size,
    }
    environment.tests |= {
        "long": lambda text: len(text) > _FOLDED_FROM or text.count("\n") > _FOLDED_LINES,
        "brief": lambda text: len(text) < _WORTH_A_LINK,
    }
    script = (files(__package__) / "page.js").read_text("utf-8")
    heights = (row.tokens.input + row.tokens.output for one in run.threads for row in one.rows)
    return environment.get_template("page.html").generate(
        name=name,
        run=run,
        threads=run.threads,
        prices=run.prices,
        started=datetime.fromtimestamp(run.total.started, UTC),
        round_step=_round_step,
        ticks=_ticks(max(heights, default=0)),
        spots=Spots(),
        script=script,
        script_digest=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )

"""A run as one HTML page that loads nothing. The template escapes everything that it is given."""

import hashlib
from base64 import b64encode
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import files
from math import ceil, log10

from jinja2 import Environment, PackageLoader, StrictUndefined

from responses_relay.cli.reports.run import Run
from responses_relay.core.report import units
from responses_relay.core.text import clip, counted, size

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
        return None if first is here else first


def ticks(most: int) -> list[int]:
    """Round values for an axis, from 0 to at least `most`."""
    unit = 10 ** max(0, int(log10(max(most, 1) / 4)))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 4 * unit * factor >= most)
    return [step * n for n in range(max(1, ceil(most / step)) + 1)]


def _short(count: int) -> str:
    scale, unit = (10**6, "M") if count >= 10**6 else (1000, "k") if count >= 1000 else (1, "")
    return f"{count / scale:g}{unit}"


def render(run: Run, name: str) -> Iterator[str]:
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
        "dollars": units.dollars,
        "duration": units.duration,
        "number": "{:,}".format,
        "share": units.share,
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
        ticks=ticks(max(heights, default=0)),
        spots=Spots(),
        script=script,
        script_digest=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )

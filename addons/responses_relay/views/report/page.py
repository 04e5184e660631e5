"""A run as one HTML page that loads nothing. The template escapes everything that it is given."""

import hashlib
from base64 import b64encode
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from responses_relay.support import text
from responses_relay.support.text import clip, counted, size
from responses_relay.usage import spend
from responses_relay.views import overview
from responses_relay.views.report import chart, excerpts, lists
from responses_relay.views.report.contents import ReportContents

_FOLDED_FROM = 600
_FOLDED_LINES = 8
_WORTH_A_LINK = 40
_SCRIPTS = ("page.js", "chart.js", "place.js", "search.js", "links.js")


@dataclass(frozen=True)
class Spot:
    anchor: str
    conversation: int
    label: str

    def label_from(self, conversation: int) -> str:
        if conversation == self.conversation:
            return self.label
        return f"conversation {self.conversation}, {self.label}"


class Spots:
    """Where each text first stands on the page, so that it is written only once."""

    def __init__(self) -> None:
        self._first: dict[int, Spot] = {}

    def earlier(self, text: Hashable, anchor: str, conversation: int, label: str) -> Spot | None:
        here = Spot(anchor, conversation, label)
        first = self._first.setdefault(hash(text), here)
        if first is here:
            return None
        return first


def _part(share: float) -> str:
    if 0 < share < 0.005:
        return "<1%"
    return text.share(share)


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
        "part": _part,
        "preamble_length": excerpts.preamble_length,
        "share": text.share,
        "short": chart.short,
        "size": size,
    }
    environment.tests |= {
        "long": lambda text: len(text) > _FOLDED_FROM or text.count("\n") > _FOLDED_LINES,
        "brief": lambda text: len(text) < _WORTH_A_LINK,
    }
    script = "\n".join((files(__package__) / one).read_text("utf-8") for one in _SCRIPTS)
    return environment.get_template("page.html").generate(
        name=name,
        run=run,
        threads=run.threads,
        prices=run.prices,
        started=datetime.fromtimestamp(run.total.started, UTC),
        numbers={thread.tally.id: thread.number for thread in run.threads},
        lists=lists,
        leading=spend.leading,
        part_of=overview.part_of,
        without_counts=overview.without_counts,
        round_step=chart.round_step,
        outlines=chart.outlines,
        ticks=chart.ticks(run.threads),
        spots=Spots(),
        script=script,
        script_digest=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )

"""What `responses-relay usage` prints: a table with bars, JSON or CSV."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from datetime import datetime

from responses_relay.support.text import counted, dollars, inert, share, some_of
from responses_relay.usage.file.runs import NotedRun
from responses_relay.usage.file.sums import UsageSum, UsageSums
from responses_relay.usage.prices import Lack
from responses_relay.views.spend_json import fields

_FIGURES = (
    "turns",
    "input_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
    "priced_cost",
    "unpriced_turns",
)
_LATER_FIGURES = ("estimated_cost", "estimated_replies", "fees", "cache_breaks", "lost_tokens")
"""In CSV these follow `findings`, so that the columns before them keep their places."""
_ABOUT_A_RUN = ("started", "project", "program")
_MOST_NAMED = 3
_COSTS = ("priced_cost", "estimated_cost", "fees")
_COST_DIGITS = 10
_LONGEST_BAR = 20
# A spreadsheet would run this as a formula, or read it as a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"\s++|\s*+(?:[=+\-@'\uff1d\uff0b\uff0d\uff20].*|[\d\s.,:/%e+-]+|true|false)", re.I
)


def as_json(sums: UsageSums) -> str:
    rows = [{"key": key, **_about(sums, key), **_plain(one)} for key, one in sums.rows.items()]
    return json.dumps({"by": sums.by, "rows": rows, "total": _plain(sums.total)})


def _about(sums: UsageSums, key: str) -> dict[str, object]:
    if sums.by != "run":
        return {}
    return fields(sums.runs[key], *_ABOUT_A_RUN)


def _plain(one: UsageSum) -> dict[str, object]:
    findings = [
        {"kind": kind, "count": found.count, "cost": found.cost}
        for kind, found in one.findings.items()
    ]
    left_out = [lack.plain() for lack in one.left_out]
    return {
        **_figures(one, _FIGURES),
        "findings": findings,
        **_figures(one, _LATER_FIGURES),
        "left_out": left_out,
    }


def _figures(one: UsageSum, names: tuple[str, ...]) -> dict[str, float]:
    figures = fields(one, *names)
    return figures | {name: round(figures[name], _COST_DIGITS) for name in _COSTS if name in names}


def as_csv(sums: UsageSums) -> str:
    """It has no total, which would count twice in a column's sum."""
    out = io.StringIO()
    about = _ABOUT_A_RUN if sums.by == "run" else ()
    header = ["key", *_FIGURES, "findings", *_LATER_FIGURES, *about]
    csv.writer(out, lineterminator="\n").writerow(header)
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for key, one in sums.rows.items():
        findings = sum(found.count for found in one.findings.values())
        row = [key if sums.by == "day" else _as_text(key), *_figures(one, _FIGURES).values()]
        row += [findings, *_figures(one, _LATER_FIGURES).values()]
        if about:
            run = sums.runs[key]
            row += [start_of(run), _as_text(run.project or ""), _as_text(run.program or "")]
        writer.writerow(row)
    return out.getvalue().removesuffix("\n")


def _as_text(text: str) -> str:
    """A cell that a spreadsheet takes for text."""
    cell = inert(text)
    return f"'{cell}" if _NOT_TEXT.fullmatch(cell) else cell


def start_of(run: NotedRun) -> str:
    return datetime.fromtimestamp(run.started).isoformat(" ", "minutes")


def as_table(sums: UsageSums, block: str) -> str:
    """The bars are made of `block`. They show cost, or tokens if nothing has cost anything.

    A table of runs has their findings in place of bars.
    """
    names = [[sums.by], *([inert(key)] for key in sums.rows), ["total"]]
    if sums.by == "run":
        names[0] += _ABOUT_A_RUN
        for cells, key in zip(names[1:], sums.rows, strict=False):
            run = sums.runs[key]
            cells += [start_of(run), inert(run.project or "several"), inert(run.program or "")]
        names[-1] += [""] * len(_ABOUT_A_RUN)
        ends = ["findings", *map(_findings_in_brief, sums.rows.values()), ""]
    else:
        ends = ["", *(block * length for length in _bar_lengths(sums)), ""]
    figures = [["turns", "input", "cached", "output", "cost "]]
    figures += map(_cells, [*sums.rows.values(), sums.total])
    name_widths = _widths(names)
    figure_widths = _widths(figures)
    lines = []
    for left, right, end in zip(names, figures, ends, strict=True):
        cells = [*map(_padded, left, name_widths), *map(str.rjust, right, figure_widths)]
        lines.append(f"{'  '.join(cells)} {end}".rstrip())
    return "\n".join([*lines, "", *_notes(sums)])


def _widths(table: list[list[str]]) -> list[int]:
    return [max(map(_width, column)) for column in zip(*table, strict=True)]


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _cells(one: UsageSum) -> list[str]:
    cached = share(one.hit_rate) if one.input_tokens else ""
    cost = f"{dollars(one.priced_cost)} "
    if one.unpriced_turns and one.priced_cost:
        cost = f"{dollars(one.priced_cost)}+"
    elif one.unpriced_turns:
        cost = f"{dollars(None)} "
    if one.estimated_replies and one.priced_cost:
        cost = f"~{cost}"
    return [f"{one.turns:,}", f"{one.input_tokens:,}", cached, f"{one.output_tokens:,}", cost]


def _findings_in_brief(one: UsageSum) -> str:
    parts = [
        inert(kind) + (f" ({found.count:,})" if found.count > 1 else "")
        for kind, found in one.findings.items()
    ]
    if one.cache_breaks:
        parts.append(f"{counted(one.cache_breaks, 'cache break')} lost {one.lost_tokens:,} tokens")
    return ", ".join(parts)


def _bar_lengths(sums: UsageSums) -> list[int]:
    amounts = [one.priced_cost for one in sums.rows.values()]
    if not any(amounts):
        amounts = [one.input_tokens + one.output_tokens for one in sums.rows.values()]
    most = max(amounts, default=0) or 1
    return [max(round(_LONGEST_BAR * amount / most), int(amount > 0)) for amount in amounts]


def _notes(sums: UsageSums) -> Iterator[str]:
    total = sums.total
    if total.priced_cost:
        yield "Costs are estimates, at the prices of their day."
    elif sums.by != "run":
        yield "The bars show tokens."
    if total.estimated_replies:
        yield f"A ~ marks a cost that is partly a guess: {total.cost.estimate_note}."
    if total.fees:
        yield f"The cost includes {dollars(total.fees)} of fees for hosted tools."
    if total.unpriced_turns:
        what = "no price or no counts"
        if any(one.why is Lack.FEE for one in total.left_out):
            what = "no price, no counts or an unknown fee"
        unpriced = f"{total.unpriced_turns:,} of {total.turns:,}"
        yield f"Turns with {what}, which the cost leaves out: {unpriced}."
        yield f"Left out: {inert(some_of(list(map(str, total.left_out)), _MOST_NAMED))}."
    for kind, found in sorted(total.findings.items(), key=lambda pair: -(pair[1].cost or 0)):
        yield f"Findings of {inert(kind)}: {found.count:,}, cost {dollars(found.cost)}."
    if total.cache_breaks:
        lost = f"{total.lost_tokens:,} tokens lost, cost {dollars(total.breaks.cost)}"
        yield f"Cache breaks: {total.cache_breaks:,}, {lost}."
    if sums.by == "day":
        yield "`responses-relay usage --by run` lists the runs."
    elif sums.by == "run":
        yield "`responses-relay usage RUN` explains a run."


def _width(text: str) -> int:
    """In a terminal's columns."""
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    marks = sum(unicodedata.category(letter) in ("Mn", "Me", "Cf") for letter in text)
    return len(text) + wide - marks

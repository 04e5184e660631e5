"""What `responses-relay usage` prints: a table with bars, JSON or CSV."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator

from responses_relay.support.text import dollars, inert, share
from responses_relay.usage.file.sums import UsageSum, UsageSums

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
_COST_DIGITS = 10
_LONGEST_BAR = 20
# A spreadsheet would run this as a formula, or read it as a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"\s++|\s*+(?:[=+\-@'\uff1d\uff0b\uff0d\uff20].*|[\d\s.,:/%e+-]+|true|false)", re.I
)


def as_json(sums: UsageSums) -> str:
    rows = [{"key": key, **_plain(one)} for key, one in sums.rows.items()]
    return json.dumps({"by": sums.by, "rows": rows, "total": _plain(sums.total)})


def _plain(one: UsageSum) -> dict[str, object]:
    findings = [
        {"kind": kind, "count": found.count, "cost": found.cost}
        for kind, found in one.findings.items()
    ]
    return {**_figures(one), "findings": findings}


def _figures(one: UsageSum) -> dict[str, float]:
    figures = {name: getattr(one, name) for name in _FIGURES}
    figures["priced_cost"] = round(one.priced_cost, _COST_DIGITS)
    return figures


def as_csv(sums: UsageSums) -> str:
    """It has no total, which would count twice in a column's sum."""
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerow(["key", *_FIGURES, "findings"])
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for key, one in sums.rows.items():
        cell = inert(key)
        if sums.by != "day" and _NOT_TEXT.fullmatch(cell):
            cell = f"'{cell}"
        findings = sum(found.count for found in one.findings.values())
        writer.writerow([cell, *_figures(one).values(), findings])
    return out.getvalue().removesuffix("\n")


def as_table(sums: UsageSums, block: str) -> str:
    """The bars are made of `block`. They show cost, or tokens if nothing has cost anything."""
    table = [[sums.by, "turns", "input", "cached", "output", "cost "]]
    table += [_cells(inert(key), one) for key, one in sums.rows.items()]
    table.append(_cells("total", sums.total))
    bars = ["", *(block * length for length in _bar_lengths(sums)), ""]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    lines = []
    for (key, *figures), bar in zip(table, bars, strict=True):
        padded = key + " " * (widths[0] - _width(key))
        cells = [padded, *map(str.rjust, figures, widths[1:])]
        lines.append(f"{'  '.join(cells)} {bar}".rstrip())
    return "\n".join([*lines, "", *_notes(sums.total)])


def _cells(key: str, one: UsageSum) -> list[str]:
    cached = ""
    if one.input_tokens:
        cached = share(min(1, one.cached_tokens / one.input_tokens))
    cost = f"{dollars(one.priced_cost)} "
    if one.unpriced_turns and one.priced_cost:
        cost = f"{dollars(one.priced_cost)}+"
    elif one.unpriced_turns:
        cost = f"{dollars(None)} "
    return [key, f"{one.turns:,}", f"{one.input_tokens:,}", cached, f"{one.output_tokens:,}", cost]


def _bar_lengths(sums: UsageSums) -> list[int]:
    amounts = [one.priced_cost for one in sums.rows.values()]
    if not any(amounts):
        amounts = [one.input_tokens + one.output_tokens for one in sums.rows.values()]
    most = max(amounts, default=0) or 1
    return [max(round(_LONGEST_BAR * amount / most), int(amount > 0)) for amount in amounts]


def _notes(total: UsageSum) -> Iterator[str]:
    if total.priced_cost:
        yield "Costs are estimates, at the prices of their day."
    else:
        yield "The bars show tokens."
    if total.unpriced_turns:
        unpriced = f"{total.unpriced_turns:,} of {total.turns:,}"
        yield f"Turns with no price or no counts, which the cost leaves out: {unpriced}."
    for kind, found in sorted(total.findings.items(), key=lambda pair: -(pair[1].cost or 0)):
        yield f"Findings of {inert(kind)}: {found.count:,}, cost {dollars(found.cost)}."


def _width(text: str) -> int:
    """In a terminal's columns."""
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    marks = sum(unicodedata.category(letter) in ("Mn", "Me", "Cf") for letter in text)
    return len(text) + wide - marks

"""Text for people: what came from traffic must stay text wherever it is shown."""

import re
from collections.abc import Sequence

# Joiners, no-break spaces and direction marks are not here: emoji and many scripts need them.
_ACTIVE = re.compile(
    r"(?P<flag>\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f)"  # Scotland's is spelt in tags.
    r"|[\x00-\x1f\x7f-\x9f\u2028\u2029"  # Controls and line breaks.
    r"\u202a-\u202e\u2066-\u206f"  # Overrides, embeddings and isolates, which reorder text.
    r"\ufff9-\ufffb\U000e0000-\U000e007f"  # Annotations and tags, which hide text.
    r"\ud800-\udfff]"  # Lone surrogates, which cannot be encoded.
)


def clip(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return text[: limit - 1] + "…"


def inert(text: str, keep: str = "") -> str:
    """Escape what could drive a terminal, or make text read as something else."""

    def escaped(found: re.Match[str]) -> str:
        harmless = found["flag"] or found[0] in keep
        if harmless:
            return found[0]
        return found[0].encode("unicode_escape").decode()

    if text.isprintable():
        return text
    return _ACTIVE.sub(escaped, text)


def words(texts: Sequence[str]) -> frozenset[str]:
    """Each text may hold several, between commas or spaces."""
    return frozenset(",".join(texts).replace(",", " ").split())


def size(count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if abs(count) >= scale:
            digits = 0
            if abs(count) < 10 * scale:
                digits = 1
            return f"{count / scale:.{digits}f}".removesuffix(".0") + f" {unit}"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"{count} {noun}"
    return f"{count} {noun}s"


def some_of(names: Sequence[str], most: int) -> str:
    shown = ", ".join(names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most} more"
    return shown


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if 0 < cost < 0.0001:
        return "under $0.0001"
    if cost >= 1:
        return f"${cost:,.2f}"
    return f"${cost:.4f}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {seconds} s"
    return f"{minutes // 60} h {minutes % 60} min"


def share(part: float | None) -> str:
    if part is None:
        return "unknown"
    return f"{part:.0%}"

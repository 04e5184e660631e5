"""Text for people: what came from traffic must stay text wherever it is shown."""


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def inert(text: str, keep: str = "") -> str:
    """Escape what a terminal would act on: controls, direction marks and lone surrogates."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text
    )


def size(count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if abs(count) >= scale:
            digits = 1 if abs(count) < 10 * scale else 0
            return f"{count / scale:.{digits}f}".removesuffix(".0") + f" {unit}"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"

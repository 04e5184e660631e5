"""Texts with no quotes that a `#` follows, as in `reply: Press the # key`.

YAML takes the rest of the line for a comment. Since that may be what was meant, it is no `Mistake`:
the file opens, with a warning.
"""

# Under these keys stands what a model says or is told. Any other holds a name, an id or a setting.
TEXT_KEYS = frozenset(
    {"input", "reply", "system", "developer", "user", "assistant", "reasoning", "refusal"}
    | {"arguments", "result", "content", "text", "output", "instructions", "description"}
    | {"error", "message", "body", "response_body"}
)
_MOST_NAMED = 5


class CutTexts:
    """The lines of one file on which a comment may have cut a text short."""

    def __init__(self) -> None:
        self._first_lines: list[int] = []
        self._count = 0

    def add(self, line: int) -> None:
        self._count += 1
        if self._count <= _MOST_NAMED:
            self._first_lines.append(line)

    def warning(self) -> str | None:
        """The words that follow the file's name, or None if there is no such line."""
        if not self._count:
            return None
        word = "line" if self._count == 1 else "lines"
        lines = ", ".join(map(str, self._first_lines))
        if self._count > _MOST_NAMED:
            lines += f" and {self._count - _MOST_NAMED} more"
        return (
            f"{word} {lines}: YAML ends the text at the `#`, and takes the rest for a comment. "
            "If it is part of the text, put the text in quotes. If it is a comment, move it to "
            "a line of its own."
        )

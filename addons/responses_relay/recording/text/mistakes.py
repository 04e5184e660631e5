"""What is wrong in a text recording, and on which line."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Mistake(Exception):
    def __init__(self, problem: str, line: int = 0) -> None:
        super().__init__(problem)
        self.line = line


class LinedMapping(dict[str, Any]):
    """A mapping that knows the line of each of its keys."""

    __slots__ = ("line", "lines")

    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: dict[str, int] | None = None
        """Of the keys that are not on the first line. Most mappings take only one."""

    def note_line(self, key: str, line: int) -> None:
        if line == self.line:
            return
        if self.lines is None:
            self.lines = {}
        self.lines[key] = line


class Bracketed(list[Any]):
    """A list that was written between brackets, and is not empty."""

    __slots__ = ()


def line_of(mapping: Any, key: str = "") -> int:
    """The line of a mapping's key, or else of the mapping. 0 if it is not known."""
    if isinstance(mapping, LinedMapping):
        return (mapping.lines or {}).get(key, mapping.line)
    return 0


@contextmanager
def at(mapping: Any, key: str = "") -> Iterator[None]:
    """Gives this key's line to a mistake that has none."""
    try:
        yield
    except Mistake as mistake:
        mistake.line = mistake.line or line_of(mapping, key)
        raise
    except RecursionError:
        raise Mistake("this is nested too deeply", line_of(mapping, key)) from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        problem = f"`{key or 'turn'}` cannot be read ({error})"
        raise Mistake(problem, line_of(mapping, key)) from None


_KINDS = {str: "text", int: "a whole number", list: "a list", dict: "a mapping"}


def check_keys(mapping: dict[str, Any], known: dict[str, tuple[type, ...]]) -> None:
    for key, value in mapping.items():
        if key not in known:
            problem = f"`{key}` is not known here. The keys are {', '.join(known)}"
            raise Mistake(problem, line_of(mapping, key))
        if value is None and not isinstance(value, known[key]):
            problem = f"`{key}` has no value"
            if str in known[key]:
                problem += ". Put a text in quotes if it is `null` or begins with `#`"
            raise Mistake(problem, line_of(mapping, key))
        if isinstance(value, bool) or not isinstance(value, known[key]):
            kinds = " or ".join(_KINDS[kind] for kind in known[key] if kind in _KINDS)
            problem = f"`{key}` must be {kinds}"
            if str in known[key]:
                problem += ". Put it in quotes"
            elif int in known[key]:
                problem += ", with no quotes or words"
            raise Mistake(problem, line_of(mapping, key))

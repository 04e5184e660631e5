"""The words of an error, wherever a server has put them.

A validation error also repeats the part of the request that it is about. That is never read, since
these words go to the log.
"""

from typing import Any

from responses_relay.api.jsontext import Object, list_at

_KEYS = ("message", "detail", "msg", "errors", "error", "error_description", "title")
_DEEPEST = 5
_MOST_PROBLEMS = 10


def message_in(error: Object) -> str:
    """Empty if it has none."""
    return _words(error, _DEEPEST)


def _words(value: Any, depth: int) -> str:
    if type(value) in (str, int):
        return str(value)
    if isinstance(value, list) and depth:
        return _of_list(value, depth - 1)
    if isinstance(value, dict) and depth:
        return _of_object(value, depth - 1)
    return ""


def _of_list(problems: list[Any], depth: int) -> str:
    found = [_words(problem, depth) for problem in problems[:_MOST_PROBLEMS]]
    found = [words for words in found if words]
    if found and len(problems) > _MOST_PROBLEMS:
        found.append(f"and {len(problems) - _MOST_PROBLEMS} more")
    return "; ".join(found)


def _of_object(problem: Object, depth: int) -> str:
    for key in _KEYS:
        words = _words(problem.get(key), depth)
        if words:
            return _with_field(problem, words)
    return ""


def _with_field(problem: Object, words: str) -> str:
    """FastAPI gives the way to the field under `loc`."""
    steps = [str(step) for step in list_at(problem, "loc") if type(step) in (str, int)]
    if not steps:
        return words
    return f"{'.'.join(steps)}: {words}"

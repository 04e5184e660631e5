"""Telling a mistyped command from a filter. To mitmdump, any bare word is a filter on the URL."""

import difflib
import re
import sys

COMMANDS = ("run", "check", "report", "usage", "show", "diff", "convert")
"""Each is a module of this package, with a `main`."""
_COMMANDS = (*COMMANDS, "web", "help")
_WORD = re.compile(r"\w[\w-]*")
_RECORDINGS = (".flows", ".har", ".yaml")
# Two swapped letters in a name of three come to 0.67.
_LEAST_LIKENESS = 0.65


def resembles_command(word: str) -> bool:
    near = difflib.get_close_matches(word.lower(), _COMMANDS, cutoff=_LEAST_LIKENESS)
    return bool(near and _WORD.fullmatch(word))


def is_meant_as_command(
    words: list[str], *, first: bool, has_listener: bool, uses_filter: bool
) -> bool:
    """Judge the words that mitmdump would take for its filter.

    They come `first` if no option stands before them. The other two say whether an option, perhaps
    in config.yaml, chooses where to listen, and whether one reads, saves or prints flows.
    """
    word = words[0]
    if not first:
        return resembles_command(word) and not uses_filter
    if not (_WORD.fullmatch(word) or word.endswith(_RECORDINGS)):
        return False
    # mitmdump would take an option or a file for more of the filter, and run without it.
    if any(each.startswith("-") or each.endswith(_RECORDINGS) for each in words):
        return True
    return not (has_listener or uses_filter)


def refuse(word: str) -> int:
    """Say what is wrong, and give the exit status."""
    nearest = difflib.get_close_matches(word.lower(), _COMMANDS, n=1, cutoff=0)[0]
    problem = "is not a command"
    if word == nearest:
        problem = "must come before the options"
    print(
        f"responses-relay: {word!r} {problem}. Did you mean `responses-relay {nearest}`? "
        f"As a filter, write {'~u ' + word!r}.",
        file=sys.stderr,
    )
    return 2

"""The lines that begin a text recording, and those that enclose each recorded turn.

Half a turn may well be valid YAML, so the recorder marks where each of its turns begins and ends.
"""

import re
from collections.abc import Iterator
from itertools import chain

VERSION = 1
HEADER = f"# A recording of responses-relay.\nformat: {VERSION}\nturns:\n".encode()
END = "# end of turn"
_BEGIN = "  # recorded"
_FORMAT = re.compile(rb"^(\xef\xbb\xbf)?format *:", re.MULTILINE)
_TURNS = re.compile(rb"^turns: *(?:#.*)?\r?\n(?: *(?:#.*)?\r?\n)*( *)(?:-|\Z)", re.MULTILINE)
_OTHER_KEY = re.compile(rb"^(?:[^\s#-]|---)", re.MULTILINE)


def has_header(head: bytes) -> bool:
    return _FORMAT.search(head) is not None


def indent_of_turns(data: bytes) -> str | None:
    """None unless the file ends in its list of turns, so that another can be appended."""
    found = _TURNS.search(data)
    if found is None or _OTHER_KEY.search(data, found.end()):
        return None
    return found[1].decode()


def enclosed(lines: Iterator[str], indent: str) -> bytes:
    """A turn's text between its markers. `lines` are indented by two spaces."""
    first = f"- {next(lines).lstrip()}{_BEGIN}"
    marked = chain(["", first], lines, [f"  {END}"])
    return "".join(f"{indent}{line}\n" if line else "\n" for line in marked).encode()


def whole_length(data: bytes) -> int:
    """Where a turn begins that the recorder did not finish. Otherwise, the length of it all."""
    if HEADER.startswith(data) and data != HEADER:
        return 0
    found = _TURNS.search(data)
    if found is None:
        return len(data)
    indent = found[1]
    start = data.rfind(b"\n" + indent + b"-") + 1
    first, newline, rest = data[start:].partition(b"\n")
    begin = b"%b- turn: %b%b" % (indent, b"".join(re.findall(rb"\d", first)), _BEGIN.encode())
    if not newline and begin.startswith(first):
        return start
    has_end = re.search(rb"^%b {0,2}%b" % (indent, END.encode()), rest, re.MULTILINE)
    if first.rstrip() == begin and not has_end:
        return start
    return len(data)

"""The lines that begin a text recording, and those that enclose each recorded turn.

Half a turn may well be valid YAML, so the recorder marks where each of its turns begins and ends.
"""

import re
from collections.abc import Iterator
from itertools import chain

VERSION = 2
VERSIONS = (1, 2)
HEADER = f"# A recording of responses-relay.\nformat: {VERSION}\nturns:\n".encode()
END = "# end of turn"
_BEGIN = "  # recorded"
_LONGEST_FIRST_LINE = 200
_FORMAT = re.compile(rb"^(\xef\xbb\xbf)?format *:", re.MULTILINE)
_TURNS = re.compile(rb"^turns: *+(?:#.*+)?+\r?\n", re.MULTILINE)
_CONTENT = re.compile(rb"^( *+)([^#\r\n])", re.MULTILINE)
_OTHER_KEY = re.compile(rb"^(?:[^\s#-]|---)", re.MULTILINE)


def has_header(head: bytes) -> bool:
    return _FORMAT.search(head) is not None


def indent_of_turns(data: bytes) -> str | None:
    """What stands before each turn's dash. None unless the file ends in its list of turns."""
    found = _list_of_turns(data)
    if found is None or _OTHER_KEY.search(data, found[0]):
        return None
    return found[1].decode()


def _list_of_turns(data: bytes) -> tuple[int, bytes] | None:
    """Where the line after `turns:` begins, and what stands before each turn's dash."""
    key = _TURNS.search(data)
    if key is None:
        return None
    first = _CONTENT.search(data, key.end())
    if first is None:
        return key.end(), b""
    return (key.end(), first[1]) if first[2] == b"-" else None


def numbers_in(added: bytes, indent: str) -> list[int] | None:
    """The numbers of the turns in a file's new end. None unless all are whole and recorded."""
    dash = f"\n{indent}- ".encode()
    before, *turns = (b"\n" + added).split(dash)
    begin = re.compile(rb"turn: (\d{1,15})%b\n" % _BEGIN.encode())
    end = f"\n{indent}  {END}\n".encode()
    numbers = []
    for turn in turns:
        found = begin.match(turn)
        if not (found and turn.endswith(end)):
            return None
        numbers.append(int(found[1]))
    return None if before.strip() else numbers


def enclosed(lines: Iterator[str], indent: str) -> bytes:
    """A turn's text between its markers. `lines` are indented by two spaces."""
    first = f"- {next(lines).lstrip()}{_BEGIN}"
    marked = chain(["", first], lines, [f"  {END}"])
    return "".join(f"{indent}{line}\n" if line else "\n" for line in marked).encode()


def whole_length(data: bytes) -> int:
    """Where a turn begins that the recorder did not finish. Otherwise, the length of it all."""
    headers = [HEADER.replace(b"%d" % VERSION, b"%d" % version) for version in VERSIONS]
    if any(header.startswith(data) and data != header for header in headers):
        return 0
    found = _list_of_turns(data)
    if found is None:
        return len(data)
    indent = found[1]
    start = data.rfind(b"\n" + indent + b"-") + 1
    first, newline, _ = data[start : start + _LONGEST_FIRST_LINE].partition(b"\n")
    begin = b"%b- turn: %b%b" % (indent, re.sub(rb"\D+", b"", first), _BEGIN.encode())
    if start and not newline and begin.startswith(first):
        return start
    end = re.compile(rb"^%b {0,2}%b" % (indent, END.encode()), re.MULTILINE)
    if first.rstrip() == begin and not end.search(data, start):
        return start
    return len(data)

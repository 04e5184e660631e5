"""A command's output, without what differs when the same command does the same thing again.

Times, temporary names, process ids and addresses go. Every other number stays, since "3 failed"
and then "2 failed" is progress. Each pattern starts with a fixed text or a digit, or else the
search would be many times slower.
"""

import re

_LONGEST = 64 * 1024
_TIMED = "\0"
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_ESCAPED_COLOUR = re.compile(r"\\u001[bB]\[[\d;]*[A-Za-z]")
_TIME = re.compile(
    r"\d(?:\d?:\d\d:\d\d(?:[.,]\d+)?"  # A time of day.
    r"|(?:(?<![\w.]\d)|(?<=\\n\d))"  # A duration, which may start a line of a JSON string.
    r"(?:\d{0,2}m ?\d)?\d{0,9}(?:\.\d+)? ?(?:[mµn]?s|secs?|(?:milli)?seconds?)\b"
    # A date with its time, and a Unix time, as they are written in a file's name.
    r"|(?<=2)0\d\d([-_.]?)[01]\d\1[0-3]\d[-T_.]?[0-2]\d([-_.]?)[0-5]\d\2[0-5]\d(?:[-_.]?\d{3,6})?"
    r"|(?<=[-_./]1)[6-9]\d{8}(?:\d{3}){0,3}(?=[-_./]))"
)
# Runners print some of these only when a test was slow enough.
_AROUND_A_TIME = (f" ({_TIMED})", f", estimated {_TIMED}", f" {_TIMED}", _TIMED)
_RULE = re.compile(r"====+")
_LINE_END = re.compile(r"\n|\\n")

# Of each, only the first group is kept.
_VARYING = tuple(
    re.compile(pattern)
    for pattern in (
        # Times that have a name and no unit.
        r'("(?:timestamp|(?:duration|elapsed|took)\w{0,20})\\?": ?)[\d.]+',
        r"(duration_ms:? )[\d.]+",
        # Addresses in memory, also where pytest has cut a text short.
        r"(0x)(?:[\da-fA-F]{8,16}\b|[\da-f]*(?=\.\.\.))",
        r"(\.\.\.)(?:[\dxa-f]{1,14}(?=>)|[a-z-]{0,7}\d+(?=/))",
        r"( id=')\d{9,}",
        # A request's id. Any other id may be just what the call was for.
        r"(equest|race|orrelation)[ _-]?[Ii][Dd]\W{1,4}[\w-]{1,80}",
        # Ids of processes and threads, and the ports that a system hands out.
        r"(pid)(?<![A-OQ-Za-oq-z]pid)\W{1,4}\d+",
        r"(PID)\W{1,4}\d+",
        r"(rocess)(?:[ _]?[Ii][Dd]\W{1,4}\d+|\W{1,2}\d{3,7}\b(?! of|/))",
        r"(\(node:|goroutine |\[gw)\d+",
        r"(' \()\d+(?=\) panicked)",
        r"(==)\d+(?===)",
        r"(: ) *\d+(?= (?:Segmentation fault|Aborted|Killed))",
        r"(127\.0\.0\.1:)[3-6]\d{4}",
        r"(localhost:)[3-6]\d{4}",
        # The seed of a random order of tests.
        r"(seed)(?:(?<=-seed)|(?<=with seed))[ =]\d+",
        # Python's temporary names, wherever they are put.
        r"(pytest-)\d+",
        r"(tmp)(?<=[/\\]tmp)[a-z\d_]{8}\b",
    )
)
_IN_TEMPORARY_FOLDER = re.compile(r"([/\\](?:tmp|Temp|T)[/\\]+)([\w.@/\\-]+)")
_RANDOM_FILE = re.compile(
    r"(?:tmp|cc)[\w.]{6,}|.*\.\.\.|[^.]*[-_](?:[A-Za-z\d]{6,}|\d+|[1-9]\d{3,6}\.\w+)"
)
_RANDOM_FOLDER = re.compile(r"[-.][A-Za-z\d]{6}(?=[/\\])")
_FIRST_NAME = re.compile(r"([^/\\]*)(.*)")


def steadied(text: str) -> str:
    """A very long text stays as it is, so that no stream has to wait for it."""
    if len(text) > _LONGEST:
        return text
    text = _ESCAPED_COLOUR.sub("", _COLOUR.sub("", text))
    text = _IN_TEMPORARY_FOLDER.sub(_temporary_path, text)
    for varying in _VARYING:
        text = varying.sub(r"\1", text)
    text, times = _TIME.subn(_TIMED, text)
    if not times:
        return text
    for around in _AROUND_A_TIME:
        text = text.replace(around, "")
    # A runner pads a line to suit the time in it, and lists parallel tests as they end.
    return "\n".join(sorted(_LINE_END.split(_RULE.sub("=", text))))


def _temporary_path(found: re.Match[str]) -> str:
    """Without the name that was made up for this run. A file's own name is kept."""
    first, rest = _FIRST_NAME.findall(found[2])[0]
    if rest or _RANDOM_FILE.fullmatch(first):
        first = ""
    return f"{found[1]}{first}{_RANDOM_FOLDER.sub('', rest)}"

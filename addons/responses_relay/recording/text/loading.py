"""A text recording's YAML as JSON values that know their lines.

The values are built from the events of the safe loader, so that no tag is ever followed, and
nesting and aliases are bounded before they cost anything. As in YAML 1.2, `no` and `5:40` are text.
"""

import io
import json
import re
import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ruamel import yaml

from responses_relay.api import jsontext
from responses_relay.recording.text import limits
from responses_relay.recording.text.cut_texts import TEXT_KEYS, CutTexts
from responses_relay.recording.text.markers import VERSION, VERSIONS
from responses_relay.recording.text.mistakes import Bracketed, LinedMapping, Mistake

_DEEPEST = 100
_MOST_ALIASED = 10_000_000
_NODE = 10
_LONGEST_WORD = 40
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*+)(\.[0-9]++)?([eE][-+]?[0-9]++)?")
_FRACTION = re.compile(r"-?\.[0-9]++")
_COMMENT = re.compile(r"[ \t]++#(?P<word>[^\s#]\S{,20})?")
_NAMES = ("model", "request", "call")
_LONGEST_FOR_PYTHON = 300_000
_UNSURE_EVENTS = 2
"""The parser in C ends a text at a `?`, and fails only after that and a key's empty value."""
_QUOTE_IT = "If this is text, put it in single quotes"
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}


def version_of(data: bytes) -> int:
    """The format of a recording that has been read without a mistake."""
    return _ValueBuilder(data, limits.Budget(len(data)), CutTexts()).read_format()


def turns(data: bytes, budget: limits.Budget, cut_texts: CutTexts) -> Iterator[tuple[Any, int]]:
    """Each of the `turns`, with its first line. Raises `Mistake`."""
    try:
        yield from _ValueBuilder(data, budget, cut_texts).turns()
    except yaml.error.MarkedYAMLError as error:
        raise _explained(error, data) from None
    except yaml.reader.ReaderError as error:
        problem = f"this is not UTF-8 text ({error.reason})"
        raise Mistake(problem, data.count(b"\n", 0, error.position) + 1) from None


def _events_in(data: bytes) -> Iterator[Any]:
    """The parser in C knows only YAML 1.1, which forbids `{at: 06:40}` and `{ask: why?}`.

    The one in Python is too slow for every file, so it takes over only from such a text.
    """
    count = 0
    unsure: deque[Any] = deque()
    try:
        for event in yaml.YAML(typ="safe").parse(data):
            unsure.append(event)
            if len(unsure) > _UNSURE_EVENTS:
                yield unsure.popleft()
                count += 1
        yield from unsure
    except yaml.error.MarkedYAMLError as error:
        if "flow" not in str(error.context) and "plain scalar" not in str(error.context):
            raise
        if len(data) > _LONGEST_FOR_PYTHON:
            raise
        try:
            yield from islice(yaml.YAML(typ="safe", pure=True).parse(data), count, None)
        except (yaml.error.MarkedYAMLError, ValueError, OverflowError) as later:
            # For a few mistakes it gives no line, so the first parser's complaint must do.
            raise (later if getattr(later, "problem_mark", None) else error) from None


class _FileLines:
    """The file's lines, for what the parser does not tell. They are asked for in order."""

    def __init__(self, data: bytes) -> None:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace")
        self._lines = (part for line in text for part in line.splitlines())
        self._count = 0
        self._line = ""

    def line_at(self, mark: Any) -> str:
        if mark.line >= self._count:
            self._line = next(islice(self._lines, mark.line - self._count, None), "")
            self._count = mark.line + 1
        return self._line


def _explained(error: yaml.error.MarkedYAMLError, data: bytes) -> Mistake:
    problem = f"this is not YAML: {error.problem}"
    if error.context_mark:
        problem += f", {error.context} that begins on line {error.context_mark.line + 1}"
    if str(error.problem).startswith("mapping values"):
        problem += ". Put quotes round a text that has `: ` in it"
    else:
        problem += f". Check the indentation. {_QUOTE_IT}"
    line = error.problem_mark.line + 1
    text = _FileLines(data).line_at(error.problem_mark)
    if text.lstrip(" ").startswith("\t"):
        problem = "this line is indented with a tab. YAML takes only spaces"
    elif text.startswith("```"):
        problem = "this line is Markdown's, and no part of the recording"
    return Mistake(problem, line)


class _ValueBuilder:
    def __init__(self, data: bytes, budget: limits.Budget, cut_texts: CutTexts) -> None:
        self._events = _events_in(data)
        self._next = self._events.__next__
        self._lines_of_file = _FileLines(data)
        self._budget = budget
        self._cut_texts = cut_texts
        self._turn_weight = 0
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0
        self._aliased = 0

    def turns(self) -> Iterator[tuple[Any, int]]:
        """One at a time, so that the values of a long recording are not all held at once."""
        self.read_format()
        key = self._next()
        if getattr(key, "value", None) != "turns":
            raise Mistake("`turns:` must follow `format`", _line(key))
        event = self._next()
        if isinstance(event, yaml.SequenceStartEvent):
            for turn in self._elements(1):
                yield turn
                self._turn_weight = 0
        elif not isinstance(event, yaml.ScalarEvent) or event.value:
            raise Mistake("`turns` must be a list. Begin each turn with `- `", _line(event))
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and getattr(event, "value", None) != "":
                raise Mistake("this is in no turn. Check its indentation", _line(event))

    def read_format(self) -> int:
        nodes = (event for event in self._events if isinstance(event, yaml.NodeEvent))
        start = next(nodes, None)
        problem = f"a text recording begins with `format: {VERSION}`"
        if start is None:
            raise Mistake(problem)
        is_mapping = isinstance(start, yaml.MappingStartEvent)
        if "\xa0" in getattr(start, "value", ""):
            problem += ", with an ordinary space. This one is a no-break space"
        if not is_mapping or getattr(self._next(), "value", None) != "format":
            raise Mistake(problem, _line(start))
        event = self._next()
        version = self._value(event, 1)
        if str(version) not in map(str, VERSIONS):
            problem = f"the format is {version!r}, and this release reads up to {VERSION}"
            raise Mistake(problem, _line(event))
        return int(version)

    def _value(self, event: Any, depth: int, key: str = "", is_bracketed: bool = False) -> Any:
        """The value that begins with this event.

        `key` is the one that it stands under, or that its list does. In a call's arguments, whose
        keys are the tool's own, it stays `arguments`.
        """
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise Mistake(f"the tag {event.tag} is not allowed. {_QUOTE_IT}", _line(event))
        if depth > _DEEPEST:
            raise Mistake(f"this is nested more than {_DEEPEST} deep", _line(event))
        before = self._size
        weight_before = self._turn_weight
        self._size += _NODE
        value: Any
        is_scalar = isinstance(event, yaml.ScalarEvent)
        self._turn_weight += limits.SCALAR if is_scalar else limits.COLLECTION
        if self._turn_weight > self._budget.largest_turn:
            self._budget.check_turn(self._turn_weight, _line(event))
        if is_scalar:
            self._size += len(event.value)
            value = _scalar(event)
            if not event.style and (key in TEXT_KEYS or not (is_bracketed or key in _NAMES)):
                self._check_comment(event, value, key)
        elif isinstance(event, yaml.SequenceStartEvent):
            is_bracketed = bool(event.flow_style)
            value = [element for element, _ in self._elements(depth + 1, key, is_bracketed)]
            if value and is_bracketed and key == "reply":
                value = Bracketed(value)
        else:
            value = self._mapping(event, depth + 1, in_arguments=key == "arguments")
        if event.anchor:
            self._budget.hold(limits.COLLECTION + self._turn_weight - weight_before, _line(event))
            self._anchors[event.anchor] = (value, self._size - before)
        return value

    def _check_comment(self, event: Any, value: Any, key: str) -> None:
        """Refuse a text that YAML cuts short, as in `PR #42`. Note one that it may: `the # key`."""
        if event.value and not isinstance(value, str):
            return
        end = event.end_mark
        found = _COMMENT.match(self._lines_of_file.line_at(end), end.column)
        if found and found["word"]:
            problem = (
                f"YAML takes `#{found['word']}` for a comment. If it is part of the text, put the "
                "text in quotes. If it is a comment, move it to a line of its own"
            )
            raise Mistake(problem, end.line + 1)
        if found and key in TEXT_KEYS:
            self._cut_texts.add(end.line + 1)

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise Mistake(
                f"the alias *{event.anchor} has no anchor before it. {_QUOTE_IT}", _line(event)
            )
        value, size = self._anchors[event.anchor]
        self._size += size
        self._aliased += size
        if self._aliased > _MOST_ALIASED:
            raise Mistake("the aliases stand for more than 10 MB", _line(event))
        return value

    def _elements(
        self, depth: int, key: str = "", is_bracketed: bool = False
    ) -> Iterator[tuple[Any, int]]:
        while True:
            event = self._next()
            if isinstance(event, yaml.SequenceEndEvent):
                return
            yield self._value(event, depth, key, is_bracketed), _line(event)

    def _mapping(self, start: Any, depth: int, in_arguments: bool) -> LinedMapping:
        mapping = LinedMapping(_line(start))
        is_bracketed = bool(start.flow_style)
        while True:
            event = self._next()
            if isinstance(event, yaml.MappingEndEvent):
                return mapping
            if not isinstance(event, yaml.ScalarEvent):
                raise Mistake(f"a key must be text. {_QUOTE_IT}", _line(event))
            key = sys.intern(event.value)
            if key in mapping:
                raise Mistake(
                    f"`{key}` stands twice. A turn or item begins with `- `", _line(event)
                )
            if key == "<<" and not event.style:
                raise Mistake("YAML's merge key is not read. Use `like`", _line(event))
            self._size += len(key)
            mapping.note_line(key, _line(event))
            member = self._next()
            if is_bracketed and getattr(member, "value", None) == "" and not member.style:
                problem = (
                    f"`{key}` has no value. Put a space after a key's `:`, "
                    "and quotes round a text that has a comma or braces"
                )
                raise Mistake(problem, _line(event))
            under = "arguments" if in_arguments else key
            mapping[key] = self._value(member, depth, under, is_bracketed)


def _scalar(event: Any) -> Any:
    text = event.value
    if event.style or event.tag:
        return text
    if text in _WORDS:
        return _WORDS[text]
    if not _NUMBER.fullmatch(text):
        if _FRACTION.fullmatch(text):
            return float(text)
        return _shared(text)
    try:
        return jsontext.loads(text.encode())
    except jsontext.Unparsable:
        raise Mistake("this number is too long", _line(event)) from None


def _shared(text: str) -> str:
    """Words such as an event's type stand thousands of times."""
    if len(text) <= _LONGEST_WORD:
        return sys.intern(text)
    return text


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1

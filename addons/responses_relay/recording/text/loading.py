"""A text recording's YAML as JSON values that know their lines.

The values are built from the events of the safe loader, so that no tag is ever followed, and
nesting and aliases are bounded before they cost anything. As in YAML 1.2, `no` and `5:40` are text.
"""

import re
import sys
from collections.abc import Iterator
from typing import Any

from ruamel import yaml

from responses_relay.api import jsontext
from responses_relay.recording.text.markers import VERSION
from responses_relay.recording.text.mistakes import LinedMapping, Mistake

_DEEPEST = 100
_MOST_ALIASED = 10_000_000
_NODE = 10
_LONGEST_WORD = 40
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}


def turns(data: bytes) -> Iterator[tuple[Any, int]]:
    """Each of the `turns`, with its first line. Raises `Mistake`."""
    try:
        yield from _ValueBuilder(yaml.YAML(typ="safe").parse(data)).turns()
    except yaml.error.MarkedYAMLError as error:
        raise _explained(error, data) from None
    except yaml.reader.ReaderError as error:
        problem = f"this is not UTF-8 text ({error.reason})"
        raise Mistake(problem, data.count(b"\n", 0, error.position) + 1) from None


def _explained(error: yaml.error.MarkedYAMLError, data: bytes) -> Mistake:
    problem = f"this is not YAML: {error.problem}"
    if error.context_mark:
        problem += f", {error.context} that begins on line {error.context_mark.line + 1}"
    if str(error.problem).startswith("mapping values"):
        problem += ". Put quotes round a text that has `: ` in it"
    line = error.problem_mark.line + 1
    text = b"".join(data.splitlines()[line - 1 : line])
    if text.lstrip(b" ").startswith(b"\t"):
        problem = "this line is indented with a tab. YAML takes only spaces"
    elif text.startswith(b"```"):
        problem = "this line is Markdown's, and no part of the recording"
    return Mistake(problem, line)


class _ValueBuilder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._next = events.__next__
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0
        self._aliased = 0

    def turns(self) -> Iterator[tuple[Any, int]]:
        """One at a time, so that the values of a long recording are not all held at once."""
        self._read_format()
        key = self._next()
        if getattr(key, "value", None) != "turns":
            raise Mistake("`turns:` must follow `format`", _line(key))
        event = self._next()
        if isinstance(event, yaml.SequenceStartEvent):
            yield from self._elements(1)
        elif not isinstance(event, yaml.ScalarEvent) or event.value:
            raise Mistake("`turns` must be a list. Begin each turn with `- `", _line(event))
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and getattr(event, "value", None) != "":
                raise Mistake("this is in no turn. Check its indentation", _line(event))

    def _read_format(self) -> None:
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
        if str(version) != str(VERSION):
            problem = f"the format is {version!r}, and this release reads {VERSION}"
            raise Mistake(problem, _line(event))

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise Mistake(f"the tag {event.tag} is not allowed", _line(event))
        if depth > _DEEPEST:
            raise Mistake(f"this is nested more than {_DEEPEST} deep", _line(event))
        before = self._size
        self._size += _NODE
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [element for element, _ in self._elements(depth + 1)]
        else:
            value = self._mapping(_line(event), depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - before)
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise Mistake(f"the alias *{event.anchor} has no anchor before it", _line(event))
        value, size = self._anchors[event.anchor]
        self._size += size
        self._aliased += size
        if self._aliased > _MOST_ALIASED:
            raise Mistake("the aliases stand for more than 10 MB", _line(event))
        return value

    def _elements(self, depth: int) -> Iterator[tuple[Any, int]]:
        while True:
            event = self._next()
            if isinstance(event, yaml.SequenceEndEvent):
                return
            yield self._value(event, depth), _line(event)

    def _mapping(self, line: int, depth: int) -> LinedMapping:
        mapping = LinedMapping(line)
        while True:
            event = self._next()
            if isinstance(event, yaml.MappingEndEvent):
                return mapping
            if not isinstance(event, yaml.ScalarEvent):
                raise Mistake("a key must be text", _line(event))
            key = sys.intern(event.value)
            if key in mapping:
                raise Mistake(
                    f"`{key}` stands twice. A turn or item begins with `- `", _line(event)
                )
            if key == "<<" and not event.style:
                raise Mistake("YAML's merge key is not read. Use `like`", _line(event))
            self._size += len(key)
            mapping.note_line(key, _line(event))
            mapping[key] = self._value(self._next(), depth)


def _scalar(event: Any) -> Any:
    text = event.value
    if event.style or event.tag:
        return text
    if text in _WORDS:
        return _WORDS[text]
    if not _NUMBER.fullmatch(text):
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

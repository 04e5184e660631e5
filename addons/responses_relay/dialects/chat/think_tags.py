"""Reasoning that a server leaves at the start of the answer, between `<think>` and `</think>`.

Invariant: where the text is cut into pieces changes nothing.
"""

from dataclasses import dataclass
from enum import Enum, auto

OPENING_TAG = "<think>"
CLOSING_TAG = "</think>"


class _TagState(Enum):
    START = auto()
    BEFORE_THOUGHT = auto()
    THOUGHT = auto()
    BEFORE_ANSWER = auto()
    ANSWER = auto()


@dataclass(frozen=True)
class SortedText:
    thought: str = ""
    source: str = ""
    """The thought as it came, with the tags and the spaces around it."""
    answer: str = ""


class ThinkTags:
    def __init__(self) -> None:
        self._state = _TagState.START
        self._held = ""
        """What may be the start of a tag."""
        self._source: list[str] = []
        self._has_thought = False

    @property
    def undecided(self) -> bool:
        return self._state is _TagState.START

    @property
    def passed(self) -> bool:
        """All further text is the answer."""
        return self._state is _TagState.ANSWER

    def feed(self, text: str) -> SortedText:
        text = self._held + text
        self._held = ""
        thought = ""
        if self._state is _TagState.START:
            text = self._start(self._skip_spaces(text))
        if self._state is _TagState.BEFORE_THOUGHT:
            text = self._skip_spaces(text)
            if text:
                self._state = _TagState.THOUGHT
        if self._state is _TagState.THOUGHT:
            thought, text = self._thought(text)
        if self._state is _TagState.BEFORE_ANSWER:
            text = self._skip_spaces(text)
            if text:
                self._state = _TagState.ANSWER
        return self._sorted(thought, text)

    def end(self) -> SortedText:
        """What was held back, now that it cannot become a tag."""
        self._source.append(self._held)
        if self.undecided:
            return SortedText(answer=self._take_source())
        return self._sorted(self._held, "")

    def _skip_spaces(self, text: str) -> str:
        rest = text.lstrip()
        self._source.append(text[: len(text) - len(rest)])
        return rest

    def _start(self, text: str) -> str:
        if text.startswith(OPENING_TAG):
            self._state = _TagState.BEFORE_THOUGHT
            self._source.append(OPENING_TAG)
            return text.removeprefix(OPENING_TAG)
        if OPENING_TAG.startswith(text):
            self._held = text
            return ""
        self._state = _TagState.ANSWER
        return self._take_source() + text

    def _thought(self, text: str) -> tuple[str, str]:
        """The thought in this text, and what follows its closing tag."""
        thought, tag, rest = text.partition(CLOSING_TAG)
        last = thought.rfind("<")
        if tag:
            self._state = _TagState.BEFORE_ANSWER
        elif last >= 0 and CLOSING_TAG.startswith(thought[last:]):
            self._held = thought[last:]
            thought = thought[:last]
        self._source += (thought, tag)
        return thought, rest

    def _sorted(self, thought: str, answer: str) -> SortedText:
        if thought:
            self._has_thought = True
        if not self._has_thought:  # Tags with nothing in them are not worth an item.
            return SortedText(answer=answer)
        return SortedText(thought, self._take_source(), answer)

    def _take_source(self) -> str:
        source = "".join(self._source)
        self._source.clear()
        return source

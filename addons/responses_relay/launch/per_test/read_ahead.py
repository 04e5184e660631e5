"""Reading the next test's recording while the running test's client is busy with a reply."""

from contextlib import suppress
from pathlib import Path

from responses_relay.recording import files
from responses_relay.recording.text.flows import TextFlows
from responses_relay.recording.text.mistakes import Mistake

_LARGEST = 200_000
"""A turn of a larger file could hold up the running test for long enough to be noticed."""


class ReadAhead:
    """The turns of the next test's recording that have been read so far.

    They are used only if the file has the very same bytes when its test begins. So this reports
    nothing: whatever is wrong with the file is found again then.
    """

    def __init__(self) -> None:
        self._text: TextFlows | None = None

    def begin(self, path: Path) -> None:
        with suppress(OSError):
            if files.is_text(path) and path.is_file() and path.stat().st_size <= _LARGEST:
                self._text = TextFlows(path.read_bytes())

    def read_turn(self) -> None:
        text = self.take()
        if text is not None:
            with suppress(Mistake):
                text.read_next()
                self._text = text

    def take(self) -> TextFlows | None:
        text = self._text
        self._text = None
        return text

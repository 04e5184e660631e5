"""Adding flows to a recording in either form. Several processes may add to one file at once."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mitmproxy import http
from mitmproxy.io import tnetstring

from responses_relay.recording import files, locking
from responses_relay.recording.files import FlowFileError
from responses_relay.recording.text import limits, loading, markers, reader
from responses_relay.recording.text.writer import TextWriter
from responses_relay.storage.state import writable
from responses_relay.support.text import size

logger = logging.getLogger(__name__)

# Git and its hooks change the line ends of a file unless it has a NUL near its start. The flow's
# own comment comes later, and replaces this one.
_NOT_TEXT = b"7:comment;1:\0;"
_ENDING = 4096


def check(path: Path) -> int:
    """How many bytes of whole flows the file holds. Raises `FlowFileError`, and changes nothing."""
    with _writing(path):
        if not writable.check_file(path):
            return 0
        _check_regular(path)
        with open(path, "r+b", 0) as file:
            return _form_of(path).whole_length(file)


class Appender:
    """Adds flows to one recording, whose name says which form it has. Raises `FlowFileError`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._form = _form_of(path)
        self._length = -1
        """Of the file, when this last read or wrote it."""
        with _writing(path):
            _check_regular(path)
            self._file = locking.open_private(path)
        try:
            with _writing(path):
                self._form.look_ahead(self._file)
            with self._locked():
                path.chmod(0o600)
        except BaseException:
            self._file.close()
            raise

    def add(self, flow: http.HTTPFlow) -> None:
        """Append the flow. If not all of it can be written, none of it stays."""
        with self._locked():
            self._length = -1  # In case the flow is not written.
            self._form.add(self._file, flow)
            self._length = self._file.tell()

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with _writing(self._path):
            file = locking.lock(self._file, self._path)
            if file is not self._file:
                self._file = file
                self._form = _form_of(self._path)
                self._length = -1
            try:
                if file.seek(0, os.SEEK_END) != self._length:
                    self._form.prepare(file)
                    self._length = file.seek(0, os.SEEK_END)
                yield
            finally:
                locking.unlock(file)


class _BinaryForm:
    def __init__(self, path: Path) -> None:
        self._path = path

    def whole_length(self, file: BinaryIO) -> int:
        whole = files.whole_length(file)
        if whole is not None:
            return whole
        if files.begins_as_flow_file(file):
            raise FlowFileError(
                f"{self._path} is corrupt, so nothing is appended to it. If git's autocrlf or a "
                "hook has changed its line ends, put `*.flows binary` in .gitattributes"
            )
        raise FlowFileError(f"{self._path} is not a flow file, so nothing is appended to it")

    def look_ahead(self, file: BinaryIO) -> None:
        """No flow builds on another, so there is nothing to read."""

    def prepare(self, file: BinaryIO) -> None:
        """Remove what follows the last whole flow, which would make every later one unreadable."""
        whole = self.whole_length(file)
        file.seek(whole)
        if file.read(64).strip():
            logger.warning(f"relay: {self._path} ended inside a flow. That fragment is removed.")
        if whole < file.seek(0, os.SEEK_END):
            file.truncate(whole)

    def add(self, file: BinaryIO, flow: http.HTTPFlow) -> None:
        """Write the flow in two parts, since copying a large one would hold up every stream."""
        data = tnetstring.dumps(flow.get_state())
        colon = data.index(b":")
        head = b"%d:%b" % (int(data[:colon]) + len(_NOT_TEXT), _NOT_TEXT)
        _append(file, head, memoryview(data)[colon + 1 :])


class _TextForm:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer = TextWriter()
        self._indent = ""
        self._opening = b""
        self._known = 0
        """How much of the file the writer knows of. At 0, it must all be read."""
        self._ending = b""
        """The last bytes of that part. While they are in place, the file has only been added to."""

    def whole_length(self, file: BinaryIO) -> int:
        return self._read(_contents(file))

    def look_ahead(self, file: BinaryIO) -> None:
        """Read the file before taking its lock, so that no other process waits for that."""
        with suppress(FlowFileError):  # Another may be writing. Under the lock, it is read again.
            self._read(_contents(file))

    def _read(self, data: bytes) -> int:
        """Read the turns, for the next to build on. Returns how many bytes the whole ones take."""
        self._writer = TextWriter()
        self._known = 0
        with files.naming_lines(self._path):
            limits.check_length(len(data))
        whole = data[: markers.whole_length(data)]
        if not whole.strip():
            self._indent = ""
            self._opening = markers.HEADER
            return 0
        with files.naming_lines(self._path):
            for found in reader.read(whole):
                self._writer.remember(found.turn)
        indent = markers.indent_of_turns(whole)
        if indent is None:
            problem = "does not end in a list of `turns` in UTF-8, so nothing is appended to it"
            raise FlowFileError(f"{self._path} {problem}")
        self._writer.version = loading.version_of(whole)
        self._indent = indent
        self._known = len(whole)
        self._ending = whole[-_ENDING:]
        self._opening = b""
        if not whole.endswith(b"\n"):
            self._opening = b"\n"
        return len(whole)

    def prepare(self, file: BinaryIO) -> None:
        """Catch up with the file. An unfinished turn may be an edit, so it becomes a comment."""
        if self._known and self._skip_added_turns(file):
            return
        data = _contents(file)
        whole = self._read(data)
        if whole == len(data):
            return
        file.truncate(whole)
        if whole:
            logger.warning(f"relay: {self._path} ended inside a turn, which is now a comment.")
            lines = data[whole:].decode(errors="ignore").splitlines()
            _append(file, "".join(f"# {line}".rstrip() + "\n" for line in lines).encode())
            self._note_end(file)

    def _skip_added_turns(self, file: BinaryIO) -> bool:
        """Whether the only change is that other recorders have added whole turns.

        Only their numbers are read, since the next turn can build on those that are known.
        """
        data = _contents(file, self._known - len(self._ending))
        if not data.startswith(self._ending):
            return False
        numbers = markers.numbers_in(data[len(self._ending) :], self._indent)
        if numbers is None:
            return False
        if numbers:
            self._writer.skip(max(numbers))
            self._opening = b""
        self._note_end(file)
        return True

    def _note_end(self, file: BinaryIO) -> None:
        self._known = file.seek(0, os.SEEK_END)
        self._ending = _contents(file, max(0, self._known - _ENDING))

    def add(self, file: BinaryIO, flow: http.HTTPFlow) -> None:
        length = file.seek(0, os.SEEK_END)
        turn, text = self._writer.written(flow, self._indent)
        if length + len(self._opening) + len(text) > limits.LARGEST_FILE:
            raise FlowFileError(
                f"{self._path} would have more than {size(limits.LARGEST_FILE)}, the limit for "
                "text. Record to a file whose name ends in .flows"
            )
        _append(file, self._opening, text)
        self._writer.remember(turn)
        self._opening = b""
        self._note_end(file)


def _form_of(path: Path) -> _BinaryForm | _TextForm:
    if files.is_text(path):
        return _TextForm(path)
    return _BinaryForm(path)


def _check_regular(path: Path) -> None:
    if path.is_dir():  # Opening it says so.
        return
    if path.exists() and not path.is_file():
        raise FlowFileError(f"{path} is not a flow file, so nothing is appended to it")


def _contents(file: BinaryIO, start: int = 0) -> bytes:
    """The bytes from `start` on. Of a file that is past the limit, only enough to tell that."""
    length = min(file.seek(0, os.SEEK_END), limits.LARGEST_FILE + 1)
    file.seek(start)
    return file.read(max(0, length - start))


def _append(file: BinaryIO, *parts: bytes | memoryview) -> None:
    end = file.seek(0, os.SEEK_END)
    try:
        for part in parts:
            rest = memoryview(part)
            while rest:
                written = file.write(rest)
                rest = rest[written:]
    except OSError:
        with suppress(OSError):
            file.truncate(end)
        raise


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FlowFileError(f"cannot write {path}: {error.strerror}") from None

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
from responses_relay.recording.text import markers, reader
from responses_relay.recording.text.writer import TextWriter
from responses_relay.storage.state import writable

logger = logging.getLogger(__name__)

# Git and its hooks change the line ends of a file unless it has a NUL near its start. The flow's
# own comment comes later, and replaces this one.
_NOT_TEXT = b"7:comment;1:\0;"


def check(path: Path) -> int:
    """How many bytes of whole flows the file holds. Raises `FlowFileError`, and changes nothing."""
    with _writing(path):
        if not writable.check_file(path):
            return 0
        _check_regular(path)
        with open(path, "r+b", 0) as file:
            return _form_of(path).whole_length(file)


class Appender:
    """The file's name says which form it has. Raises `FlowFileError`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._form = _form_of(path)
        self._length = -1
        """Of the file, when this last read or wrote it."""
        with _writing(path):
            _check_regular(path)
            self._file = locking.open_private(path)
        try:
            with self._locked():
                path.chmod(0o600)
        except BaseException:
            self._file.close()
            raise

    def add(self, flow: http.HTTPFlow) -> None:
        """If not all of it can be written, none of it stays."""
        with self._locked():
            self._length = -1  # A turn that is not written must not be built on.
            _append(self._file, *self._form.encoded(flow))
            self._length = self._file.tell()

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with _writing(self._path):
            file = locking.lock(self._file, self._path)
            if file is not self._file:
                self._file = file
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

    def prepare(self, file: BinaryIO) -> None:
        """Whatever follows the last whole flow would make every later one unreadable."""
        whole = self.whole_length(file)
        file.seek(whole)
        if file.read(64).strip():
            logger.warning(f"relay: {self._path} ended inside a flow. That fragment is removed.")
        if whole < file.seek(0, os.SEEK_END):
            file.truncate(whole)

    def encoded(self, flow: http.HTTPFlow) -> list[bytes | memoryview]:
        """In two parts, since copying a large flow would hold up every stream."""
        data = tnetstring.dumps(flow.get_state())
        colon = data.index(b":")
        head = b"%d:%b" % (int(data[:colon]) + len(_NOT_TEXT), _NOT_TEXT)
        return [head, memoryview(data)[colon + 1 :]]


class _TextForm:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer = TextWriter()
        self._indent = ""
        self._opening = b""

    def whole_length(self, file: BinaryIO) -> int:
        return self._read(_contents(file))

    def _read(self, data: bytes) -> int:
        """The next turn can then build on those that the file has."""
        self._writer = TextWriter()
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
        self._indent = indent
        self._opening = b""
        if not whole.endswith(b"\n"):
            self._opening = b"\n"
        return len(whole)

    def prepare(self, file: BinaryIO) -> None:
        """An unfinished turn stays as a comment, since it may be someone's edit."""
        data = _contents(file)
        whole = self._read(data)
        if whole == len(data):
            return
        file.truncate(whole)
        if whole:
            logger.warning(f"relay: {self._path} ended inside a turn, which is now a comment.")
            lines = data[whole:].decode(errors="ignore").splitlines()
            _append(file, "".join(f"# {line}".rstrip() + "\n" for line in lines).encode())

    def encoded(self, flow: http.HTTPFlow) -> list[bytes | memoryview]:
        turn = self._writer.text_of(flow, self._indent)
        opening = self._opening
        self._opening = b""
        return [opening, turn]


def _form_of(path: Path) -> _BinaryForm | _TextForm:
    if files.is_text(path):
        return _TextForm(path)
    return _BinaryForm(path)


def _check_regular(path: Path) -> None:
    if path.is_dir():  # Opening it says so.
        return
    if path.exists() and not path.is_file():
        raise FlowFileError(f"{path} is not a flow file, so nothing is appended to it")


def _contents(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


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

"""Printing a command's result on stdout and its messages on stderr, wherever those lead."""

import io
import os
import sys
from collections.abc import Iterable
from typing import TextIO

from responses_relay.support.text import inert


def print_text(
    text: str | Iterable[str], *, encoding: str | None = None, reader_may_leave: bool = True
) -> bool:
    """Print a text, or each of some lines, and return whether that went well.

    A failure such as a full disk is named on stderr. A closed pipe, as after `| head`, ends the
    printing in silence, and is a failure only if the reader may not leave.
    """
    try:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
        for line in [text] if isinstance(text, str) else text:
            print(line)
        print(end="", flush=True)
    except BrokenPipeError:
        _discard(sys.stdout)
        return reader_may_leave
    except OSError as error:
        _discard(sys.stdout)
        print_error(f"responses-relay: cannot write to stdout: {error.strerror}")
        return False
    return True


def print_message(command: str, message: str) -> None:
    print_error(f"responses-relay {command}: {message}")


def print_error(line: str) -> None:
    """Print a line on stderr, if that can be written."""
    try:
        print(inert(line), file=sys.stderr)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Drop what is still written to this stream. Python would try it again at exit, and fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

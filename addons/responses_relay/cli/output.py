"""Printing a command's result, wherever its stdout leads, and its messages."""

import os
import sys

from responses_relay.support.text import inert


def print_text(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # As after `| head`. Python would try again at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_message(command: str, message: str) -> None:
    print(f"responses-relay {command}: {inert(message)}", file=sys.stderr)

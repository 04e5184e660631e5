"""The `responses-relay` command."""

import signal
import sys
from collections.abc import Sequence

from responses_relay.cli import commands
from responses_relay.cli.output import print_text
from responses_relay.launch import gc_paused


def main(argv: Sequence[str] | None = None) -> int:
    """Do what the command line says, and return the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    first = words[0] if words else ""
    if first in commands.COMMANDS:
        return commands.run(words)
    if first not in ("", "web", "help") and not first.startswith("-"):
        commands.refuse_unless_filter(first)
    if first == "help" or "-h" in words or "--help" in words:
        return 0 if print_text(commands.WEB_HELP if first == "web" else commands.overview()) else 1
    if hasattr(signal, "SIGHUP"):
        # The imports take a second, in which a service manager may already ask for a reload.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with gc_paused():
        from responses_relay.cli import service
    return service.serve(words[1:] if first == "web" else words, web=first == "web")

"""The table of commands, and their parser. A command's module is imported only when it is used."""

import argparse
import importlib
from pathlib import Path
from typing import NoReturn

from responses_relay.cli.output import print_error, print_text
from responses_relay.launch import gc_paused
from responses_relay.launch.errors import RELAY_FAILED

COMMANDS = {
    "run": "run a program, such as codex, through a relay of its own",
    "suite": "serve a test suite, in which each test has its own recording",
    "check": "find out what a server does, and which options suit it",
    "report": "give a recording's tokens, cost and cache breaks",
    "usage": "give the tokens and cost of past runs",
    "show": "print a recording as transcripts",
    "diff": "show where two recorded runs first differ",
    "convert": "turn a recording into text (.yaml), or back",
}
"""Each is a module of this package. Its `add_arguments` fills its parser, and its `run` takes the
parsed arguments and returns the exit status."""

_NO_POSIX = (
    "`run` needs macOS or Linux. On Windows, use it in WSL, or keep a relay running with "
    "`responses-relay --upstream URL`."
)
_RELAY_OPTIONS = """\
  --upstream URL    serve URL on 127.0.0.1:8080, with the defaults of run
  -p PORT           listen on another port
  --set NAME=VALUE  set an option, such as relay_store=never
  --options         list every option; the relay's begin with relay_
  --mitmproxy-help  list mitmproxy's other arguments, such as --mode"""

WEB_HELP = f"""\
usage: responses-relay web [options]

Keep a relay running, and show its requests in a browser, in mitmweb. Each
request appears as a transcript, with its tokens and what the relay did.

options:
{_RELAY_OPTIONS}
  -r FILE           open a recording
  --web-port PORT   serve the page on this port; default: 8081
  --no-web-open-browser
                    only print the page's address"""


class Misuse(Exception):
    """A mistake on the command line that the parser cannot see. It is shown like any other."""


class Parser(argparse.ArgumentParser):
    """A parser whose errors take one line."""

    def error(self, message: str) -> NoReturn:
        print_error(f"relay: {message}; see {self.prog} --help")
        self.exit(2)

    def print_help(self, file: object = None) -> None:
        if not print_text(self.format_help().rstrip()):
            self.exit(1)


def _parsers() -> tuple[Parser, dict[str, Parser]]:
    """The program's parser and each command's, which has no arguments yet."""
    parser = Parser(
        "responses-relay",
        usage="%(prog)s [COMMAND] [options]",
        description="A relay between clients of the OpenAI Responses API and their server.",
        epilog=f"With no command, these keep a relay running:\n{_RELAY_OPTIONS}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    commands = parser.add_subparsers(
        title="commands", prog=parser.prog, metavar="COMMAND", help="each has its own --help"
    )
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    # mitmproxy parses this one's arguments.
    commands.add_parser("web", help="keep a relay running, with mitmweb's interface")
    return parser, commands.choices


def overview() -> str:
    """The program's own help."""
    parser, _ = _parsers()
    return parser.format_help().rstrip()


def run(words: list[str]) -> int:
    """Run the command that the first word names, and return its exit status."""
    if words[0] == "run" and not _has_posix():
        print_error(f"relay: {_NO_POSIX}")
        return RELAY_FAILED
    with gc_paused():
        module = importlib.import_module(f"{__package__}.{words[0]}")
    parser, commands = _parsers()
    command = commands[words[0]]
    module.add_arguments(command)
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        command.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        status: int = module.run(arguments)
    except Misuse as error:
        command.error(str(error))
    return status


def _has_posix() -> bool:
    try:
        for name in ("fcntl", "resource", "termios"):
            importlib.import_module(name)
    except ImportError:
        return False
    return True


def refuse_unless_filter(word: str) -> None:
    """Exit with status 2 unless this word begins a flow filter with an operator, such as `~u`.

    mitmdump would take any other word for a filter on the URL, and so a slip would start a proxy.
    """
    if word.lstrip("!( ").startswith("~"):
        return
    import difflib

    [nearest] = difflib.get_close_matches(word.lower(), [*COMMANDS, "web", "help"], n=1, cutoff=0)
    problem = "must come before the options" if word == nearest else "is not a command"
    print_error(
        f"responses-relay: {word!r} {problem}. Did you mean `responses-relay {nearest}`? "
        f"As a filter, write {'~u ' + word!r}."
    )
    raise SystemExit(2)


def file_path(text: str) -> Path:
    """The type of an argument that names a file. A shell leaves the `~` in `--record=~/a.flows`."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise argparse.ArgumentTypeError(f"the home folder of {text!r} does not exist") from None

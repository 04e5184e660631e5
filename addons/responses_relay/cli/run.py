"""`responses-relay run`: a relay that lasts as long as one command."""

import argparse
import io
import os
import shutil
import signal
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import NoReturn

from responses_relay.cli import argument_types, limits, replay_flags
from responses_relay.launch.errors import UserError
from responses_relay.launch.exits import CANNOT_RUN, NOT_FOUND, RELAY_FAILED, say
from responses_relay.launch.run import command
from responses_relay.launch.run.options import RunOptions
from responses_relay.launch.run.session import CommandRun


def main(argv: list[str]) -> int:
    options = _parse(argv)
    program = options.command[0]
    if not shutil.which(program):
        if os.sep in program and os.path.exists(program):
            say(f"cannot run {program}: it is not an executable file")
            return CANNOT_RUN
        say(f"command not found: {program}")
        return NOT_FOUND
    try:
        status = CommandRun(options, _write_page).status()
    except UserError as error:
        say(str(error))
        return RELAY_FAILED
    except KeyboardInterrupt:
        status = -signal.SIGINT
    if status < 0:
        return command.die_of(-status)
    return status


def _write_page(page: Path, recording: str, prices: str | None) -> bool:
    from responses_relay.cli import report

    words = [f"--html={page}"]
    if prices:
        words.append(f"--prices={prices}")
    with suppress(OSError):  # The report then says that it cannot write.
        page.parent.mkdir(parents=True, exist_ok=True)
    with redirect_stdout(io.StringIO()):  # stdout is the command's alone.
        return report.main([*words, "--", recording]) == 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"relay: {message}; see responses-relay run --help\n")


def _parse(argv: list[str]) -> RunOptions:
    parser = _Parser(
        prog="responses-relay run",
        usage="%(prog)s [options] -- COMMAND...",
        description="Start a relay on a free loopback port, run the command through it, and stop. "
        "The command gets OPENAI_BASE_URL, and Codex is repointed with -c.",
        epilog="`responses-relay --options` lists the options that --set takes.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    path = argument_types.path
    add("--upstream", metavar="URL", help="default: Codex's own, OPENAI_BASE_URL or OpenAI")
    add("--record", metavar="FILE", type=path, help="record; only a good run replaces FILE")
    add("--replay", metavar="FILE", type=path, help="answer from this recording")
    replay_flags.add_flags(parser)
    add("--html", metavar="OUT", type=path, help="write the report's page at the end")
    add("--chat", action="store_true", help="use /chat/completions even if there is /responses")
    add("--web", action="store_true", help="show the traffic in mitmweb")
    add("--no-usage", action="store_true", help="do not note the turns for `responses-relay usage`")
    add("--set", metavar="NAME=VALUE", action="append", default=[], help="set any other option")
    limits.add_flags(parser)
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    arguments = parser.parse_args(argv)
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    if not arguments.command:
        parser.error("give a command after --, as in: responses-relay run -- codex")
    replay_flags.check(parser, arguments)
    return RunOptions(**vars(arguments))

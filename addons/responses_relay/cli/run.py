"""`responses-relay run`: a relay that lasts as long as one command."""

import argparse
import io
import os
import shutil
import signal
from contextlib import redirect_stdout, suppress
from pathlib import Path

from responses_relay.cli import commands, relay_flags
from responses_relay.cli.commands import Misuse, file_path
from responses_relay.launch.errors import CANNOT_RUN, NOT_FOUND, RELAY_FAILED, UserError, say
from responses_relay.launch.run import command
from responses_relay.launch.run.options import RunOptions
from responses_relay.launch.run.session import CommandRun
from responses_relay.portable.recording_names import MODES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    parser.description = (
        "Start a relay on a free loopback port, run the command through it, and stop. "
        "The command gets OPENAI_BASE_URL, and Codex is repointed with -c."
    )
    parser.epilog = "`responses-relay --options` lists the options that --set takes."
    parser.allow_abbrev = False
    add = parser.add_argument
    add("--upstream", metavar="URL", help="default: Codex's own, OPENAI_BASE_URL or OpenAI")
    add("--record", metavar="FILE", type=file_path, help="record; only a good run replaces FILE")
    add("--replay", metavar="FILE", type=file_path, help="answer from this recording")
    add("--suite", metavar="FOLDER", type=file_path, help="give each test a recording in FOLDER")
    add("--mode", choices=MODES, help="what the tests of --suite may record; default: none")
    add(
        "--strict",
        action="store_true",
        help="fail if a request missed the recording, or a recorded reply was not used",
    )
    add("--html", metavar="OUT", type=file_path, help="write the report's page at the end")
    add("--web", action="store_true", help="show the traffic in mitmweb")
    relay_flags.add_to(parser)
    add("--set", metavar="NAME=VALUE", action="append", default=[], help="set any other option")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    options = _run_options(arguments)
    program = options.command[0]
    if not shutil.which(program):
        if os.sep in program and os.path.exists(program):
            say(f"cannot run {program}: it is not an executable file")
            return CANNOT_RUN
        say(f"command not found: {program}")
        return NOT_FOUND
    try:
        status = CommandRun(options, _write_page).run()
    except UserError as error:
        say(str(error))
        return RELAY_FAILED
    except KeyboardInterrupt:
        status = -signal.SIGINT
    if status < 0:
        return command.die_of(-status)
    return status


def _write_page(page: Path, recording: str, prices: str | None) -> bool:
    words = ["report", f"--html={page}"]
    if prices:
        words.append(f"--prices={prices}")
    with suppress(OSError):  # The report then says that it cannot write.
        page.parent.mkdir(parents=True, exist_ok=True)
    with redirect_stdout(io.StringIO()):  # stdout is the command's alone.
        return commands.run([*words, "--", recording]) == 0


def _run_options(arguments: argparse.Namespace) -> RunOptions:
    """What the arguments ask for. Raises `Misuse`."""
    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not words:
        raise Misuse("give a command after --, as in: responses-relay run -- codex")
    options = RunOptions(
        command=words,
        upstream=arguments.upstream,
        record=arguments.record,
        replay=arguments.replay,
        suite=arguments.suite,
        mode=arguments.mode or "none",
        strict=arguments.strict,
        forks=arguments.replay_until is not None,
        html=arguments.html,
        web=arguments.web,
        no_usage=arguments.no_usage,
        set=[*arguments.set, *relay_flags.settings_of(arguments)],
    )
    if arguments.mode and not options.suite:
        raise Misuse("--mode needs --suite FOLDER")
    if options.suite and (options.record or options.replay or options.html):
        raise Misuse("--suite has a recording for each test, so no --record, --replay or --html")
    if options.forks and not options.replay:
        raise Misuse("--until needs --replay FILE")
    if options.forks and options.extends:
        raise Misuse("--until leaves the replayed file as it is, so --record needs another")
    return options

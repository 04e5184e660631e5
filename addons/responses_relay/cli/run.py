"""`responses-relay run`: a relay that lasts as long as one command."""

import argparse
import io
import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path

from responses_relay.cli import commands
from responses_relay.cli.commands import Misuse, file_path
from responses_relay.config.option import PREFIX, options_of
from responses_relay.launch.errors import CANNOT_RUN, NOT_FOUND, RELAY_FAILED, UserError, say
from responses_relay.launch.run import command
from responses_relay.launch.run.options import RunOptions
from responses_relay.launch.run.session import CommandRun
from responses_relay.portable.recording_names import MODES
from responses_relay.proxy.options.flags import FlagSettings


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
    add("--chat", action="store_true", help="use /chat/completions even if there is /responses")
    add("--web", action="store_true", help="show the traffic in mitmweb")
    add("--no-usage", action="store_true", help="do not note the turns for `responses-relay usage`")
    for field, option in options_of(FlagSettings).items():
        flag, metavar = option.flag.split()
        action = "append" if option.is_list else "store"
        add(flag, dest=field, metavar=metavar, action=action, help=option.help)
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
        chat=arguments.chat,
        web=arguments.web,
        no_usage=arguments.no_usage,
        set=[*arguments.set, *_settings_from_flags(arguments)],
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


def _settings_from_flags(arguments: argparse.Namespace) -> Iterator[str]:
    """A `NAME=VALUE` for each flag that stands for an option. Raises `Misuse`."""
    for field, option in options_of(FlagSettings).items():
        given = getattr(arguments, field)
        if given is None:
            continue
        flag, _ = option.flag.split()
        try:
            value = option.value_of(given)
        except ValueError as error:
            raise Misuse(f"{flag} {error}") from None
        if value is None:  # As from a variable that is not set.
            raise Misuse(f"{flag} needs a value")
        for text in given if option.is_list else [given]:
            yield f"{PREFIX}{field}={text}"

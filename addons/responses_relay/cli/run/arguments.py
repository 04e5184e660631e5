"""The command line of `responses-relay run`."""

import argparse
from pathlib import Path
from typing import NoReturn


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"relay: {message}; see responses-relay run --help\n")


def parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="responses-relay run",
        usage="%(prog)s [options] -- COMMAND...",
        description="Start a relay on a free loopback port, run the command through it, and stop. "
        "The command gets OPENAI_BASE_URL, and Codex is repointed with -c.",
        epilog="`responses-relay --options` lists the options that --set takes.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--upstream", metavar="URL", help="default: Codex's own, OPENAI_BASE_URL or OpenAI")
    add("--record", metavar="FILE", type=_path, help="record; only a good run replaces FILE")
    add("--replay", metavar="FILE", type=_path, help="answer from this recording")
    add("--html", metavar="OUT", type=_path, help="write the report's page at the end")
    add("--chat", action="store_true", help="the upstream has only /chat/completions")
    add("--web", action="store_true", help="show the traffic in mitmweb")
    add("--set", metavar="NAME=VALUE", action="append", default=[], help="set any other option")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    arguments = parser.parse_args(argv)
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    if not arguments.command:
        parser.error("give a command after --, as in: responses-relay run -- codex")
    return arguments


def _path(text: str) -> Path:
    return Path(text).expanduser()

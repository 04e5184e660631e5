"""`responses-relay suite FOLDER`: a relay for a test runner that starts its own."""

import argparse
import os
import sys
from pathlib import Path

from responses_relay.cli.commands import file_path
from responses_relay.launch import environment
from responses_relay.launch.child.control import ParentPipe
from responses_relay.launch.child.handle import Launch, Started, SuiteOptions
from responses_relay.launch.child.serve import serve
from responses_relay.launch.errors import UserError
from responses_relay.launch.per_test.addon import SuiteControl
from responses_relay.portable import VERSION
from responses_relay.portable.recording_names import MODES


class RunnerPipe(ParentPipe):
    """The runner is told where the routes are, and makes its calls there."""

    def announce(self, started: Started) -> None:
        self.send(url=started.suite_url, secret=started.secret, version=VERSION)

    def wait_for_folder(self) -> Path:
        """Read the runner's line, and take on its directory and its variables as they are by then.

        This exits if the runner has gone. Raises `UserError`.
        """
        try:
            told = super().receive()
            if told is None:
                sys.exit(0)
            _take_on(told["variables"])
            os.chdir(told["directory"])
            return Path(told["folder"])
        except (ValueError, TypeError, LookupError, AttributeError, OSError) as error:
            problem = "with `-`, stdin takes a line of JSON with folder, directory and variables"
            raise UserError(f"{problem} ({type(error).__name__}: {error})") from None

    def receive(self) -> None:
        """Wait until the runner closes stdin. It makes no calls there."""
        while self._in.read(4096):
            pass


def _take_on(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Serve a test suite on a free loopback port. Print one line of JSON with the routes' url "
        "and secret, and stop when stdin closes."
    )
    parser.allow_abbrev = False
    add = parser.add_argument
    where = "where the suite's recordings are, or - to be told on stdin"
    add("folder", metavar="FOLDER", type=file_path, help=where)
    add("--mode", choices=MODES, default="none", help="what a test may record; default: none")
    add("--upstream", metavar="URL", help="default: OPENAI_BASE_URL or OpenAI")
    add("--set", metavar="NAME=VALUE", action="append", default=[], help="set any other option")


def run(arguments: argparse.Namespace) -> int:
    pipe = RunnerPipe()
    upstream = arguments.upstream
    source = "--upstream"
    try:
        folder = pipe.wait_for_folder() if arguments.folder == Path("-") else arguments.folder
        suite = SuiteOptions.checked(folder, arguments.mode)
        if upstream is None:
            upstream, source = environment.upstream_in(os.environ)
    except UserError as error:
        pipe.send(error=str(error))
        return 1
    serve(SuiteControl, Launch(upstream, source, arguments.set, suite=suite), pipe)
    return 0

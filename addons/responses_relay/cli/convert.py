"""`responses-relay convert IN OUT`: a recording in its other form."""

import argparse
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from responses_relay.cli.commands import Misuse
from responses_relay.cli.output import print_message, print_text
from responses_relay.config.values import Config
from responses_relay.launch.draft import Draft
from responses_relay.launch.errors import UserError
from responses_relay.proxy.env_file import EnvFileError
from responses_relay.proxy.secret_variables import SecretVariables
from responses_relay.recording import files
from responses_relay.recording.appending import Appender
from responses_relay.recording.scrub import scrubbed
from responses_relay.support.progress import Progress
from responses_relay.support.text import counted, inert


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Copy a recording, less any secrets, in the form that OUT's name says."
    parser.add_argument("source", metavar="IN", type=Path, help="a recording, HAR or cassette")
    parser.add_argument("target", metavar="OUT", type=Path, help="NAME.yaml or NAME.flows")


def run(arguments: argparse.Namespace) -> int:
    target = arguments.target
    if target.suffix.lower() in (".har", ".json"):
        raise Misuse("OUT must be NAME.yaml or NAME.flows. For a HAR, see mitmproxy's hardump")
    with TemporaryDirectory(prefix="responses-relay-") as folder:
        draft = Draft(target, Path(folder) / f"draft{target.suffix}")
        try:
            with Progress("responses-relay convert") as progress:
                count = _convert(arguments.source, draft, progress.show)
        except (files.FlowFileError, EnvFileError, UserError) as error:
            print_message("convert", draft.as_target(str(error)))
            return 1
    return 0 if print_text(f"{counted(count, 'flow')} in {inert(str(target))}") else 1


def _convert(source: Path, draft: Draft, show: files.Show) -> int:
    secrets = SecretVariables()
    secrets.read_nearest(source.parent)
    secrets.read_nearest(Path())
    known = secrets.current()
    draft.begin(extend=False)
    count = 0
    with closing(Appender(draft.path)) as appender:
        for flow in files.read(source, show):
            appender.add(scrubbed(flow.get_state(), Config.max_request, frozenset(), known))
            count += 1
    if not count:
        raise UserError(f"{source} holds no HTTP flow")
    draft.keep()
    return count

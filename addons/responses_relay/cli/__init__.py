"""The `responses-relay` command. Each subcommand is imported only when it is used."""

import importlib
import sys
from pathlib import Path

SCRIPT = Path(__file__).parent / "script" / "responses_relay_script.py"

_HELP = """\
usage: responses-relay COMMAND [options]

A relay between clients of the OpenAI Responses API and their server.

commands:
  run -- COMMAND...   run a program, such as codex, through a relay of its own
  report FILE         give a recording's tokens, cost and cache breaks
  show FILE           print a recording as transcripts
  web [options]       keep a relay running, with mitmweb's interface
  [options]           keep a relay running, with one log line for each exchange

options of the last two:
  --mode reverse:URL@127.0.0.1:8080   the upstream, and where to listen
  --set NAME=VALUE    set an option, such as relay_store=never
  --options           list every option; the relay's begin with relay_
  --mitmproxy-help    list mitmproxy's other arguments, which all work here

`responses-relay COMMAND --help` describes a command. --version gives versions.
"""


class UserError(Exception):
    """A problem that the user can mend. Its text is shown as one line."""


def main() -> int:
    arguments = sys.argv[1:]
    name = arguments[0] if arguments else ""
    if name in ("run", "report", "show"):
        status: int = importlib.import_module(f"{__name__}.{name}").main(arguments[1:])
        return status
    if name == "help" or {"-h", "--help"} & {*arguments}:
        print(_HELP, end="")
        return 0
    if "--version" in arguments:  # mitmproxy adds its own.
        from importlib.metadata import version

        print(f"responses-relay: {version('responses-relay')}")

    from mitmproxy.tools.main import mitmdump, mitmweb

    arguments = ["--help" if word == "--mitmproxy-help" else word for word in arguments]
    tool, arguments = (mitmweb, arguments[1:]) if name == "web" else (mitmdump, arguments)
    return tool(["-s", str(SCRIPT), *arguments]) or 0

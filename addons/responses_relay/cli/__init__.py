"""The `responses-relay` command. Each subcommand is imported only when it is used."""

import importlib
import signal
import sys

from responses_relay.cli import mistyped
from responses_relay.launch import collector

_HELP = """\
usage: responses-relay COMMAND [options]

A relay between clients of the OpenAI Responses API and their server.

commands:
  run -- COMMAND...   run a program, such as codex, through a relay of its own
  check URL           find out what a server does, and which options suit it
  report FILE         give a recording's tokens, cost and cache breaks
  usage               give the tokens and cost of past runs
  show FILE           print a recording as transcripts
  diff A B            show where two recorded runs first differ
  convert IN OUT      turn a recording into text (.yaml), or back
  web [options]       keep a relay running, with mitmweb's interface
  [options]           keep a relay running, with one log line for each exchange

options of the last two:
  --mode reverse:URL  the upstream; the relay listens on 127.0.0.1:8080
  -p PORT             listen on another port
  --set NAME=VALUE    set an option, such as relay_store=never
  --options           list every option; the relay's begin with relay_
  --mitmproxy-help    list mitmproxy's other arguments, which all work here

`responses-relay COMMAND --help` describes a command. --version gives versions.
"""


def main() -> int:
    arguments = sys.argv[1:]
    name = ""
    if arguments:
        name = arguments[0]
    if name in mistyped.COMMANDS:
        with collector.paused():
            command = importlib.import_module(f"{__name__}.{name}")
        status: int = command.main(arguments[1:])
        return status
    if name not in ("web", "help") and mistyped.resembles_command(name):
        return mistyped.refuse(name)
    if name == "help" or "-h" in arguments or "--help" in arguments:
        print(_HELP, end="")
        return 0
    if "--version" in arguments:  # mitmproxy adds its own.
        from importlib.metadata import version

        print(f"responses-relay: {version('responses-relay')}")
    _serve(arguments)
    return 0


def _serve(arguments: list[str]) -> None:
    if sys.platform != "win32":
        # The imports take a second, in which a service manager may already ask for a reload.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    with collector.paused():
        from responses_relay.cli import service

    for index, word in enumerate(arguments):
        if word == "--mitmproxy-help":
            arguments[index] = "--help"
    if arguments[:1] == ["web"]:
        service.serve_web(arguments[1:])
    else:
        service.serve(arguments)

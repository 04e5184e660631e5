"""`responses-relay` and `responses-relay web`: a relay that keeps running.

Its addons are not in the script. So the child relay of `run`, which loads the same script, has none
of them, and they outlast the hot reload that an upgrade sets off.
"""

import io
import signal
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from mitmproxy import ctx

from responses_relay.cli import commands, relay_flags
from responses_relay.cli.output import print_text
from responses_relay.launch import SCRIPT
from responses_relay.launch.child.serve import prepare
from responses_relay.launch.child.upstream_url import parse_upstream
from responses_relay.launch.defaults import usual_defaults
from responses_relay.launch.standing import StandingRelay
from responses_relay.portable import addresses
from responses_relay.proxy import file_reading
from responses_relay.proxy.compat import master, program
from responses_relay.proxy.compat.options import is_unset
from responses_relay.proxy.service.exposure import Exposure
from responses_relay.proxy.service.signals import Signals
from responses_relay.proxy.service.stopping import Stopping

_LOOPBACK = "127.0.0.1"
_PORT = 8080
_FILTER_OPTIONS = ("save_stream_filter", "readfile_filter", "dumper_filter")
_ONLY_PRINT = {"--help", "--version", "--options", "--commands"}
"""With any of these, mitmproxy prints something and exits."""


def serve(words: list[str], *, web: bool) -> int:
    """Run mitmdump or mitmweb with the relay and these arguments, and return the exit status."""
    command = _ServiceCommand(words, web)
    arguments = command.arguments_for_mitmproxy()
    program.date_log_lines()
    if _ONLY_PRINT.intersection(arguments):
        return _print_only(arguments, web)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    file_reading.begin()  # mitmproxy reads the files of -S and -C before it loads any script.
    program.run(arguments, command.configure, web=web)
    return 0


class _ServiceCommand:
    """A command line, of which the relay takes `--upstream` and `run`'s flags."""

    def __init__(self, words: list[str], web: bool) -> None:
        self._is_bare = not (words or web)
        name = "responses-relay web" if web else "responses-relay"
        self._parser = commands.Parser(name, add_help=False, allow_abbrev=False)
        self._parser.add_argument("--upstream")
        relay_flags.add_to(self._parser)
        self._own, self._others = self._parser.parse_known_args(words)

    def arguments_for_mitmproxy(self) -> list[str]:
        try:
            settings = list(relay_flags.settings_of(self._own))
        except commands.Misuse as error:
            self._parser.error(str(error))
        if self._own.no_usage:
            settings.append("relay_usage=")
        others = ["--help" if word == "--mitmproxy-help" else word for word in self._others]
        return ["-s", str(SCRIPT), *(f"--set={setting}" for setting in settings), *others]

    def configure(self, parsed: Namespace) -> dict[str, str]:
        """Prepare mitmproxy before anything listens, and return the options of its filter."""
        if self._is_bare and is_unset("mode"):
            sys.exit(0 if print_text(commands.overview()) else 1)
        words = parsed.filter_args
        if words:
            commands.refuse_unless_filter(words[0])
        _set_options(parsed)
        if self._own.upstream is not None:
            self._use_upstream(parsed)
        _add_addons()
        return dict.fromkeys(_FILTER_OPTIONS, " ".join(words)) if words else {}

    def _use_upstream(self, parsed: Namespace) -> None:
        if parsed.mode or any(setting.startswith("mode=") for setting in parsed.setoptions):
            self._parser.error("--upstream and --mode both say where requests go, so give one")
        try:
            upstream = parse_upstream(self._own.upstream)
        except ValueError as error:
            self._parser.error(f"--upstream {error}")
        own = addresses.HostPort.at(ctx.options.listen_host, ctx.options.listen_port or _PORT)
        address = addresses.parse(upstream.geturl())
        if address and address.place == own:
            self._parser.error(f"--upstream names {own}, the relay's own address; change -p PORT")
        prepare(usual_defaults(notes_usage=not self._own.no_usage))
        ctx.options.mode = [f"reverse:{upstream.scheme}://{upstream.netloc}"]
        ctx.master.addons.add(StandingRelay(upstream, print_text))


def _print_only(arguments: list[str], web: bool) -> int:
    """Print what mitmproxy has to say in our own way, which outlasts a full disk."""
    status = 0
    with redirect_stdout(io.StringIO()) as said:
        if "--version" in arguments:  # mitmproxy adds its own.
            from importlib.metadata import version

            print(f"responses-relay: {version('responses-relay')}")
        try:
            program.run(arguments, lambda _: {}, web=web)
        except SystemExit as ending:
            status = 1 if ending.code else 0
    return status if print_text(said.getvalue().splitlines()) else 1


def _set_options(parsed: Namespace) -> None:
    """Listen on loopback by default, and set again what config.yaml may have overwritten.

    mitmproxy applies `--set`, then the file, and then the flags, which win over both.
    """
    if not ctx.options.listen_host and parsed.listen_host is None:
        ctx.options.listen_host = _LOOPBACK
    settings = []
    for setting in parsed.setoptions:
        name, _, value = setting.partition("=")
        has_flag = name in ctx.options and getattr(parsed, name, None) is not None
        if not has_flag and value != "toggle":  # A second toggle would undo the first.
            settings.append(setting)
    ctx.options.set(*settings, defer=True)


def _add_addons() -> None:
    stopping = Stopping()
    master.add_first(stopping)  # The relay must not see a turn that is refused.
    ctx.master.addons.add(Exposure())
    if hasattr(signal, "SIGHUP"):
        ctx.master.addons.add(Signals(stopping))

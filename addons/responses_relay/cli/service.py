"""`responses-relay` and `responses-relay web`: a relay that keeps running.

Its addons are not in the script. So the child relay of `run`, which loads the same script, has none
of them, and they outlast the hot reload that an upgrade sets off.
"""

import io
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from mitmproxy import ctx

from responses_relay.cli.commands import refuse_unless_filter
from responses_relay.cli.output import print_text
from responses_relay.launch import SCRIPT
from responses_relay.proxy import file_reading
from responses_relay.proxy.compat import master, program
from responses_relay.proxy.service.exposure import Exposure
from responses_relay.proxy.service.signals import Signals
from responses_relay.proxy.service.stopping import Stopping

_LOOPBACK = "127.0.0.1"
_FILTER_OPTIONS = ("save_stream_filter", "readfile_filter", "dumper_filter")
_ONLY_PRINT = {"--help", "--version", "--options", "--commands"}
"""With any of these, mitmproxy prints something and exits."""


def serve(words: list[str], *, web: bool) -> int:
    """Run mitmdump or mitmweb with the relay and these arguments, and return the exit status."""
    arguments = ["-s", str(SCRIPT), *("--help" if w == "--mitmproxy-help" else w for w in words)]
    program.date_log_lines()
    if _ONLY_PRINT.intersection(arguments):
        return _print_only(arguments, web)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    file_reading.begin()  # mitmproxy reads the files of -S and -C before it loads any script.
    program.run(arguments, _configure, web=web)
    return 0


def _print_only(arguments: list[str], web: bool) -> int:
    """Print what mitmproxy has to say in our own way, which outlasts a full disk."""
    status = 0
    with redirect_stdout(io.StringIO()) as said:
        if "--version" in arguments:  # mitmproxy adds its own.
            from importlib.metadata import version

            print(f"responses-relay: {version('responses-relay')}")
        try:
            program.run(arguments, _configure, web=web)
        except SystemExit as ending:
            status = 1 if ending.code else 0
    return status if print_text(said.getvalue().splitlines()) else 1


def _configure(parsed: Namespace) -> dict[str, str]:
    """Prepare mitmproxy before anything listens, and return the options that its filter sets."""
    words = parsed.filter_args
    if words:
        refuse_unless_filter(words[0])
    _set_options(parsed)
    _add_addons()
    return dict.fromkeys(_FILTER_OPTIONS, " ".join(words)) if words else {}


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
    if sys.platform != "win32":
        ctx.master.addons.add(Signals(stopping))

"""`responses-relay` and `responses-relay web`: a relay that keeps running.

Its addons are not in the script. So the child relay of `run`, which loads the same script, has none
of them, and they outlast the hot reload that an upgrade sets off.
"""

import io
import sys
from argparse import ArgumentParser, Namespace
from functools import partial

from mitmproxy import ctx, log
from mitmproxy.options import Options
from mitmproxy.tools import cmdline
from mitmproxy.tools import main as tools
from mitmproxy.tools.dump import DumpMaster

from responses_relay.cli import mistyped
from responses_relay.launch import SCRIPT
from responses_relay.proxy.compat import master
from responses_relay.proxy.service.exposure import Exposure
from responses_relay.proxy.service.signals import Signals
from responses_relay.proxy.service.stopping import Stopping

_LOOPBACK = "127.0.0.1"
_LISTENER_OPTIONS = ("mode", "listen_host", "listen_port")
_FILTERED_OUTPUTS = ("rfile", "save_stream_file", "flow_detail")
_FILTER_OPTIONS = ("save_stream_filter", "readfile_filter", "dumper_filter")


def serve(arguments: list[str]) -> None:
    _set_up_log()
    configure = partial(_configure_dump, arguments)
    tools.run(DumpMaster, cmdline.mitmdump, ["-s", str(SCRIPT), *arguments], configure)


def serve_web(arguments: list[str]) -> None:
    from mitmproxy.tools.web.master import WebMaster

    _set_up_log()
    tools.run(WebMaster, _web_parser, ["-s", str(SCRIPT), *arguments], _configure_web)


def _set_up_log() -> None:
    log.MitmFormatter.default_time_format = "%Y-%m-%d %H:%M:%S"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def _web_parser(options: Options) -> ArgumentParser:
    parser: ArgumentParser = cmdline.mitmweb(options)
    parser.set_defaults(filter_args=[])
    return parser


def _configure_web(parsed: Namespace) -> dict[str, str]:
    _set_options(parsed)
    _add_addons()
    return {}


def _configure_dump(arguments: list[str], parsed: Namespace) -> dict[str, str]:
    """Runs once config.yaml has been read, and before anything listens. Gives options to set."""
    words = parsed.filter_args
    if words and mistyped.is_meant_as_command(
        words,
        first=words == arguments,
        has_listener=_any_is_set(_LISTENER_OPTIONS),
        uses_filter=_any_is_set(_FILTERED_OUTPUTS),
    ):
        sys.exit(mistyped.refuse(words[0]))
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


def _any_is_set(options: tuple[str, ...]) -> bool:
    return any(getattr(ctx.options, name) and not master.is_unset(name) for name in options)


def _add_addons() -> None:
    stopping = Stopping()
    master.add_first(stopping)  # The relay must not see a turn that is refused.
    ctx.master.addons.add(Exposure())
    if sys.platform != "win32":
        ctx.master.addons.add(Signals(stopping))

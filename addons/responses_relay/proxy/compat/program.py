"""Running mitmdump or mitmweb in this process, with a step of ours before anything listens."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import Any

from mitmproxy import log
from mitmproxy.options import Options
from mitmproxy.tools import cmdline, main
from mitmproxy.tools.dump import DumpMaster


def run(
    arguments: Sequence[str], configure: Callable[[Namespace], dict[str, Any]], *, web: bool
) -> None:
    """Serve until mitmproxy stops.

    `configure` runs once config.yaml has been read, and returns more options to set.
    """
    if web:
        from mitmproxy.tools.web.master import WebMaster

        main.run(WebMaster, _web_parser, arguments, configure)
    else:
        main.run(DumpMaster, cmdline.mitmdump, arguments, configure)


def _web_parser(options: Options) -> ArgumentParser:
    parser: ArgumentParser = cmdline.mitmweb(options)
    parser.set_defaults(filter_args=[])  # mitmproxy reads it before it calls `configure`.
    return parser


def date_log_lines() -> None:
    log.MitmFormatter.default_time_format = "%Y-%m-%d %H:%M:%S"

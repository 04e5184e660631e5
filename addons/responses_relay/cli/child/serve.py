"""The child's side: starting mitmproxy as a `Launch` says."""

import logging
import os
import socket
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from urllib.parse import SplitResult, urlsplit

from mitmproxy import ctx
from mitmproxy.master import Master
from mitmproxy.net import server_spec
from mitmproxy.options import Options
from mitmproxy.tools import cmdline
from mitmproxy.tools import main as tools
from mitmproxy.tools.dump import DumpMaster

from responses_relay.cli import SCRIPT
from responses_relay.cli.child.control import Channel, ControlHooks, Notices
from responses_relay.cli.child.handle import Ending, Launch
from responses_relay.cli.child.proxies import ParentProxy
from responses_relay.proxy.compat.master import is_unset
from responses_relay.proxy.options import values


def serve(kind: type[ControlHooks]) -> None:
    channel, notices = Channel(), Notices()
    launch = Launch(**channel.receive())
    try:
        upstream = parse_upstream(launch.upstream)
    except ValueError as error:
        channel.send(error=f"{launch.source} {error}")
        sys.exit(1)
    control = kind(channel, notices, upstream)
    settings = [f"scripts={SCRIPT}", *launch.settings]

    def configure(_: Namespace) -> dict[str, object]:
        """Runs once config.yaml has been read, which has overwritten the settings."""
        ctx.options.set(*settings, defer=True)
        _apply_defaults(launch)
        ctx.master.addons.add(control, ParentProxy(upstream))
        mode = f"reverse:{upstream.scheme}://{upstream.netloc}@127.0.0.1:0"
        return {"mode": [mode], "server": True}

    master: type[Master] = DumpMaster
    if launch.web:
        from mitmproxy.tools.web.master import WebMaster

        master = WebMaster
    logging.getLogger().addHandler(notices)
    try:
        tools.run(master, _parser, [f"--set={setting}" for setting in settings], configure)
    except (SystemExit, OSError) as error:
        # mitmproxy exits while it handles an `OptionsError`, or after an error in the log.
        cause = error if isinstance(error, OSError) else error.__context__
        problem = notices.first_error or str(cause or "the relay could not start")
        channel.send(error=" ".join(problem.removeprefix("relay: ").split()))
        sys.exit(1)
    channel.send(result=asdict(Ending(notices.summary, notices.warnings, control.tally)))


def parse_upstream(url: str) -> SplitResult:
    parts = urlsplit(values.http_url(url) or "")
    try:
        server_spec.parse(parts.netloc, "http")
    except ValueError:
        raise ValueError("takes a URL with a valid host name") from None
    return parts


def _parser(options: Options) -> ArgumentParser:
    parser = ArgumentParser()
    cmdline.common_options(parser, options)
    parser.set_defaults(filter_args=[])
    return parser


def _apply_defaults(launch: Launch) -> None:
    defaults = dict(launch.defaults)
    if authorities := os.environ.get("SSL_CERT_FILE"):  # The client would have trusted these.
        name = "ssl_verify_upstream_trusted_ca"
        defaults.setdefault(name, {name: authorities})
    if launch.web:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            defaults["web_port"] = {"web_port": probe.getsockname()[1]}

    def is_free(option: str) -> bool:
        return is_unset(option) if option in ctx.options else option not in ctx.options.deferred

    for option, group in defaults.items():
        if is_free(option):
            ctx.options.update_defer(**{k: v for k, v in group.items() if is_free(k)})

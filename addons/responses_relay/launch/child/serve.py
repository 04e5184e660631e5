"""The child's side: starting mitmproxy as a `Launch` says."""

import gc
import logging
import socket
import sys
from argparse import Namespace
from dataclasses import asdict

from mitmproxy import ctx

from responses_relay.launch.child import trust
from responses_relay.launch.child.control import ControlHooks, ParentPipe
from responses_relay.launch.child.handle import Ending, Launch, SuiteOptions
from responses_relay.launch.child.unreachable import Unreachable
from responses_relay.launch.child.upstream_url import parse_upstream
from responses_relay.launch.defaults import Defaults
from responses_relay.proxy.compat import program
from responses_relay.proxy.compat.options import is_unset, undeclared


def serve_parent(kind: type[ControlHooks]) -> None:
    """Serve as the parent's first line says, and answer its last with how the relay ended."""
    pipe = ParentPipe()
    fields = pipe.receive()
    suite = SuiteOptions(**fields["suite"]) if fields["suite"] else None
    pipe.send(result=asdict(serve(kind, Launch(**fields | {"suite": suite}), pipe)))


def serve(kind: type[ControlHooks], launch: Launch, pipe: ParentPipe) -> Ending:
    """Run the relay until it stops. If it cannot start, tell the parent why, and exit."""
    try:
        upstream = parse_upstream(launch.upstream)
    except ValueError as error:
        pipe.send(error=f"{launch.source} {error}")
        sys.exit(1)
    control = kind(pipe, launch, upstream)
    notices = control.notices
    settings = [f"scripts={kind.script}", *launch.settings]

    def configure(_: Namespace) -> dict[str, object]:
        """Runs once config.yaml has been read, which has overwritten the settings."""
        ctx.options.set(*settings, defer=True)
        prepare(_with_web_port(launch.defaults) if launch.web else launch.defaults)
        control.install()
        mode = f"reverse:{upstream.scheme}://{upstream.netloc}@127.0.0.1:0"
        return {"mode": [mode], "server": True}

    logging.getLogger().addHandler(notices)
    arguments = [f"--set={setting}" for setting in settings]
    try:
        program.run(arguments, configure, web=launch.web)
    except (SystemExit, OSError) as error:
        trust.remove_files()  # The parent kills us once it has the error.
        problem = notices.first_error or _cause_of(error)
        pipe.send(error=" ".join(problem.removeprefix("relay: ").split()))
        sys.exit(1)
    # The parent waits for our exit, most of which would go on collecting what the system frees
    # anyway. A user's own script may count on that, to flush a file that it has left open.
    if ctx.options.scripts == [str(kind.script)]:
        gc.freeze()
    return control.ending()


def _cause_of(error: SystemExit | OSError) -> str:
    if isinstance(error, OSError):
        return str(error)
    # mitmproxy exits while it handles an `OptionsError`, or after an error in the log.
    return str(error.__context__ or "the relay could not start")


def _with_web_port(defaults: Defaults) -> Defaults:
    """Add a free port for mitmweb's page, so that several runs can each have one."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return defaults | {"web_port": {"web_port": probe.getsockname()[1]}}


def prepare(defaults: Defaults) -> None:
    """Set up what every launched relay has, once the user's own options have been read."""
    _apply_defaults(defaults)
    trust.install()
    ctx.master.addons.add(Unreachable())


def _apply_defaults(defaults: Defaults) -> None:
    """Give their defaults to the options that the user has not set."""
    for option, group in defaults.items():
        if _is_free(option):
            free = {name: value for name, value in group.items() if _is_free(name)}
            ctx.options.update_defer(**free)


def _is_free(option: str) -> bool:
    """Whether nobody has set it. The script has not declared its own options yet."""
    if option in ctx.options:
        return is_unset(option)
    return option not in undeclared()

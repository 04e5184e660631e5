"""The mitmproxy side: hooks, options, views and recordings."""

from responses_relay.proxy.dryrun import DryRun
from responses_relay.proxy.hooks import HttpHooks
from responses_relay.proxy.operations import Operations
from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.sockets import SocketHooks
from responses_relay.proxy.view import ResponsesView


def make_addons() -> list[object]:
    runtime = Runtime()
    hooks = (Operations(runtime), HttpHooks(runtime), SocketHooks(runtime), DryRun(runtime))
    return [runtime, *hooks, ResponsesView()]

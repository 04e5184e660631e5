"""The mitmproxy side: hooks, options, views and recordings."""

from responses_relay.proxy.addon import Runtime
from responses_relay.proxy.http.hooks import HttpHooks
from responses_relay.proxy.recording.dryrun import DryRun
from responses_relay.proxy.report.health import Operations
from responses_relay.proxy.report.view import ResponsesView
from responses_relay.proxy.sockets import SocketHooks


def make_addons() -> list[object]:
    runtime = Runtime()
    hooks = (Operations(runtime), HttpHooks(runtime), SocketHooks(runtime), DryRun(runtime))
    return [runtime, *hooks, ResponsesView()]

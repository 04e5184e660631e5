"""The mitmproxy side: hooks, options, views and recordings."""

from responses_relay.proxy.addon import Runtime
from responses_relay.proxy.http.hooks import HttpHooks
from responses_relay.proxy.recording.dryrun import DryRunHooks
from responses_relay.proxy.recording.hooks import RecordingHooks
from responses_relay.proxy.report.chat_hints import ChatHints
from responses_relay.proxy.report.health import HealthHooks
from responses_relay.proxy.report.view import ResponsesView
from responses_relay.proxy.sockets import SocketHooks


def make_addons() -> list[object]:
    runtime = Runtime()
    runtime.reports.sinks.append(ChatHints(runtime.reports.warn_once))
    hooks = (HealthHooks(runtime), HttpHooks(runtime), SocketHooks(runtime), DryRunHooks(runtime))
    # At exit, the hooks report before anything closes.
    return [runtime.keystrokes, RecordingHooks(runtime), *hooks, runtime, ResponsesView()]

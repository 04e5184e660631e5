"""The mitmproxy side: hooks, options, views and recordings."""

from responses_relay.proxy.chat_hints import ChatHints
from responses_relay.proxy.health import HealthHooks
from responses_relay.proxy.hooks import HttpHooks
from responses_relay.proxy.recording_hooks import RecordingHooks
from responses_relay.proxy.runtime import Runtime
from responses_relay.proxy.sockets import SocketHooks
from responses_relay.recording.dryrun import DryRunHooks
from responses_relay.views.contentviews import ResponsesView

_latest: tuple[Runtime, list[object]] | None = None


def make_addons() -> list[object]:
    """A hot reload does not load the package again, so it gets the same addons, turns and all."""
    global _latest
    if _latest is None or not _latest[0].unloading:
        runtime = Runtime()
        _latest = (runtime, _addons_for(runtime))
    return list(_latest[1])


def _addons_for(runtime: Runtime) -> list[object]:
    runtime.reports.sinks.append(ChatHints(runtime.reports.warn_once))
    hooks = (HealthHooks(runtime), HttpHooks(runtime), SocketHooks(runtime), DryRunHooks(runtime))
    # At exit, the hooks report before anything closes.
    return [runtime.keystrokes, RecordingHooks(runtime), *hooks, runtime, ResponsesView()]

"""The addon that owns the options, and whatever they open.

What only one option needs is imported when that is set, since `run` waits for every import.
"""

import asyncio
import importlib.util
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mitmproxy import ctx, http
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import OptionsError

from responses_relay import flows
from responses_relay.api import endpoints
from responses_relay.config.values import Config, Policy
from responses_relay.exchange.bridge import Bridge, Dialer
from responses_relay.exchange.services import Services
from responses_relay.proxy.compat import master, mitmweb, servers
from responses_relay.proxy.compat.options import is_unset, unset
from responses_relay.proxy.env_file import EnvFileError
from responses_relay.proxy.log import warn
from responses_relay.proxy.options import checks, registry
from responses_relay.proxy.options.pending import PendingChanges
from responses_relay.proxy.options.retention import DelayedRetention
from responses_relay.proxy.options.routes import CHAT_ONLY
from responses_relay.proxy.options.settings import Settings
from responses_relay.proxy.secret_variables import SecretVariables
from responses_relay.proxy.sinks.reports import Reports
from responses_relay.proxy.sinks.spans.sink import SpanSink
from responses_relay.proxy.sinks.usage import UsageSink
from responses_relay.replay.injection import Injector
from responses_relay.storage.local import Conversations
from responses_relay.storage.state import location
from responses_relay.storage.state.guard import Guard
from responses_relay.storage.state.interface import StateError
from responses_relay.support import faults, worker
from responses_relay.support.clock import UnixClock
from responses_relay.support.text import inert
from responses_relay.usage.price_file import PricesError, read_prices

if TYPE_CHECKING:
    from responses_relay.replay.player import Player

logger = logging.getLogger(__name__)

DEFAULT_STORE = "responses-relay.sqlite"
_CLIENT_STARTS = 0.1
"""Seconds after the relay's start. By then `run` has started its command, and the relay is idle."""
_HOST_DEFAULTS = {
    # Eagerly, mitmproxy drops a client before any HTTP hook when the upstream is down.
    "connection_strategy": "lazy",
    # A model may be silent for hours, and it is for the client to give up on it.
    "tcp_timeout": 24 * 3600,
}
"""The relay's values for those of mitmproxy's options that the user has not set."""


@contextmanager
def _at_startup() -> Iterator[None]:
    """Log an `OptionsError`. During startup that stops mitmproxy, and with no traceback."""
    try:
        yield
    except OptionsError as error:
        logger.error(f"relay: {inert(str(error))}")


class Runtime:
    name = "relay"
    settings: Settings
    _retention: DelayedRetention

    def __init__(self) -> None:
        self._memory = location.open_state("")
        self.services = Services(UnixClock(), self._memory, None, faults.report)
        self.reports = Reports()
        self.usage = UsageSink(self.reports.counts)
        self.spans = SpanSink(self.usage.run)
        self.player: Player | None = None
        self.secrets = SecretVariables()
        self.injector = Injector()
        self.bridge: Bridge | None = None
        self.changes = PendingChanges(self._apply)
        self._stop_hearing_refusals: Callable[[], None] | None = None
        self._state_url = ""
        self._playing: object = None
        self._warned_always = False
        self._is_running = False
        self._defaulted: set[str] = set()
        self.unloading: asyncio.Handle | None = None
        """Set for a moment after the script is removed, in case this is a hot reload."""

    @property
    def offline(self) -> bool:
        """Whether no upstream may be contacted."""
        if self.player:
            return not self.player.record_misses
        return self.settings.replay is not None  # It could not be opened.

    def config_for(self, flow: http.HTTPFlow, body: bytes | None) -> Config:
        config = self._routed_config(flow, body)
        return replace(config, chat=True) if CHAT_ONLY.get(flow) else config

    def _routed_config(self, flow: http.HTTPFlow, body: bytes | None) -> Config:
        """The route's options. A request about a stored response is routed as one for a new one."""
        if not self.settings.routes:
            return self.settings.base
        stored = endpoints.stored_response_at(flow.request.path)
        if stored:
            return self.settings.config_for(flow, body, stored.base)
        return self.settings.config_for(flow, body)

    def use_player(self, player: "Player | None") -> None:
        """Replay from this player, and close the one before it."""
        earlier = self.player
        self.player = player
        if earlier:
            earlier.close()

    def forget_notes(self) -> None:
        """Start with no checkpoints and no failures, unless `relay_state` names a state."""
        if not self.settings.state:
            self._memory = location.open_state("")
            self.services.notes = self._memory

    def bridge_for(self, flow: http.HTTPFlow) -> tuple[Bridge, Dialer] | None:
        if self.bridge is None:
            return None
        from responses_relay.proxy.bridge.dial import FlowDialer

        return self.bridge, FlowDialer(flow)

    def load(self, loader: Loader) -> None:
        if self.unloading:
            self.unloading.cancel()
            self.unloading = None
        registry.declare(loader)
        if self._is_running:  # This is a hot reload, which changes no option.
            return
        self.settings = registry.read()
        self._retention = DelayedRetention(self.settings.retention, self._use_retention)
        with _at_startup():
            registry.coerce_pending()
        defaults = {name: value for name, value in _HOST_DEFAULTS.items() if is_unset(name)}
        ctx.options.update(**defaults)
        self._defaulted.update(defaults)

    def configure(self, updated: set[str]) -> None:
        if updated >= ctx.options.keys():  # The script has just been loaded.
            with _at_startup():
                self._see(updated)
            return
        self._defaulted -= updated
        if updated & registry.OPTIONS.keys():
            self._see(updated)

    def _see(self, updated: set[str]) -> None:
        self.changes.see(updated)
        registry.respell_choices()

    def running(self) -> None:
        if mitmweb.is_host() and not self._is_running:
            self.changes.begin()
            self._stop_hearing_refusals = mitmweb.report_refusals(self.changes.cancel)
        if not self._is_running and master.is_proxy():
            asyncio.get_running_loop().call_later(_CLIENT_STARTS, self._load_authorities)
        self._is_running = True
        with _at_startup():
            registry.check_spelling()

    def _load_authorities(self) -> None:
        """Set up TLS for mitmproxy and the bridge now, so that the first turn need not wait."""
        if self.offline:
            return
        servers.prepare_tls()
        if self.bridge:
            from responses_relay.proxy.bridge import dial

            dial.prepare()

    def done(self) -> None:
        if self._is_running and not ctx.master.should_exit.is_set():
            self.unloading = asyncio.get_running_loop().call_soon(self._close)
        else:
            self._close()

    def _close(self) -> None:
        self.unloading = None
        self.changes.end()
        if self._stop_hearing_refusals:
            self._stop_hearing_refusals()
        self._retention.cancel()
        self.reports.close()
        self._close_state()
        if self.bridge:
            self.bridge.close()
        if not ctx.master.should_exit.is_set():
            for name in list(self._defaulted):
                unset(name)

    def _apply(self) -> None:
        """Put the options into effect.

        If this raises, mitmproxy restores the old values and it runs again with those.
        """
        settings = registry.read()
        self.settings = settings
        flows.use_credential_headers(settings.credential_headers)
        flows.use_known_secrets(self.secrets.current)
        # A dry run has state of its own, and must leave the real one alone.
        if ctx.options.server or not checks.file_being_read():
            with checks.opening("relay_state", StateError):
                self._open_state(settings)
            self._open_bridge(settings)
            self._warn_of_always(settings)
            self._open_sinks(settings)
        with checks.opening("relay_prices", PricesError):
            self.reports.counts.prices = read_prices(settings.prices)
        self.reports.limits.use(settings.limits, self.reports.counts.prices)
        if settings.record and not self.reports.recorder:  # Once it records, it only warns.
            with checks.opening("relay_record", EnvFileError):
                self.secrets.read_nearest(Path())
        self._open_player(settings)
        self._open_recorder(settings)
        if settings.inject != self.injector.planned:  # The count starts anew.
            self.injector = Injector(settings.inject)

    def _open_sinks(self, settings: Settings) -> None:
        """Switch the usage file and the spans on or off. Neither is attached until it is on."""
        self.usage.use(settings.usage)
        if settings.usage:
            self.reports.attach(self.usage)
        self.spans.switch(settings.otel)
        if settings.otel:
            self.reports.attach(self.spans)

    def _warn_of_always(self, settings: Settings) -> None:
        uses_always = settings.uses(Policy.ALWAYS)
        if uses_always and not self._warned_always:
            warn(
                "with store=always the upstream keeps every conversation, "
                "also where the client sent store=false."
            )
        self._warned_always = uses_always

    def _open_state(self, settings: Settings) -> None:
        services = self.services
        if settings.state != self._state_url:
            guard = self._memory
            if not location.is_memory(settings.state):
                guard = location.open_state(settings.state)
            self._close_state()
            services.notes = guard
            services.local = None
            self._state_url = settings.state
        if self._is_running:
            self._retention.change(settings.retention)
        else:
            self._retention = DelayedRetention(settings.retention, self._use_retention)
        if services.local:
            self._use_retention()
        elif settings.uses(Policy.LOCAL):
            services.local = Conversations(self._open_store(settings), self._retention.in_effect)

    def _open_store(self, settings: Settings) -> Guard:
        if settings.state:
            return self.services.notes
        return location.open_file(Path(ctx.options.confdir).expanduser() / DEFAULT_STORE)

    def _use_retention(self) -> None:
        local = self.services.local
        if local:
            self.services.local = Conversations(local.guard, self._retention.in_effect)

    def _close_state(self) -> None:
        """Close the state. What is in memory stays, in case the option comes back to it."""
        guards = {self.services.notes}
        if self.services.local:
            guards.add(self.services.local.guard)
        for guard in guards - {self._memory}:
            worker.start(guard.close())

    def _open_bridge(self, settings: Settings) -> None:
        wanted = any(config.bridge for config in settings.configs)
        if wanted and not self.bridge:
            if importlib.util.find_spec("websockets") is None:
                raise OptionsError("relay_bridge needs the `websockets` package")
            from responses_relay.proxy.bridge import dial

            if self._is_running or any(config.bridge_stored for config in settings.configs):
                dial.prepare()  # The very next turn may open a socket.
            self.bridge = Bridge(self.services, warn)
            self.bridge.pool.most_sockets = dial.most_sockets()
        elif self.bridge and not wanted:
            self.bridge.close()
            self.bridge = None
        if self.bridge:
            self.bridge.pool.idle_seconds = settings.bridge_idle

    def _open_player(self, settings: Settings) -> None:
        wanted = None
        if settings.replay:
            wanted = (
                settings.replay,
                settings.replay_match,
                settings.replay_ignore,
                settings.records_misses,
                settings.replay_until,
            )
        if wanted == self._playing:
            return
        player = None
        if settings.replay:
            from responses_relay.proxy.options import recordings

            player = recordings.player_of(settings.replay, settings)
        self.use_player(player)
        self._playing = wanted

    def _open_recorder(self, settings: Settings) -> None:
        current = self.reports.recorder
        path = settings.record
        if path is None:
            self.reports.recording.use(None)
            return
        if current and current.path == path:
            current.misses_only = settings.records_misses
            return
        from responses_relay.proxy.options import recordings

        self.reports.recording.use(recordings.recorder_of(path, settings))

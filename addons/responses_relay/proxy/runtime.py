"""The addon that owns the options, and whatever they open."""

import asyncio
import importlib.util
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mitmproxy import ctx, http
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import OptionsError

from responses_relay.api import endpoints, faults, worker
from responses_relay.api.config import Config, Policy
from responses_relay.api.text import inert
from responses_relay.exchange.bridge import Bridge, Dialer
from responses_relay.exchange.services import Services
from responses_relay.proxy.compat import master
from responses_relay.proxy.options import settings as options
from responses_relay.proxy.options.keystrokes import Keystrokes
from responses_relay.proxy.options.settings import Settings
from responses_relay.proxy.sinks import Reports, warn
from responses_relay.recording.files import FlowFileError
from responses_relay.recording.recorder import Recorder
from responses_relay.recording.replay import Player
from responses_relay.storage.local import Conversations
from responses_relay.storage.state import location
from responses_relay.storage.state.interface import StateError
from responses_relay.usage.price_file import PricesError, read_prices

logger = logging.getLogger(__name__)

DEFAULT_STORE = "responses-relay.sqlite"


@contextmanager
def _at_startup() -> Iterator[None]:
    """An error that is logged during startup stops mitmproxy, and without a traceback."""
    try:
        yield
    except OptionsError as error:
        logger.error(f"relay: {inert(str(error))}")


@contextmanager
def _opening(option: str) -> Iterator[None]:
    try:
        yield
    except (StateError, FlowFileError, PricesError) as error:
        raise OptionsError(f"{option}: {error}") from None


def _records_misses(settings: Settings) -> bool:
    record, replay = settings.record, settings.replay
    return bool(record and replay and record.resolve() == replay.resolve())


class Runtime:
    name = "relay"
    settings: Settings

    def __init__(self) -> None:
        self.services = Services(time.monotonic, location.open_state(""), None, faults.report)
        self.reports = Reports()
        self.player: Player | None = None
        self.bridge: Bridge | None = None
        self.keystrokes = Keystrokes(self._apply)
        self._state_url = ""
        self._playing: object = None
        self._warned_always = False
        self._is_running = False
        self.unloading: asyncio.Handle | None = None
        """Set for a moment after the script is removed, in case this is a hot reload."""

    @property
    def offline(self) -> bool:
        """Whether no upstream may be contacted."""
        if self.player:
            return not self.player.record_misses
        return self.settings.replay is not None  # It could not be opened.

    def config_for(self, flow: http.HTTPFlow, body: bytes | None) -> Config:
        """A route sees a request about a stored response as one for a new response."""
        stored = self.settings.routes and endpoints.stored_response_at(flow.request.path)
        return self.settings.config_for(flow, body, stored.base if stored else None)

    def use_player(self, player: Player | None) -> None:
        """Replay from this player, and close the one before it."""
        earlier = self.player
        self.player = player
        if earlier:
            earlier.close()

    def forget_notes(self) -> None:
        """Start with no checkpoints and no failures, unless `relay_state` names a state."""
        if not self.settings.state:
            self.services.notes = location.open_state("")

    def bridge_for(self, flow: http.HTTPFlow) -> tuple[Bridge, Dialer] | None:
        if self.bridge is None:
            return None
        from responses_relay.proxy.bridge.dial import FlowDialer

        return self.bridge, FlowDialer(flow)

    def load(self, loader: Loader) -> None:
        if self.unloading:
            self.unloading.cancel()
            self.unloading = None
        options.declare(loader)
        self.settings = options.read()
        with _at_startup():
            options.coerce_pending()
        # Eagerly, mitmproxy drops a client before any HTTP hook when the upstream is down.
        if master.is_unset("connection_strategy"):
            ctx.options.connection_strategy = "lazy"

    def configure(self, updated: set[str]) -> None:
        if updated >= ctx.options.keys():  # The script has just been loaded.
            with _at_startup():
                self.keystrokes.changed(set(options.OPTIONS))
        elif ours := updated & options.OPTIONS.keys():
            self.keystrokes.changed(ours)

    def running(self) -> None:
        self._is_running = True
        with _at_startup():
            options.check_spelling()

    def done(self) -> None:
        if self._is_running and not ctx.master.should_exit.is_set():
            self.unloading = asyncio.get_running_loop().call_soon(self._close)
        else:
            self._close()

    def _close(self) -> None:
        self.unloading = None
        self.reports.close()
        self._close_state()
        if self.bridge:
            self.bridge.close()

    def _apply(self) -> None:
        """If this raises, mitmproxy restores the old values and it runs again with those."""
        settings = self.settings = options.read(self.keystrokes.held)
        # A dry run has state of its own, and must leave the real one alone.
        if ctx.options.server or not getattr(ctx.options, "rfile", None):
            with _opening("relay_state"):
                self._open_state(settings)
            self._open_bridge(settings)
            if settings.uses(Policy.ALWAYS) and not self._warned_always:
                logger.warning(
                    "relay: with store=always the upstream keeps every conversation, "
                    "also where the client sent store=false."
                )
            self._warned_always = settings.uses(Policy.ALWAYS)
        with _opening("relay_prices"):
            self.reports.counts.prices = read_prices(settings.prices)
        with _opening("relay_replay"):
            self._open_player(settings)
        with _opening("relay_record"):
            self._open_recorder(settings)

    def _open_state(self, settings: Settings) -> None:
        services = self.services
        if settings.state != self._state_url:
            guard = location.open_state(settings.state)
            self._close_state()
            services.notes, services.local, self._state_url = guard, None, settings.state
        if services.local:
            services.local = Conversations(services.local.guard, settings.retention)
        elif settings.uses(Policy.LOCAL):
            default = Path(ctx.options.confdir).expanduser() / DEFAULT_STORE
            guard = services.notes if settings.state else location.open_file(default)
            services.local = Conversations(guard, settings.retention)

    def _close_state(self) -> None:
        local = self.services.local
        for guard in {self.services.notes, local.guard if local else self.services.notes}:
            worker.start(guard.close())

    def _open_bridge(self, settings: Settings) -> None:
        wanted = any(config.bridge for config in settings.configs)
        if wanted and not self.bridge:
            if importlib.util.find_spec("websockets") is None:
                raise OptionsError("relay_bridge needs the `websockets` package")
            importlib.import_module("responses_relay.proxy.bridge.dial")  # Not in a first turn.
            self.bridge = Bridge(time.monotonic, warn)
        elif self.bridge and not wanted:
            self.bridge.close()
            self.bridge = None
        if self.bridge:
            self.bridge.pool.idle_seconds = settings.bridge_idle

    def _open_player(self, settings: Settings) -> None:
        how = (settings.replay_match, settings.replay_ignore, _records_misses(settings))
        if (wanted := settings.replay and (settings.replay, *how)) == self._playing:
            return
        current, self.player = self.player, Player(*wanted) if wanted else None
        self._playing = wanted
        if current:
            current.close()

    def _open_recorder(self, settings: Settings) -> None:
        current, misses_only = self.reports.recorder, _records_misses(settings)
        if settings.record == (current and current.path):
            if current:
                current.misses_only = misses_only
            return
        reading = getattr(ctx.options, "rfile", None)
        if settings.record and reading and Path(reading).resolve() == settings.record.resolve():
            raise FlowFileError(f"{settings.record} is also the file that is being read")
        recorder = None
        if settings.record:
            recorder = Recorder(settings.record, misses_only)
        self.reports.recording.use(recorder)

"""The addon that owns the options, and whatever they open."""

import importlib.util
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mitmproxy import ctx
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import OptionsError

from responses_relay.core.config import Policy
from responses_relay.core.text import inert
from responses_relay.engine.engine import Engine
from responses_relay.engine.local import Keeper
from responses_relay.proxy import tasks
from responses_relay.proxy.compat import stream as internals
from responses_relay.proxy.options import settings as options
from responses_relay.proxy.options.settings import Settings
from responses_relay.proxy.recording.reader import FlowFileError
from responses_relay.proxy.recording.recorder import Recorder
from responses_relay.proxy.recording.replay import Player
from responses_relay.proxy.report.sinks import Journal
from responses_relay.state import location
from responses_relay.state.interface import StateError

if TYPE_CHECKING:
    from responses_relay.proxy.bridge.pool import Pool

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
    except (StateError, FlowFileError) as error:
        raise OptionsError(f"{option}: {error}") from None


def _records_misses(settings: Settings) -> bool:
    record, replay = settings.record, settings.replay
    return bool(record and replay and record.resolve() == replay.resolve())


class Runtime:
    name = "relay"
    settings: Settings

    def __init__(self) -> None:
        self.engine = Engine(time.monotonic, location.open_state(""), None)
        self.journal = Journal()
        self.player: Player | None = None
        self.pool: Pool | None = None
        self._state_url = ""
        self._playing: object = None
        self._warned_always = False

    @property
    def offline(self) -> bool:
        """Whether no upstream may be contacted."""
        if self.player:
            return not self.player.record_misses
        return self.settings.replay is not None  # It could not be opened.

    def load(self, loader: Loader) -> None:
        options.declare(loader)
        self.settings = options.read()
        with _at_startup():
            options.coerce_pending()
        # Eagerly, mitmproxy drops a client before any HTTP hook when the upstream is down.
        if internals.is_unset("connection_strategy"):
            ctx.options.connection_strategy = "lazy"

    def configure(self, updated: set[str]) -> None:
        if updated >= ctx.options.keys():  # The script has just been loaded.
            with _at_startup():
                self._apply()
        elif updated & options.OPTIONS.keys():
            self._apply()

    def running(self) -> None:
        with _at_startup():
            options.check_spelling()

    def done(self) -> None:
        self.journal.close("relay: summary")
        self._close_state()
        if self.pool:
            self.pool.close()

    def _apply(self) -> None:
        """If this raises, mitmproxy restores the old values and it runs again with those."""
        settings = self.settings = options.read()
        # A dry run has state of its own, and must leave the real one alone.
        if ctx.options.server or not getattr(ctx.options, "rfile", None):
            with _opening("relay_state"):
                self._open_state(settings)
            self._open_pool(settings)
            if settings.uses(Policy.ALWAYS) and not self._warned_always:
                logger.warning(
                    "relay: with store=always the upstream keeps every conversation, "
                    "also where the client sent store=false."
                )
            self._warned_always = settings.uses(Policy.ALWAYS)
        with _opening("relay_replay"):
            self._open_player(settings)
        with _opening("relay_record"):
            self._open_recorder(settings)

    def _open_state(self, settings: Settings) -> None:
        engine = self.engine
        if settings.state != self._state_url:
            guard = location.open_state(settings.state)
            self._close_state()
            engine.notes, engine.keeper, self._state_url = guard, None, settings.state
        if engine.keeper:
            engine.keeper = Keeper(engine.keeper.guard, settings.retention)
        elif settings.uses(Policy.LOCAL):
            default = Path(ctx.options.confdir).expanduser() / DEFAULT_STORE
            guard = engine.notes if settings.state else location.open_file(default)
            engine.keeper = Keeper(guard, settings.retention)

    def _close_state(self) -> None:
        keeper = self.engine.keeper
        for guard in {self.engine.notes, keeper.guard if keeper else self.engine.notes}:
            tasks.start(guard.close())

    def _open_pool(self, settings: Settings) -> None:
        wanted = any(config.bridge for config in settings.configs)
        if wanted and not self.pool:
            if importlib.util.find_spec("websockets") is None:
                raise OptionsError("relay_bridge needs the `bridge` extra of responses-relay")
            from responses_relay.proxy.bridge.pool import Pool

            self.pool = Pool()
        elif self.pool and not wanted:
            self.pool.close()
            self.pool = None
        if self.pool:
            self.pool.idle_seconds = settings.bridge_idle

    def _open_player(self, settings: Settings) -> None:
        how = (settings.replay_match, settings.replay_ignore, _records_misses(settings))
        if (wanted := settings.replay and (settings.replay, *how)) == self._playing:
            return
        current, self.player = self.player, Player(*wanted) if wanted else None
        self._playing = wanted
        if current:
            current.close()

    def _open_recorder(self, settings: Settings) -> None:
        current, misses_only = self.journal.recorder, _records_misses(settings)
        if settings.record == (current and current.path):
            if current:
                current.misses_only = misses_only
            return
        reading = getattr(ctx.options, "rfile", None)
        if settings.record and reading and Path(reading).resolve() == settings.record.resolve():
            raise FlowFileError(f"{settings.record} is also the file that is being read")
        self.journal.recorder = Recorder(settings.record, misses_only) if settings.record else None
        if current:
            current.close()

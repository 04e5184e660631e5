"""Whether the files and the state that options name can be opened. Nothing is made or changed."""

import os.path
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mitmproxy import ctx
from mitmproxy.exceptions import OptionsError

from responses_relay.proxy.options.settings import Settings
from responses_relay.recording import appending
from responses_relay.recording.files import FlowFileError
from responses_relay.replay.player import Player
from responses_relay.storage.state import location
from responses_relay.storage.state.interface import StateError
from responses_relay.support import worker
from responses_relay.usage.price_file import PricesError, read_prices


@contextmanager
def opening(option: str) -> Iterator[None]:
    """Turn a failure to open what an option names into that option's error."""
    try:
        yield
    except (StateError, FlowFileError, PricesError) as error:
        raise OptionsError(f"{option}: {error}") from None


def check(settings: Settings, names: set[str]) -> None:
    """Raise `OptionsError` if what one of these options names could not be opened."""
    if names:
        with opening("relay_prices"):  # Any change has the prices read again.
            read_prices(settings.prices)
    for name in names:
        with opening(name):
            match name:
                case "relay_state":
                    worker.start(location.open_state(settings.state).close())
                case "relay_replay" if settings.replay:
                    Player(settings.replay, record_misses=settings.records_misses).close()
                case "relay_record" if settings.record:
                    check_is_not_being_read(settings.record)
                    appending.check(settings.record)


def file_being_read() -> str | None:
    return getattr(ctx.options, "rfile", None)


def check_is_not_being_read(recording: Path) -> None:
    reading = file_being_read()
    if reading and os.path.realpath(reading) == os.path.realpath(recording):
        raise FlowFileError(f"{recording} is also the file that is being read")

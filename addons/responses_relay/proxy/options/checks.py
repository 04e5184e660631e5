"""Whether the files and the state that options name can be opened. Nothing is made or changed."""

import os.path
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mitmproxy import ctx
from mitmproxy.exceptions import OptionsError

from responses_relay.proxy.options.settings import Settings
from responses_relay.storage.state import location
from responses_relay.storage.state.interface import StateError
from responses_relay.support import worker
from responses_relay.usage.price_file import PricesError, read_prices


@contextmanager
def opening(option: str, failure: type[Exception]) -> Iterator[None]:
    """Turn a failure to open what an option names into that option's error."""
    try:
        yield
    except failure as error:
        raise OptionsError(f"{option}: {error}") from None


def check(settings: Settings, names: set[str]) -> None:
    """Raise `OptionsError` if what one of these options names could not be opened."""
    from responses_relay.proxy.options import recordings

    if names:
        with opening("relay_prices", PricesError):  # Any change has the prices read again.
            read_prices(settings.prices)
    if "relay_state" in names:
        with opening("relay_state", StateError):
            worker.start(location.open_state(settings.state).close())
    if "relay_replay" in names and settings.replay:
        recordings.player_of(settings.replay, settings).close()
    if "relay_record" in names and settings.record:
        recordings.check_can_record(settings.record)


def file_being_read() -> Path | None:
    """The file that `-r` names. As in mitmproxy, a `~` that is nobody's home stays as it is."""
    name = getattr(ctx.options, "rfile", None)
    return Path(os.path.expanduser(name)) if name else None

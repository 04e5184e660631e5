"""Telling a half-typed value from a whole one, without opening anything."""

import os.path
import re

from mitmproxy.exceptions import OptionsError

from responses_relay.proxy.options.settings import Settings
from responses_relay.storage.state import location

_FILE, _SIZE = r"\.(flows|mitm|har|json|toml|ya?ml)$", r"[kmgtb]$"
_ENDINGS = {
    "relay_record": _FILE,
    "relay_replay": _FILE,
    "relay_prices": _FILE,
    "relay_state": r"^memory$|\.(db|sqlite3?)$|:\d+/\d+$",
    "relay_max_event": _SIZE,
    "relay_max_request": _SIZE,
    "relay_local_size": _SIZE,
    "relay_failure_ttl": r"\d$",
}
_STATE = re.compile(r"memory|(sqlite:///|rediss?://).*[^/:@]", re.IGNORECASE)


def ends_as_usual(name: str, text: str) -> bool:
    return name in _ENDINGS and bool(re.search(_ENDINGS[name], text, re.IGNORECASE))


def refuse(name: str, text: str, settings: Settings) -> None:
    """Raises `OptionsError` for what can only be the start of a value. `settings` have it in."""
    if not text:
        return
    replay = None if settings.replay == settings.record else settings.replay
    read = {"relay_replay": replay, "relay_prices": settings.prices}.get(name)
    if read and not os.path.isfile(read):
        raise OptionsError(f"{name}: there is no file {text}")
    if name == "relay_record" and (text.endswith("/") or os.path.isdir(settings.record or "")):
        raise OptionsError(f"{name}: {text} is a directory")
    if name == "relay_state" and not _STATE.fullmatch(text):
        raise OptionsError(f"{name}: it takes {location.FORMS}")
    if _ENDINGS.get(name) is _SIZE and re.fullmatch(r"\d{1,3}(\.\d+)?", text):
        raise OptionsError(f"{name} needs a unit, as in {text}m, or {text}b for bytes")

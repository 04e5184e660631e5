"""The proxies in the settings of macOS or Windows, which clients use with no variable set."""

import functools
import importlib
import re
from contextlib import suppress

_WINDOWS_KEY = r"Software\Microsoft\Windows\CurrentVersion\Internet Settings"
_SHORT_NETWORK = re.compile(r"(\d+(?:\.\d+){0,2})(/\d+)")


@functools.cache  # The pytest plugin asks for each test.
def by_scheme() -> dict[str, str]:
    """The URL of each scheme's proxy. On other systems there is none."""
    if not _has_settings():
        return {}
    import urllib.request  # It is slow to import.

    if not urllib.request.getproxies_environment():
        return urllib.request.getproxies()
    # Any proxy variable hides them from Python, but not from Codex.
    for name in ("getproxies_macosx_sysconf", "getproxies_registry"):
        if hasattr(urllib.request, name):
            return dict(getattr(urllib.request, name)())
    return {}


@functools.cache
def exceptions() -> list[str]:
    """The hosts that those settings leave out, as NO_PROXY would have them."""
    entries = [_as_in_no_proxy(entry.strip()) for entry in _listed_exceptions()]
    return [entry for entry in entries if re.fullmatch(r"[\w.:/-]+", entry)]


def _has_settings() -> bool:
    for reader in ("_scproxy", "winreg"):
        with suppress(ImportError):
            importlib.import_module(reader)
            return True
    return False


def _listed_exceptions() -> list[str]:
    with suppress(ImportError):
        settings = importlib.import_module("_scproxy")._get_proxy_settings()
        return [entry for entry in settings.get("exceptions", ()) if entry]
    with suppress(ImportError, OSError):
        winreg = importlib.import_module("winreg")
        with winreg.OpenKey(winreg.HKEY_CURRENT_USER, _WINDOWS_KEY) as key:
            return str(winreg.QueryValueEx(key, "ProxyOverride")[0]).split(";")
    return []


def _as_in_no_proxy(entry: str) -> str:
    """`*.local` is `.local` there, and `169.254/16` is `169.254.0.0/16`."""
    network = _SHORT_NETWORK.fullmatch(entry)
    if network:
        return network[1] + ".0" * (3 - network[1].count(".")) + network[2]
    return entry.removeprefix("*")

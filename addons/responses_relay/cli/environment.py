"""The variables that point a client at the relay."""

from collections.abc import Mapping

OPENAI = "https://api.openai.com/v1"
NO_KEY = "no-key-was-set-for-responses-relay"
"""For a client that will not start without a key, where none is needed."""


def upstream_in(environment: Mapping[str, str]) -> tuple[str, str]:
    """The server that a client with this environment would use, and where that came from."""
    if earlier := environment.get("OPENAI_BASE_URL", "").strip():
        return earlier, "OPENAI_BASE_URL"
    return OPENAI, "the default"


def pointing_at(base_url: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables to change."""
    changes = {"OPENAI_BASE_URL": base_url}
    # Most clients would hand even a loopback request to a proxy. They differ in the case they read.
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        for name in ("no_proxy", "NO_PROXY"):
            hosts = environment.get(name) or environment.get(name.swapcase())
            changes[name] = hosts if hosts == "*" else ",".join(filter(None, (hosts, "127.0.0.1")))
    return changes

"""The proxies that one start of Codex would use, and how it reaches the relay past them."""

from responses_relay.launch.codex.config import CodexConfig
from responses_relay.launch.errors import UserError
from responses_relay.launch.proxy_choice import is_listed, less_login
from responses_relay.portable import server_variables, system_proxies

_LOOPBACK = "127.0.0.1"


def named_by(config: CodexConfig) -> dict[str, str]:
    """The proxies in Codex's variables, less their logins. Unlike Python, it prefers upper case.

    For a scheme that has none there, it takes the system's.
    """
    proxies = {}
    for scheme in ("http", "https", "all", "no"):
        name = f"{scheme}_proxy"
        value = config.variables.get(name.upper(), config.variables.get(name))
        if value:
            proxies[scheme] = value if scheme == "no" else less_login(value)
    return proxies


def past_proxies(config: CodexConfig) -> dict[str, str]:
    """The variables to change, so that Codex hands no request for the relay to a proxy."""
    changes = server_variables.past_proxies(config.variables)
    if changes.get("NO_PROXY") == "*":  # To Codex, that is every name and no address.
        changes["NO_PROXY"] = f"*,{_LOOPBACK}"
    return changes


def way_to_relay(config: CodexConfig, scheme: str) -> tuple[str, str]:
    """A scheme and a host at which Codex reaches the relay directly. Raises `UserError`.

    Its `.env` replaces our NO_PROXY, if it has one, so then the address must suit that file.
    """
    fixed = config.env_file_variables.get("NO_PROXY")
    proxies = system_proxies.by_scheme() | named_by(config)
    unproxied = [each for each in ("http", "https") if not {each, "all"} & proxies.keys()]
    if fixed is None or scheme in unproxied:
        return scheme, _LOOPBACK
    entries = [entry.strip() for entry in fixed.split(",")]
    addresses = [entry for entry in entries if entry[:1].isdigit()]
    if is_listed(_LOOPBACK, None, ",".join(addresses)):
        return scheme, _LOOPBACK
    if {"localhost", ".localhost", "*"}.intersection(entries):
        return scheme, "localhost"
    if unproxied:
        return unproxied[0], _LOOPBACK
    raise UserError(
        f"Codex would send its requests for the relay, and its key, to a proxy; add {_LOOPBACK} to "
        f"NO_PROXY in {config.home / '.env'}"
    )

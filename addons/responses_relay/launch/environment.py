"""Which server a client's variables name, and how they point it at the relay."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from responses_relay.launch import env_file
from responses_relay.launch.errors import UserError
from responses_relay.portable import addresses
from responses_relay.portable.server_variables import (
    API_BASE,
    BASE_URL,
    BASES,
    ENDPOINTS,
    OPENAI,
    SERVER_VARIABLES,
    WEBSOCKET,
    past_proxies,
    servers_in,
)


def hidden_in(file: env_file.EnvFile, environment: Mapping[str, str]) -> dict[str, str]:
    """The file's servers that a program would have used, had we not set our variables."""
    names = (name for name in (BASE_URL, API_BASE) if name not in environment)
    return {name: file.variables[name] for name in names if file.variables.get(name)}


def upstream_in(environment: Mapping[str, str]) -> tuple[str, str]:
    """The server that a client with this environment would use, and where that came from.

    Raises `UserError` if that depends on the client, since one server would get another's key.
    """
    upstream = environment.get(BASE_URL, "").strip()
    source = BASE_URL
    if not upstream:
        upstream = OPENAI
        source = "the default"
    address = addresses.parse(upstream)
    if not address:  # The relay says what is wrong with it.
        return upstream, source

    others = servers_in(environment)
    file = env_file.nearest(Path.cwd())
    if file:
        for name, url in hidden_in(file, environment).items():
            others[f"{name} in {file.path}"] = url
    for name, url in others.items():
        other = addresses.parse(url)
        is_same_server = other is not None and other.place == address.place
        if other == address or (is_same_server and name in ENDPOINTS):
            continue
        raise UserError(
            f"{name} names {other or 'another server'}, but {source} is {address}, and which of "
            "them gets the key depends on the program. Name the one that it uses with --upstream."
        )
    return upstream, source


def pointing_at(base_url: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables to change, so that every client goes to `base_url`."""
    changes = {BASE_URL: base_url, API_BASE: base_url}
    for name, url in servers_in(environment).items():
        if name in ENDPOINTS:
            changes[name] = addresses.moved(url, addresses.origin_of(base_url))
        elif name == WEBSOCKET:
            changes[name] = base_url.replace("http", "ws", 1)
        elif name in BASES:
            changes[name] = base_url
    return changes | _past_any_proxy(environment)


def all_leading_to(url: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables to change, so that `url` stands for every server, also those in `.env`."""
    file = env_file.nearest(Path.cwd())
    named = {BASE_URL, API_BASE, *environment, *(file.variables if file else ())}
    return {name: url for name in SERVER_VARIABLES if name in named} | _past_any_proxy(environment)


def _past_any_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """As `past_proxies`, also for a proxy in `.env`, whose own NO_PROXY ours would hide."""
    file = None
    with suppress(UserError):
        file = env_file.nearest(Path.cwd())
    loaded = {**(file.variables if file else {}), **environment}
    return past_proxies(environment) | past_proxies(loaded)

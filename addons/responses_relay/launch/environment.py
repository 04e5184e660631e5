"""The variables that name a client's server, and how they point it at the relay."""

from collections.abc import Mapping
from pathlib import Path

from responses_relay.launch import addresses, env_file
from responses_relay.launch.errors import UserError

OPENAI = "https://api.openai.com/v1"
NO_KEY = "no-key-was-set-for-responses-relay"
"""For a client that will not start without a key, where none is needed."""

BASE_URL = "OPENAI_BASE_URL"
"""Read by OpenAI's SDKs, and so by most frameworks. LiteLLM prefers it to the next."""
API_BASE = "OPENAI_API_BASE"
"""LangChain prefers this one, and LlamaIndex reads no other."""
LANGSMITH = "LANGSMITH_GATEWAY"
"""It serves other providers too, so it is never changed. OPENAI_API_BASE wins over it."""
_WEBSOCKET = "OPENAI_WEBSOCKET_BASE_URL"
_BASES = (BASE_URL, API_BASE, "OPENAI_API_BASE_URL", _WEBSOCKET)
_ENDPOINTS = ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE")
"""These name a server, to which the client adds the API's path itself."""
SERVER_VARIABLES = (*_BASES, *_ENDPOINTS)


def servers_in(environment: Mapping[str, str]) -> dict[str, str]:
    """The URL that each variable names, for those that name one."""
    urls = {name: environment.get(name, "").strip() for name in SERVER_VARIABLES}
    if not urls[API_BASE]:
        gateway = environment.get(LANGSMITH, "").strip().rstrip("/")
        if gateway.lower() in ("true", "1", "yes"):
            gateway = "https://gateway.smith.langchain.com"
        urls[LANGSMITH] = f"{gateway}/openai/v1"
    return {name: url for name, url in urls.items() if addresses.parse(url)}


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
        if other == address or (is_same_server and name in _ENDPOINTS):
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
        if name in _ENDPOINTS:
            changes[name] = addresses.moved(url, addresses.origin_of(base_url))
        elif name == _WEBSOCKET:
            changes[name] = base_url.replace("http", "ws", 1)
        elif name in _BASES:
            changes[name] = base_url
    return changes | past_proxies(environment)


def all_leading_to(url: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables to change, so that `url` stands for every server, also those in `.env`."""
    file = env_file.nearest(Path.cwd())
    named = {BASE_URL, API_BASE, *environment, *(file.variables if file else ())}
    return {name: url for name in SERVER_VARIABLES if name in named} | past_proxies(environment)


def past_proxies(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables to change, since most clients would hand even a loopback request to a proxy."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        return {}
    changes = {}
    for name in ("no_proxy", "NO_PROXY"):  # Clients differ in the case that they read.
        hosts = environment.get(name) or environment.get(name.swapcase())
        if not hosts:
            changes[name] = "127.0.0.1"
        elif hosts == "*" or "127.0.0.1" in hosts.split(","):
            changes[name] = hosts
        else:
            changes[name] = f"{hosts},127.0.0.1"
    return changes

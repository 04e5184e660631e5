"""The variables that name a client's server, or its proxy."""

from collections.abc import Mapping

from . import addresses, system_proxies

OPENAI = "https://api.openai.com/v1"
NO_KEY = "no-key-was-set-for-responses-relay"
"""For a client that will not start without a key, where none is needed."""

BASE_URL = "OPENAI_BASE_URL"
"""Read by OpenAI's SDKs, and so by most frameworks. LiteLLM prefers it to the next."""
API_BASE = "OPENAI_API_BASE"
"""LangChain prefers this one, and LlamaIndex reads no other."""
LANGSMITH = "LANGSMITH_GATEWAY"
"""It serves other providers too, so it is never changed. OPENAI_API_BASE wins over it."""
WEBSOCKET = "OPENAI_WEBSOCKET_BASE_URL"
BASES = (BASE_URL, API_BASE, "OPENAI_API_BASE_URL", WEBSOCKET)
ENDPOINTS = ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE")
"""These name a server, to which the client adds the API's path itself."""
SERVER_VARIABLES = (*BASES, *ENDPOINTS)


def servers_in(environment: Mapping[str, str]) -> dict[str, str]:
    """The URL that each variable names, for those that name one."""
    urls = {name: environment.get(name, "").strip() for name in SERVER_VARIABLES}
    if not urls[API_BASE]:
        gateway = environment.get(LANGSMITH, "").strip().rstrip("/")
        if gateway.lower() in ("true", "1", "yes"):
            gateway = "https://gateway.smith.langchain.com"
        urls[LANGSMITH] = f"{gateway}/openai/v1"
    return {name: url for name, url in urls.items() if addresses.parse(url)}


def past_proxies(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables to change, so that no client hands its request for the relay to a proxy."""
    system = system_proxies.by_scheme()
    names = {name.lower() for name in environment}
    if not (system or names & {"http_proxy", "https_proxy", "all_proxy"}):
        return {}
    changes = {}
    added = ["127.0.0.1"]
    if not any(name.lower().endswith("_proxy") and environment[name] for name in environment):
        # Once NO_PROXY is set, Python reads the system's settings no more, so they are spelt out.
        changes = {f"{scheme.upper()}_PROXY": url for scheme, url in system.items()}
        added += system_proxies.exceptions()
    for name in ("no_proxy", "NO_PROXY"):  # Clients differ in the case that they read.
        hosts = environment.get(name) or environment.get(name.swapcase()) or ""
        listed = dict.fromkeys([*filter(None, hosts.split(",")), *added])
        changes[name] = hosts if hosts == "*" else ",".join(listed)
    return changes

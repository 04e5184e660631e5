"""The lines that a user gives Codex and the SDKs, so that they use a relay that keeps running."""

import json
import shlex
from collections.abc import Mapping
from urllib.parse import SplitResult

from responses_relay.portable.server_variables import BASE_URL, past_proxies

_BUILT_IN_HOSTS = ("api.openai.com", "chatgpt.com")


def lines(base_url: str, upstream: SplitResult, environment: Mapping[str, str]) -> list[str]:
    variables = {BASE_URL: base_url} | past_proxies(environment)
    return [
        "For the openai SDKs and agent frameworks, in their terminal:",
        *(f"    export {name}={shlex.quote(value)}" for name, value in variables.items()),
        "For Codex, at the top of ~/.codex/config.toml:",
        *(f"    {line}" for line in _for_codex(json.dumps(base_url), upstream)),
    ]


def _for_codex(quoted_url: str, upstream: SplitResult) -> list[str]:
    """Lines for config.toml. Their keys are dotted, since a table would take in what follows."""
    if upstream.hostname in _BUILT_IN_HOSTS:  # The built-in provider keeps its login and threads.
        return [f"openai_base_url = {quoted_url}"]
    return [
        'model_provider = "relay"',
        'model_providers.relay.name = "relay"',
        f"model_providers.relay.base_url = {quoted_url}",
        'model_providers.relay.env_key = "OPENAI_API_KEY"  # Leave this out if no key is needed.',
    ]

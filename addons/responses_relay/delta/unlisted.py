"""The advice that a user gets, once, for a server that is not in `relay_delta_hosts`."""

import shlex

from responses_relay.config.delta_hosts import DeltaHost
from responses_relay.delta.misses import Cause, Miss
from responses_relay.support.lru import Lru

_MOST_SERVERS = 4096


class UnlistedServers:
    """The servers and models that the user has been told how to list."""

    def __init__(self) -> None:
        self._advised: Lru[DeltaHost, bool] = Lru(_MOST_SERVERS)

    def has_advised(self, host: DeltaHost) -> bool:
        return host in self._advised

    def advise(self, host: DeltaHost, base_url: str) -> Miss:
        """The miss for a turn that could have been a delta, with the way to list its server."""
        self._advised.put(host, True)
        model = ["--model", host.model] if host.model else []
        command = shlex.join(["responses-relay", "check", base_url, *model])
        option = shlex.quote(f"relay_delta_hosts={host}")
        advice = (
            "this server is not known to keep a conversation's history, so every request goes "
            f"whole. To upload less, run `{command}`, and if it finds all history kept, "
            f"add --set {option}"
        )
        return Miss(Cause.NOT_LISTED, Cause.NOT_LISTED, advice)

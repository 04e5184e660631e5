"""Telling by its reply that an endpoint of unknown name hands out credentials."""

from responses_relay.api.jsontext import Object

_NAMES = frozenset(
    {"accesstoken", "refreshtoken", "idtoken", "sessiontoken", "authtoken", "token"}
    | {"clientsecret", "signingsecret", "secret", "secretkey", "secretaccesskey"}
    | {"apikey", "privatekey", "password"}
)
# Other objects, such as `metadata`, hold what the user wrote.
_ENVELOPES = ("data", "result", "session", "credentials", "tokens")
_SHORTEST = 8


def holds_credential(reply: Object | None) -> bool:
    if reply is None:
        return False
    holders = [reply, *(reply[name] for name in _ENVELOPES if isinstance(reply.get(name), dict))]
    return any(_is_credential(*member) for holder in holders for member in holder.items())


def _is_credential(name: str, value: object) -> bool:
    if name.lower().replace("_", "").replace("-", "") not in _NAMES:
        return False
    if isinstance(value, dict):
        value = value.get("value")
    return isinstance(value, str) and len(value) >= _SHORTEST

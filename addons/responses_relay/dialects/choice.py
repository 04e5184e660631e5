"""Which dialects stand between a client and its upstream."""

from responses_relay.api.config import Api, Config
from responses_relay.dialects.base import Dialect
from responses_relay.dialects.chat import histories
from responses_relay.dialects.chat.dialect import Chat
from responses_relay.dialects.petals import Petals


def dialects_for(
    api: Api, config: Config, name: str, now: int, read: histories.ReadHistory = histories.read
) -> list[Dialect]:
    """In the order that a request passes through them.

    `name` is a random hex string for the reply's ids, and `now` the Unix time. `read` may
    remember the caller's earlier turns.
    """
    dialects: list[Dialect] = []
    if api is Api.RESPONSES and config.chat:
        dialects.append(Chat(config, name, now, read))
    if config.petals and (dialects or api is Api.CHAT):
        dialects.append(Petals(config.petals, name, now))
    return dialects

"""Which dialects stand between a client and its upstream."""

from responses_relay.core.config import Api, Config
from responses_relay.core.dialects.base import Dialect
from responses_relay.core.dialects.petals import Petals


def dialects_for(api: Api, config: Config, name: str, now: int) -> list[Dialect]:
    """In the order that a request passes through them.

    `name` is a random hex string for the reply's ids, and `now` the Unix time.
    """
    return [Petals(config.petals, name, now)] if api is Api.CHAT and config.petals else []

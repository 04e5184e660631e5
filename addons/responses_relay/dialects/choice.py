"""Which dialects stand between a client and its upstream."""

from dataclasses import dataclass

from responses_relay.api.endpoints import Api
from responses_relay.config.values import Config
from responses_relay.dialects.base import Dialect
from responses_relay.dialects.chat import histories
from responses_relay.dialects.chat.dialect import Chat
from responses_relay.dialects.chat.substitutes import Substitutes
from responses_relay.dialects.chat.workarounds import Workaround
from responses_relay.dialects.petals import Petals
from responses_relay.dialects.summary import SHARES, Summary


@dataclass(frozen=True)
class Form:
    """One way to put a Responses request to its upstream. The plainest is as the client sent it."""

    chat: bool = False
    workarounds: frozenset[Workaround] = frozenset()
    substitutes: Substitutes = ()
    summary: bool = False
    """The model is asked for a summary, in place of the upstream's own compaction."""
    overflows: int = 0
    """How many summary requests have been too long for the window."""


def dialects_for(
    api: Api, config: Config, form: Form, name: str, now: int, read: histories.ReadHistory
) -> list[Dialect]:
    """In the order that a request passes through them.

    `name` is a random hex string for the reply's ids, and `now` the Unix time. `read` may
    remember the caller's earlier turns.
    """
    dialects: list[Dialect] = []
    if form.summary:
        dialects.append(Summary(config.max_request, name, SHARES[form.overflows]))
    if form.chat:
        dialects.append(Chat(config, name, now, read, form.workarounds, form.substitutes))
    if config.petals and (form.chat or api is Api.CHAT):
        dialects.append(Petals(config.petals, name, now))
    return dialects

"""What each caller's upstream has shown about the form in which it takes requests."""

from dataclasses import dataclass

from responses_relay.dialects.chat.substitutes import Substitutes
from responses_relay.dialects.chat.workarounds import Workaround
from responses_relay.support.lru import Lru

_MOST = 4096
_MOST_SUBSTITUTES = 32
# In seconds. The first error may be a gateway's hiccup, so the very next turn tries again.
_PAUSES = (0, 15, 30, 60, 120, 240, 480, 600)


@dataclass(frozen=True)
class ChatOnly:
    """`/responses` would not serve a model, and chat completions were there."""

    times: int
    until: float
    """When `/responses` is to be tried again."""
    is_for_tools: bool
    """`/responses` refused only the newer kinds of tool, so it may well serve other requests."""


class KnownServers:
    """What each server has shown, by `server_of`. Forgetting a fact costs one more attempt."""

    def __init__(self) -> None:
        self.served: Lru[bytes, bool] = Lru(_MOST)
        """`/responses` has served the model."""
        self.chat_only: Lru[bytes, ChatOnly] = Lru(_MOST)
        self.workarounds: Lru[bytes, frozenset[Workaround]] = Lru(_MOST)
        self.substitutes: Lru[bytes, Substitutes] = Lru(_MOST)
        self.compacts: Lru[bytes, bool] = Lru(_MOST)
        """Whether the upstream answers a `compaction_trigger` itself."""

    def note_chat_only(
        self, server: bytes, earlier: ChatOnly | None, now: float, is_for_tools: bool
    ) -> None:
        """Note that only chat has served, and put off the next try of `/responses`.

        `earlier` is what was known as the exchange began, so that parallel ones count once.
        """
        times = earlier.times if earlier else 0
        pause = _PAUSES[min(times, len(_PAUSES) - 1)]
        self.chat_only.put(server, ChatOnly(times + 1, now + pause, is_for_tools))

    def note_substitutes(self, server: bytes, taken: Substitutes) -> None:
        known = self.substitutes.get(server) or ()
        values = {(one.field, one.refused) for one in taken}
        others = [one for one in known if (one.field, one.refused) not in values]
        self.substitutes.put(server, (*others, *taken)[-_MOST_SUBSTITUTES:])

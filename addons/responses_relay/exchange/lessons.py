"""What each caller's upstream has shown about the form in which it takes requests."""

from responses_relay.api.lru import Lru
from responses_relay.dialects.chat.workarounds import Workaround

_MOST = 4096


class Lessons:
    """A lesson that is forgotten costs one more attempt.

    A gateway may have another server for each model, so some are kept by caller and model.
    """

    def __init__(self) -> None:
        self.chat_only: Lru[bytes, bool] = Lru(_MOST)
        """By caller: the upstream has chat completions, and no `/responses`."""
        self.workarounds: Lru[bytes, frozenset[Workaround]] = Lru(_MOST)
        """By caller and model."""
        self.compacts: Lru[bytes, bool] = Lru(_MOST)
        """By caller and model: whether the upstream answers a `compaction_trigger` itself."""
        self.failed_compactions: Lru[bytes, bool] = Lru(_MOST)
        """By caller and model: the last trigger got a server's error that named no cause."""

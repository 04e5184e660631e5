"""What can go wrong in launching a relay or a client, and how `run` tells the user."""

import sys
from contextlib import suppress

# These statuses are as for `env` and `timeout`, so that they are not taken for the command's own.
RELAY_FAILED = 125
CANNOT_RUN = 126
NOT_FOUND = 127


class UserError(Exception):
    """A problem that the user can mend. Its text is shown as one line."""


class RelayDied(UserError):
    """Its text refers the user to the relay's log, which must therefore be kept."""


def say(message: str) -> None:
    """Print one line of `run`'s own on stderr."""
    with suppress(OSError):  # The terminal may have closed, and there is still work to finish.
        print(f"relay: {message.removeprefix('relay: ')}", file=sys.stderr)

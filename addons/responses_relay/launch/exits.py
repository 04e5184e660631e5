"""What `run` itself says, and the statuses that it exits with."""

import sys
from contextlib import suppress

# These are as for `env` and `timeout`, so that they are not taken for the command's own.
RELAY_FAILED = 125
CANNOT_RUN = 126
NOT_FOUND = 127


def say(message: str) -> None:
    with suppress(OSError):  # The terminal may have closed, and there is still work to finish.
        print(f"relay: {message.removeprefix('relay: ')}", file=sys.stderr)

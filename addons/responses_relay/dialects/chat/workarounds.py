"""Other forms of a request, for servers that refuse the usual one, and the errors that ask for them."""

from enum import StrEnum


class Workaround(StrEnum):
    """Each value says, for the log, what is done."""

    MAX_COMPLETION_TOKENS = "sent max_tokens as max_completion_tokens"
    NO_REASONING_EFFORT = "left out reasoning_effort"


def suggested_by(status: int, body: bytes) -> list[Workaround]:
    """What might cure this error, likeliest first."""
    found = []
    if status >= 400 and b"max_completion_tokens" in body:
        found.append(Workaround.MAX_COMPLETION_TOKENS)
    if status >= 400 and b"reasoning_effort" in body:
        found.append(Workaround.NO_REASONING_EFFORT)
    return found

"""Names for callers, conversations and runs that give nothing away."""

import re
import secrets
from datetime import datetime

from responses_relay.api import jsontext
from responses_relay.api.caller import Caller

_RANDOM_ID = re.compile(r"[0-9a-f-]{32,36}")


def caller_name(caller: Caller) -> str:
    """It starts with a letter, so that no spreadsheet takes it for a number."""
    return f"c{caller.digest[:4].hex()}"


def conversation_name(conversation_id: str) -> str:
    """A client may choose any words for its `prompt_cache_key`, which then become the id."""
    if _RANDOM_ID.fullmatch(conversation_id):
        return conversation_id
    return jsontext.digest(conversation_id).hex()


def run_name(started: datetime) -> str:
    return f"{started:%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"

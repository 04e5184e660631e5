"""Names for conversations and runs that give nothing away."""

import re
import secrets
from datetime import datetime

from responses_relay.api import jsontext

_RANDOM_ID = re.compile(r"[0-9a-f-]{32,36}")


def conversation_name(conversation_id: str) -> str:
    """A client may choose any words for its `prompt_cache_key`, which then become the id."""
    if _RANDOM_ID.fullmatch(conversation_id):
        return conversation_id
    return jsontext.digest(conversation_id).hex()


def run_name(started: datetime) -> str:
    return f"{started:%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"

"""Names for conversations and runs that give nothing away."""

import re
import secrets
from datetime import datetime

from responses_relay.api import jsontext
from responses_relay.api.caller import Caller

_RANDOM_ID = re.compile(r"[0-9a-f-]{32,36}")
_THREAD_ID = re.compile(r"\w[\w.:-]{0,63}", re.ASCII)


def conversation_name(conversation_id: str) -> str:
    """The id if it looks random, or else its digest: a `prompt_cache_key` may be any words."""
    if _RANDOM_ID.fullmatch(conversation_id):
        return conversation_id
    return jsontext.digest(conversation_id).hex()


def thread_name(caller: Caller, thread_id: str) -> str:
    """The id as the client shows it, unless it is words or holds a credential."""
    if _THREAD_ID.fullmatch(thread_id) and caller.redact(thread_id) == thread_id:
        return thread_id
    return jsontext.digest(thread_id).hex()


def run_name(started: datetime) -> str:
    return f"{started:%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"

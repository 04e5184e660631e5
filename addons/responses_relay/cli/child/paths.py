"""A recording holds its upstream's path, such as /openai/v1, which replay should not need."""

import re
from contextlib import suppress
from pathlib import Path

from responses_relay.api import endpoints
from responses_relay.recording import files

_ENDPOINT = re.compile(r"/(responses|chat/completions)$")


def recorded_base(recording: Path, live: str) -> str:
    """The path under which the recording has its exchanges: `live`, if it has any there."""
    first = None
    with suppress(files.FlowFileError):  # The player has read it, and reports what is wrong.
        for flow in files.read(recording):
            base, found = _ENDPOINT.subn("", endpoints.bare_path(flow.request.path))
            if found and (base == live or (live and base.startswith(f"{live}/"))):
                return live
            if found and first is None:
                first = base
    return live if first is None else first

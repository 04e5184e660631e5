"""The options that `run` and `--upstream` give a relay, unless the user has set them."""

from responses_relay.launch.errors import say
from responses_relay.usage.file import places

type Defaults = dict[str, dict[str, object]]
"""For each option, the values to use if the user has not set that option."""


def usual_defaults(*, notes_usage: bool) -> Defaults:
    defaults: Defaults = {
        "relay_bridge": {"relay_bridge": True, "relay_bridge_stored": False},
        "relay_chat_fallback": {"relay_chat_fallback": True},
    }
    if notes_usage and places.has_sqlite():
        defaults["relay_usage"] = {"relay_usage": places.default_file()}
    elif notes_usage:
        say("this Python has no sqlite3, so the run is not noted in the usage file.")
    return defaults

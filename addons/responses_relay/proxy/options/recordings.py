"""Opening the recordings that options name. Each function raises that option's `OptionsError`.

Their readers and writers are slow to import, so this file is imported only when it is needed.
"""

import os.path
from pathlib import Path

from responses_relay.proxy.options.checks import file_being_read, opening
from responses_relay.proxy.options.settings import Settings
from responses_relay.recording import appending
from responses_relay.recording.files import FlowFileError
from responses_relay.recording.recorder import Recorder
from responses_relay.replay.player import Player


def player_of(path: Path, settings: Settings) -> Player:
    with opening("relay_replay", FlowFileError):
        return Player(
            path,
            settings.replay_match,
            settings.replay_ignore,
            settings.records_misses,
            until=settings.replay_until,
        )


def recorder_of(path: Path, settings: Settings) -> Recorder:
    with opening("relay_record", FlowFileError):
        _check_is_not_being_read(path)
        return Recorder(path, settings.records_misses)


def check_can_record(path: Path) -> None:
    """Raise if `recorder_of` would, but make and change nothing."""
    with opening("relay_record", FlowFileError):
        _check_is_not_being_read(path)
        appending.check(path)


def _check_is_not_being_read(recording: Path) -> None:
    reading = file_being_read()
    if reading and os.path.realpath(reading) == os.path.realpath(recording):
        raise FlowFileError(f"{recording} is also the file that is being read")

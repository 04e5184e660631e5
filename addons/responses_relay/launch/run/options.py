"""What the user has asked of `run`, and the relay's options that follow from it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class RunOptions:
    command: list[str]
    upstream: str | None
    record: Path | None
    replay: Path | None
    suite: Path | None
    mode: str
    """What the tests of a suite may record."""
    strict: bool
    forks: bool
    """Whether the run goes live after some of the recorded replies, as with --until."""
    html: Path | None
    web: bool
    no_usage: bool
    set: list[str]

    @cached_property
    def extends(self) -> bool:
        """Whether the run adds to the recording that it replays."""
        if not (self.record and self.replay):
            return False
        return self.record.resolve() == self.replay.resolve()

    @property
    def offline(self) -> bool:
        """Whether no upstream is contacted, unless a test of a suite asks for another mode."""
        if self.suite:
            return self.mode == "none"
        return bool(self.replay) and not self.extends and not self.forks

    def settings(self, draft: Path) -> list[str]:
        """As for `--set`. The relay records in `draft`, and never in the user's own file."""
        settings = list(self.set)
        if self.record:
            settings.append(f"relay_record={draft}")
        if self.extends:
            settings.append(f"relay_replay={draft}")
        elif self.replay:
            settings.append(f"relay_replay={self.replay}")
        if self.no_usage:
            settings = [one for one in settings if one.partition("=")[0] != "relay_usage"]
            settings.append("relay_usage=")
        return settings

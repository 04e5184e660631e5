"""Reading the kinds of argument that several commands take."""

import argparse
from pathlib import Path


def path(text: str) -> Path:
    """A shell leaves the `~` in `--record=~/job.flows` as it is."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise argparse.ArgumentTypeError(f"the home folder of {text!r} does not exist") from None

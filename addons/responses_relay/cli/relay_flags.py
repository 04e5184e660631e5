"""The flags that `run` and a relay that keeps running have in common."""

import argparse
from collections.abc import Iterator

from responses_relay.cli.commands import Misuse
from responses_relay.config.option import PREFIX, options_of
from responses_relay.config.values import Config
from responses_relay.proxy.options.flags import FlagSettings

_FLAGGED = {
    field: option
    for table in (FlagSettings, Config)
    for field, option in options_of(table).items()
    if option.flag
}


def add_to(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--chat", action="store_true", help="use /chat/completions even if there is /responses")
    add("--no-usage", action="store_true", help="do not note the turns for `responses-relay usage`")
    for field, option in _FLAGGED.items():
        flag, metavar = option.flag.split()
        action = "append" if option.is_list else "store"
        add(flag, dest=field, metavar=metavar, action=action, help=option.help)


def settings_of(arguments: argparse.Namespace) -> Iterator[str]:
    """A `NAME=VALUE` for each flag that was given, but for `--no-usage`. Raises `Misuse`."""
    if arguments.chat:
        yield f"{PREFIX}chat=True"
    for field, option in _FLAGGED.items():
        given = getattr(arguments, field)
        if given is None:
            continue
        flag, _ = option.flag.split()
        try:
            value = option.value_of(given)
        except ValueError as error:
            raise Misuse(f"{flag} {error}") from None
        if value is None:  # As from a variable that is not set.
            raise Misuse(f"{flag} needs a value")
        for text in given if option.is_list else [given]:
            yield f"{PREFIX}{field}={text}"

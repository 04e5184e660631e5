"""An option is a field of a dataclass, and `option` says all that there is to say about it.

The field `max_event` is the option `relay_max_event`. Three classes are such tables: `Config`,
`Settings` and `FlagSettings`.
"""

from collections.abc import Callable, Sequence
from dataclasses import field, fields
from typing import Any, NamedTuple

PREFIX = "relay_"

type Typed = bool | int | str | list[str] | None
"""A value as the user has typed it, and as mitmproxy holds it."""


class Option(NamedTuple):
    default: Typed
    """It also gives the option its type in mitmproxy. None stands for text that may be absent."""
    parse: Callable[[Any], Any]
    """Takes a list as it is, and any other value as text. Raises `ValueError`."""
    help: str
    """mitmweb shows no error text, so the help of a field that is typed gives its format."""
    choices: Sequence[str] | None = None
    in_routes: bool = False
    """Whether `relay_route` can set it."""
    flag: str = ""
    """The flag of `run` that sets it, with a name for its value, such as `--until N`."""

    @property
    def is_list(self) -> bool:
        return isinstance(self.default, list)

    def value_of(self, typed: Typed) -> Any:
        """The parsed value. Raises `ValueError`, whose words follow the option's name."""
        if self.is_list:
            return self.parse(typed)
        return self.parse("" if typed is None else str(typed))


def option[T](
    default: Typed,
    parse: Callable[[Any], T],
    help: str,
    *,
    choices: Sequence[str] | None = None,
    in_routes: bool = False,
    flag: str = "",
) -> T:
    """A dataclass field that is an `Option`. The field's own default is the parsed one."""
    declared = Option(default, parse, help, choices, in_routes, flag)
    value: T = declared.value_of(default)
    return field(default=value, metadata={"option": declared})


def options_of(table: type[Any]) -> dict[str, Option]:
    """The options among a dataclass's fields, by the field's name."""
    return {one.name: one.metadata["option"] for one in fields(table) if "option" in one.metadata}

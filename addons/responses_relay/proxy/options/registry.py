"""Declaring the relay's options to mitmproxy, and reading their values back into `Settings`."""

import difflib
import json
from collections.abc import Sequence
from typing import Any, Optional

from mitmproxy import ctx
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import OptionsError

from responses_relay.config import parsers
from responses_relay.config.option import PREFIX, Option, Typed, options_of
from responses_relay.config.values import Config, json_object
from responses_relay.proxy.compat.options import replace_undeclared, undeclared
from responses_relay.proxy.options.settings import Settings

OPTIONS = {
    PREFIX + field: option
    for table in (Config, Settings)
    for field, option in options_of(table).items()
}


def declare(loader: Loader) -> None:
    for name, option in OPTIONS.items():
        loader.add_option(name, _type_of(option), option.default, option.help, option.choices)


def _type_of(option: Option) -> Any:
    if option.default is None:
        return Optional[str]  # noqa: UP045 - mitmproxy compares option types with this spelling.
    return Sequence[str] if option.is_list else type(option.default)


def read() -> Settings:
    """The options' values, parsed. Raises `OptionsError`."""
    return Settings(base=Config(**_parse_fields(Config)), **_parse_fields(Settings))


def _parse_fields(table: type) -> dict[str, Any]:
    values = {}
    for field, option in options_of(table).items():
        try:
            values[field] = option.value_of(getattr(ctx.options, PREFIX + field))
        except ValueError as error:
            raise OptionsError(f"{PREFIX}{field} {error}") from None
    return values


def typed() -> dict[str, Typed]:
    """Each option's value as mitmproxy holds it."""
    return {name: getattr(ctx.options, name) for name in OPTIONS}


def respell_choices() -> None:
    """Turn a value such as ' Never ' into its choice, or a dropdown would show the first one."""
    respelt = {}
    for name, option in OPTIONS.items():
        given = getattr(ctx.options, name)
        if option.choices and given not in option.choices:
            respelt[name] = given.strip().lower()
    ctx.options.update(**respelt)


def coerce_pending() -> None:
    """Give the values from `--set` and config.yaml the types of their options.

    mitmproxy would turn down `relay_delta: "false"` or one route that is not in a list, and then
    run without the addon.
    """
    given = undeclared()
    problems = []
    for name in OPTIONS.keys() & given.keys():
        option = OPTIONS[name]
        try:
            replace_undeclared(name, _coerce(option, given[name]))
        except ValueError as error:
            problems.append(f"{name} {error}")
            replace_undeclared(name, option.default)
    if problems:
        raise OptionsError("; ".join(sorted(problems)))


def _coerce(option: Option, value: Any) -> Typed:
    if option.parse is json_object and isinstance(value, dict):  # Written as YAML.
        value = json.dumps(value, default=str)
    texts = _texts(value)
    if option.is_list:
        return texts
    if len(texts) > 1:
        raise ValueError(f"takes one value, not {len(texts)}")
    text = "".join(texts)
    match option.default:
        case None if not texts:
            return None
        case bool():
            return value == [] or parsers.boolean(text)  # `--set relay_bridge` has no value.
        case int():
            return parsers.whole_number(text)
    return text


def _texts(value: Any) -> list[str]:
    if value is None:
        return []
    values = value if isinstance(value, list) else [value]
    if any(isinstance(one, list | dict) for one in values):
        raise ValueError("takes plain text; put quotes around the value")
    return [str(one) for one in values]


def check_spelling() -> None:
    """Raise `OptionsError` for an unknown option that looks like one of ours.

    mitmproxy keeps unknown options for later in silence, which could leave storage on.
    """
    for name in undeclared():
        plain = name.strip("\ufeff \t\xa0").lower().replace("-", "_")
        if plain.startswith("relay") or difflib.get_close_matches(plain, OPTIONS, 1, 0.85):
            nearest = difflib.get_close_matches(plain, OPTIONS, 1, 0)[0]
            # What follows a colon is a value, and may hold a password.
            raise OptionsError(
                f"there is no option {name.split(':')[0]!r}. Did you mean {nearest}=…?"
            )

"""Reading and checking the user's own file of prices."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from responses_relay.api import jsontext
from responses_relay.support.text import clip, size
from responses_relay.usage.prices import Price, Prices

_LARGEST = 5_000_000


class PricesError(Exception):
    pass


def read_prices(path: Path | None) -> Prices:
    if path is None:
        return Prices({})
    try:
        with path.open("rb") as file:
            return Prices(_parse(file.read(_LARGEST + 1)))
    except OSError as error:
        raise PricesError(f"cannot read the prices in {path}: {error.strerror}") from None
    except ValueError as error:
        raise PricesError(f"cannot use the prices in {path}: {error}") from None


def _parse(data: bytes) -> dict[str, Price]:
    """Raises `ValueError`."""
    if len(data) > _LARGEST:
        raise ValueError(f"it is larger than the limit of {size(_LARGEST)}")
    try:
        models = jsontext.loads(data)
    except jsontext.Unparsable as error:
        raise ValueError(f"it is {error}") from None
    if not isinstance(models, dict):
        raise ValueError("it must be a JSON object with a key for each model")
    return {model: _price(repr(clip(model, 100)), given) for model, given in models.items()}


def _price(model: str, given: Any) -> Price:
    names = [field.name for field in fields(Price)]
    if not (isinstance(given, dict) and "input_mtok" in given and "output_mtok" in given):
        raise ValueError(f"{model} must be an object with input_mtok and output_mtok")
    for name, value in given.items():
        if name not in names:
            raise ValueError(f"{model} has {clip(name, 100)!r}, but takes only {', '.join(names)}")
        if type(value) not in (int, float) or not 0 <= value < 1e9:
            raise ValueError(f"{name} of {model} must be a number of dollars, 0 or more")
    # Cached tokens with no price of their own cost as much as other input.
    usual: dict[str, Any] = dict.fromkeys(
        ("cache_read_mtok", "cache_write_mtok"), given["input_mtok"]
    )
    return Price(**usual | given)

"""The user's own file of prices."""

from pathlib import Path

from responses_relay.usage.prices import Prices, parse


class PricesError(Exception):
    pass


def read_prices(path: Path | None) -> Prices:
    try:
        return Prices(parse(path.read_bytes()) if path else {})
    except OSError as error:
        raise PricesError(f"cannot read the prices in {path}: {error.strerror}") from None
    except ValueError as error:
        raise PricesError(f"cannot use the prices in {path}: {error}") from None

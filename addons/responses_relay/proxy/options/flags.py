"""The options that `run` has a flag for. It imports this file as it starts, so keep it light."""

from dataclasses import dataclass

from responses_relay.config import parsers
from responses_relay.config.option import option
from responses_relay.replay import injection


@dataclass(frozen=True)
class FlagSettings:
    inject: tuple[injection.InjectedFault, ...] = option(
        [],
        injection.parse_faults,
        f"Make the Nth request to a model fail. Each is {injection.FORM}.",
        flag="--inject N:FAULT",
    )
    replay_until: int | None = option(
        None,
        parsers.optional(parsers.turns),
        "Serve this many of the recording's replies in order, whatever the client has changed, "
        "and then use the upstream. A whole number.",
        flag="--until N",
    )
    max_cost: float | None = option(
        None,
        parsers.optional(parsers.dollars),
        "Refuse every turn once the relay's turns have cost this. Dollars, as 2.50.",
        flag="--max-cost DOLLARS",
    )
    max_turns: int | None = option(
        None,
        parsers.optional(parsers.positive),
        "Refuse every turn after this many. A whole number above 0.",
        flag="--max-turns N",
    )
    max_repeats: int | None = option(
        None,
        parsers.optional(parsers.positive),
        "Refuse every turn once calls and their results have repeated this often. "
        "A whole number above 0.",
        flag="--max-repeats N",
    )

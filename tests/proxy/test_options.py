import re

import pytest
from mitmproxy.exceptions import OptionsError
from mitmproxy.test import taddons

from responses_relay.core.config import Config
from responses_relay.proxy.addon import Runtime
from responses_relay.proxy.options import routes, values
from responses_relay.proxy.options import settings as options
from tests.harness.processes import ROOT


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("relay_store", "sometimes"),
        ("relay_failure_ttl", -1),
        ("relay_max_event", "lots"),
        ("relay_max_request", "0"),
        ("relay_max_request", "1,5m"),
        ("relay_petals", "ftp://127.0.0.1"),
        ("relay_petals", "http://user:secret@127.0.0.1"),
        ("relay_state", "sqlite://state"),
        ("relay_local_days", 0),
        ("relay_route", ["~d a|store=never"]),
        ("relay_route", ["|~nonsense|store=never"]),
        ("relay_route", ["|~d a|stor=never"]),
        ("relay_route", ["|~d a|store=never;delta=false"]),
        ("relay_route", ["|~d a"]),
    ],
)
async def test_a_bad_value_names_its_option_and_changes_nothing(name, value):
    runtime = Runtime()
    with taddons.context(runtime) as context:
        with pytest.raises(OptionsError, match=f"^{name}") as raised:
            context.options.update(**{name: value})
        assert runtime.settings.base == Config()
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("text", ["16m", "16M", " 16 MB ", "16MiB", "16384k", "16777216", "16.0m"])
def test_a_size_in_any_usual_spelling(text):
    assert values.size(text) == 16 * 1024**2


@pytest.mark.parametrize(
    "spec",
    ["|~d a | ~d b|petals=http://p/x?a=b,delta=off", "/~d a/petals=http://p/x?a=b, delta=false,"],
)
def test_a_route_may_hold_its_own_separator(spec):
    assert routes.parse_route(spec, Config()).config == Config(petals="http://p/x?a=b", delta=False)


def test_the_manual_lists_every_option_with_its_default():
    page = (ROOT / "docs" / "options.md").read_text()
    listed = dict(re.findall(r"^\| `(relay_\w+)` \| (.*?) \|", page, re.MULTILINE))
    assert listed.keys() == options.OPTIONS.keys()
    codes = options.OPTIONS["relay_terminal_codes"].default
    for name, option in options.OPTIONS.items():
        default = "none" if option.default in (None, []) else f"`{str(option.default).lower()}`"
        assert listed[name] == default or option.default is codes
    assert (
        re.findall(r"`(\w+)`", page.partition("The default codes are")[2].partition("\n\n")[0])
        == codes
    )

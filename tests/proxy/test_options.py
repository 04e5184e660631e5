import asyncio
import contextlib
import re

import pytest
from mitmproxy.exceptions import OptionsError
from mitmproxy.test import taddons

from responses_relay.api.config import Config
from responses_relay.proxy.compat import mitmweb
from responses_relay.proxy.options import keystrokes, routes, values
from responses_relay.proxy.options import settings as options
from responses_relay.proxy.runtime import Runtime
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


class Web:
    """The options of a relay in mitmweb."""

    def __init__(self, runtime, options):
        self.runtime, self.options = runtime, options

    def type(self, name, text, start=""):
        for end in range(1, len(text) + 1):
            with contextlib.suppress(OptionsError):
                self.options.update(**{name: start + text[:end]})

    async def pause(self):
        await asyncio.sleep(0.01)


@pytest.fixture(params=["a page is open", "no page is open"])
async def web(request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mitmweb, "is_running", lambda: True)
    monkeypatch.setattr(mitmweb, "page_is_open", lambda: request.param == "a page is open")
    monkeypatch.setattr(keystrokes, "PAUSE", 0)
    monkeypatch.setattr(keystrokes, "SHORT_PAUSE", 0)
    runtime = Runtime()
    with taddons.context(runtime) as context:
        runtime.configure(context.options.keys())
        yield Web(runtime, context.options)
        runtime.done()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("relay_store", "always-off"),
        ("relay_max_request", "64x"),
        ("relay_max_event", "2048x"),
        ("relay_local_size", "1kx"),
        ("relay_replay", "missing.flows"),
        ("relay_record", "folder/"),
        ("relay_state", "sqlite:///folder/"),
        ("relay_state", "redis://:password@"),
        ("relay_petals", "http://user@"),
    ],
)
async def test_typing_that_ends_in_a_bad_value_changes_nothing(web, tmp_path, name, text):
    web.options.relay_store = "never"
    before = web.runtime.settings, getattr(web.options, name)
    web.type(name, text)
    assert web.runtime.settings == before[0]
    await web.pause()
    assert (web.runtime.settings, getattr(web.options, name)) == before
    assert not list(tmp_path.iterdir())


async def test_a_typed_recording_is_one_file_despite_traffic_and_a_long_pause(web, tmp_path):
    web.type("relay_record", "tod")
    web.runtime.keystrokes.requestheaders(None)
    assert not list(tmp_path.iterdir())
    await web.pause()
    web.type("relay_record", "ay.flows", start="tod")
    web.runtime.keystrokes.requestheaders(None)
    assert web.runtime.reports.recorder.path.name == "today.flows"
    assert [path.name for path in tmp_path.iterdir()] == ["today.flows"]


async def test_keys_that_arrive_out_of_order_are_still_typing(web, tmp_path, monkeypatch):
    monkeypatch.setattr(mitmweb, "page_is_open", lambda: True)
    monkeypatch.setattr(keystrokes, "_HURRY", 60)
    for text in ("t", "toda", "to", "today.flows"):
        web.options.relay_record = text
    assert not list(tmp_path.iterdir())
    await web.pause()
    assert [path.name for path in tmp_path.iterdir()] == ["today.flows"]


async def test_a_typed_file_that_cannot_be_used_is_named_and_left_alone(web, tmp_path, caplog):
    (tmp_path / "notes").write_text("Mine.")
    web.type("relay_replay", "notes")
    await web.pause()
    assert "relay_replay: " in caplog.text
    assert (web.options.relay_replay, web.runtime.offline) == (None, False)


async def test_a_value_set_in_one_call_works_or_is_refused_at_once(web, tmp_path):
    web.options.relay_store = " Never "
    web.options.relay_max_request = "100"
    web.options.relay_record = "capture"
    with pytest.raises(OptionsError, match=r"^relay_replay"):
        web.options.relay_replay = "missing.flows"
    base = web.runtime.settings.base
    assert (web.options.relay_store, base.store, base.max_request) == ("never", "never", 100)
    assert (tmp_path / "capture").exists()


async def test_a_value_one_key_from_the_last_holds_for_the_next_request(web):
    web.options.relay_max_event = "1m"
    web.options.relay_failure_ttl = 0
    web.runtime.keystrokes.requestheaders(None)
    assert web.runtime.settings.base == Config(max_event=1024**2, failure_ttl=0)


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

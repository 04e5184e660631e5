import asyncio
import contextlib
import re
import time

import pytest
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.exceptions import OptionsError
from mitmproxy.test import taddons

from responses_relay.config import parsers
from responses_relay.config.values import Config
from responses_relay.proxy.options import registry, retention
from responses_relay.proxy.options.routes import SETTABLE
from responses_relay.proxy.runtime import Runtime
from responses_relay.storage.kept import KeptTurn
from responses_relay.storage.state.interface import Note, Retention
from responses_relay.storage.state.sqlite import SqliteState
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
        ("relay_state", "sqlite:///folder/"),
        ("relay_state", "sqlite:///~no-such-user/state.db"),
        ("relay_state", f"sqlite:///{__file__}/state.db"),
        ("relay_state", f"sqlite:///{ROOT}"),
        ("relay_record", "folder/"),
        ("relay_record", "~no-such-user/a.flows"),
        ("relay_record", f"{__file__}/a.flows"),
        ("relay_record", str(ROOT)),
        ("relay_record", "n" * 300),
        ("relay_replay", "missing.flows"),
        ("relay_max_event", "2kilograms"),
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


class Live:
    """The options of a running relay outside mitmweb, where each value applies at once."""

    def __init__(self, runtime, options):
        self.runtime = runtime
        self.options = options

    def type(self, name, text):
        for end in range(1, len(text) + 1):
            with contextlib.suppress(OptionsError):
                self.options.update(**{name: text[:end]})

    async def keep_turn(self):
        turn = KeptTurn(b"key", None, b"[]", b"[]", b"{}")
        await self.runtime.services.local.guard.state.save(turn, [], Retention(60, 10**6))

    async def has_turn(self):
        return bool(await self.runtime.services.local._load(b"key"))


@pytest.fixture
async def live(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    runtime = Runtime()
    with taddons.context(runtime) as context:
        context.options.confdir = str(tmp_path)
        runtime.running()
        yield Live(runtime, context.options)
        runtime.done()
        await asyncio.sleep(0.01)


async def test_a_value_applies_at_once_and_a_refused_one_leaves_the_last(live):
    live.options.relay_store = " Never "
    live.type("relay_store", "sometimes")
    live.type("relay_max_event", "2kilobytes")
    live.type("relay_max_request", "3 megabytes!")
    base = live.runtime.settings.base
    assert (live.options.relay_store, base.store) == ("never", "never")
    assert (live.options.relay_max_event, base.max_event) == ("2kilobytes", 2048)
    assert (live.options.relay_max_request, base.max_request) == ("3 megabytes", 3 * 1024**2)


async def test_typing_a_path_makes_no_file_and_nor_does_reading(live, tmp_path):
    live.options.relay_store = "local"
    live.type("relay_record", "new/folder/today.flows")
    live.type("relay_state", "sqlite:///other/state.db")
    assert not await live.has_turn()
    assert await live.runtime.services.notes.get([b"key"]) == {}
    assert not await live.runtime.services.notes.take(b"key")
    assert not list(tmp_path.iterdir())
    await live.keep_turn()
    assert await live.has_turn()
    assert [path.name for path in tmp_path.iterdir()] == ["other"]
    assert (tmp_path / "other" / "state.db").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("content", [b"", b"\n", b"Mine.", b"900:4:type;cut short"])
async def test_a_file_on_the_way_to_a_name_is_left_alone(live, tmp_path, content):
    file = tmp_path / "notes"
    file.write_bytes(content)
    file.chmod(0o644)
    live.type("relay_record", "notes.flows")
    live.type("relay_state", "sqlite:///notes.db")
    assert live.runtime.reports.recorder.path.name == "notes.flows"
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (content, 0o644)
    assert list(tmp_path.iterdir()) == [file]


async def test_relays_that_make_one_state_at_the_same_moment_share_it(tmp_path):
    states = [SqliteState(tmp_path / "state.db", time.time) for _ in range(5)]
    reader, *writers = states
    keys = [b"a", b"b", b"c", b"d"]
    assert await reader.get(keys) == {}
    puts = [state.put([Note(key, b"", 60)]) for state, key in zip(writers, keys, strict=True)]
    await asyncio.gather(*puts)
    assert sorted(await reader.get(keys)) == keys
    for state in states:
        await state.close()


async def test_conversations_in_memory_outlast_a_slip_in_the_state(live):
    live.options.update(relay_store="local", relay_state="memory")
    await live.keep_turn()
    live.options.relay_state = ""
    live.type("relay_state", "sqlite:///slip")
    assert not await live.has_turn()
    live.type("relay_state", "memory")
    assert await live.has_turn()


async def test_a_half_typed_route_never_switches_storage_on(live):
    live.options.relay_store = "never"
    route = "|~d a|delta=false,store=never"
    for end in range(len(route) + 1):
        with contextlib.suppress(OptionsError):
            live.options.relay_route = [route[:end]]
        assert {config.store for config in live.runtime.settings.configs} == {"never"}
    assert len(live.runtime.settings.routes) == 1


async def test_a_lower_retention_deletes_only_after_its_wait(live, monkeypatch, caplog):
    live.options.update(relay_store="local", relay_state="memory")
    await live.keep_turn()
    monkeypatch.setattr(retention, "WAIT_SECONDS", 0)
    live.type("relay_local_size", "2g")
    await asyncio.sleep(0.01)
    assert await live.has_turn()
    live.options.relay_local_size = "2"
    live.options.relay_delta = False
    assert await live.has_turn()  # Memory answers without giving the timer a turn.
    assert "will be deleted" in caplog.text
    await asyncio.sleep(0.01)
    assert not await live.has_turn()


async def test_one_limit_rises_at_once_while_the_other_waits():
    delayed = retention.DelayedRetention(Retention(30, 100), on_lowered=None)
    delayed.change(Retention(3, 200))
    assert delayed.in_effect == Retention(30, 200)
    delayed.cancel()


@pytest.mark.parametrize("chosen", [None, "lazy", "eager"])
async def test_unloading_restores_the_strategy_unless_the_user_chose_one(chosen):
    runtime = Runtime()
    with taddons.context(Proxyserver(), runtime) as context:
        assert context.options.connection_strategy == "lazy"
        if chosen:
            context.options.connection_strategy = chosen
        context.master.addons.remove(runtime)
        assert context.options.connection_strategy == (chosen or "eager")


@pytest.mark.parametrize("chosen", [None, 600, 5])
async def test_unloading_restores_the_timeout_unless_the_user_chose_one(chosen):
    runtime = Runtime()
    with taddons.context(Proxyserver(), runtime) as context:
        assert context.options.tcp_timeout == 24 * 3600
        if chosen:
            context.options.tcp_timeout = chosen
        context.master.addons.remove(runtime)
        assert context.options.tcp_timeout == (chosen or 600)


@pytest.mark.parametrize("text", ["16 megabytes", "16Mebibyte", "16777216 bytes", "16384kilobytes"])
def test_a_size_with_its_unit_spelt_out(text):
    assert parsers.size(text) == 16 * 1024**2


@pytest.mark.parametrize("text", ["16m", "16M", " 16 MB ", "16MiB", "16384k", "16777216", "16.0m"])
def test_a_size_in_any_usual_spelling(text):
    assert parsers.size(text) == 16 * 1024**2


@pytest.mark.parametrize(
    "spec",
    ["|~d a | ~d b|petals=http://p/x?a=b,delta=off", "/~d a/petals=http://p/x?a=b, delta=false,"],
)
async def test_a_route_may_hold_its_own_separator(live, spec):
    live.options.relay_route = [spec]
    assert live.runtime.settings.configs == [Config(), Config(petals="http://p/x?a=b", delta=False)]


async def test_the_file_that_is_being_read_is_not_recorded_to(live, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    live.options.add_option("rfile", str, "~/a.flows", "As mitmdump has it after -r.")
    with pytest.raises(OptionsError, match="also the file that is being read"):
        live.options.relay_record = "~/a.flows"


def test_the_manual_lists_every_option_with_its_default():
    page = (ROOT / "docs" / "options.md").read_text()
    listed = dict(re.findall(r"^\| `(relay_\w+)` \| (.*?) \|", page, re.MULTILINE))
    assert listed.keys() == registry.OPTIONS.keys()
    codes = registry.OPTIONS["relay_terminal_codes"].default
    for name, option in registry.OPTIONS.items():
        default = "none" if option.default in (None, []) else f"`{str(option.default).lower()}`"
        assert listed[name] == default or option.default is codes
    assert (
        re.findall(r"`(\w+)`", page.partition("The default codes are")[2].partition("\n\n")[0])
        == codes
    )


def test_the_manual_lists_what_a_route_can_set():
    page = (ROOT / "docs" / "options.md").read_text()
    sentence = page.partition("It can set ")[2].partition(".")[0]
    assert re.findall(r"`(\w+)`", sentence) == list(SETTABLE)

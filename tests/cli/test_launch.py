"""The parts of a launched relay that need no process of their own."""

import logging
import subprocess
import sys
from collections.abc import Sequence

import pytest
from mitmproxy.addons.dumper import Dumper
from mitmproxy.addons.termlog import TermLog
from mitmproxy.test import taddons

from responses_relay import cli
from responses_relay.launch.child.results import Notices
from responses_relay.launch.display import Display
from responses_relay.launch.draft import Draft
from responses_relay.proxy.compat.options import is_unset
from tests.harness import processes


def test_the_parents_side_does_not_import_mitmproxy():
    code = (
        "import sys, responses_relay.cli.run, responses_relay.launch.codex.launcher, "
        "responses_relay.pytest_plugin.hooks; print('mitmproxy' in sys.modules)"
    )
    environment = processes.environment(PYTHONPATH=str(processes.ROOT / "addons"))
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"False\n"


def test_run_starts_its_relay_without_importing_what_only_some_runs_need():
    code = "import sys, responses_relay.cli.run; print(*sys.modules)"
    environment = processes.environment(PYTHONPATH=str(processes.ROOT / "addons"))
    imported = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert {"psutil", "http.client", "sqlite3", "tomli", "decimal", "dotenv"} & set(
        imported.split()
    ) == set()


def test_the_relay_of_a_plain_run_imports_no_reader_or_writer_of_recordings():
    modules = "responses_relay.launch.run.addon, responses_relay.proxy.hooks"
    code = f"import sys, {modules}; print(*sys.modules)"
    environment = processes.environment(PYTHONPATH=str(processes.ROOT / "addons"))
    imported = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    slow = ("recording.files", "recording.recorder", "replay.player", "usage.ledger")
    assert {f"responses_relay.{name}" for name in slow} & set(imported.split()) == set()


def test_a_home_folder_that_does_not_exist_is_named(capsys):
    with pytest.raises(SystemExit):
        cli.main(["run", "--record=~no-such-user/job.flows", "--", "true"])
    assert "home folder of '~no-such-user/job.flows' does not exist" in capsys.readouterr().err


def test_the_display_is_restored_on_unload_but_for_what_the_user_has_chosen():
    connections = logging.getLogger("mitmproxy.proxy.server")
    level = connections.level
    with taddons.context(Dumper(), TermLog()) as host:
        host.options.add_option("web_columns", typespec=Sequence[str], default=[], help="")
        display = Display()
        host.master.addons.add(display)
        assert (host.options.flow_detail, connections.level) == (0, logging.WARNING)
        host.options.web_columns = ["size"]
        host.master.addons.remove(display)
        assert (is_unset("flow_detail"), connections.level) == (True, level)
        assert host.options.web_columns == ["size"]


def test_a_warning_is_passed_on_for_its_logger_and_not_for_its_text():
    notices = Notices()
    for name, text in [("responses_relay.proxy.log", "Ours."), ("other", "relay: theirs.")]:
        notices.handle(logging.LogRecord(name, logging.WARNING, "", 0, text, None, None))
    assert notices.take_warnings() == ["Ours."]
    assert notices.take_warnings() == []


def test_a_draft_that_was_never_written_has_not_grown(tmp_path):
    draft = Draft(tmp_path / "job.flows", tmp_path / "draft.flows")
    draft.begin(extend=True)
    assert not draft.has_grown(extended=True)
    draft.path.write_bytes(b"A flow.")
    assert draft.has_grown(extended=True)


def test_warnings_beyond_the_tenth_are_not_dropped_in_silence():
    notices = Notices()
    for number in range(12):
        notices.warn(f"relay: warning {number}")
    *shown, last = notices.take_warnings()
    assert (len(shown), last) == (10, "relay: there were more warnings than these 10.")

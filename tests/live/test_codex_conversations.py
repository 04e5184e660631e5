"""How `report` reads real Codex jobs that spawn subagents or compact."""

import pytest

from tests.harness import processes
from tests.harness.caching import PromptCache
from tests.harness.recorded import Recording
from tests.harness.upstream import called, said
from tests.live.test_codex_replay import codex
from tests.live.test_codex_subagents import by_id

pytestmark = [pytest.mark.codex, pytest.mark.parametrize("sockets", [False, True])]


def test_subagents_stand_under_their_parent(start, upstream, tmp_path, sockets):
    recording = Recording(tmp_path / "job.flows")
    upstream.model = by_id
    relay = start(relay_record=recording.path)
    codex(relay.url, tmp_path / "home", tmp_path / "work", "UTC", sockets, "unknown")
    relay.stop()
    conversations = recording.conversations()
    root = conversations[0]["id"]
    assert [one["parent"] for one in conversations] == [None, root, root]
    billed = sum(10 * len(call.context or []) for call in upstream.calls)
    assert sum(one["input_tokens"] for one in conversations) == billed


def test_its_own_compaction_is_named(start, upstream, tmp_path, monkeypatch, sockets):
    steps = [[called("exec_command", cmd=f"seq {first} 1200")] for first in range(6)]

    def model(context):
        if not upstream.calls[-1].body.get("tools"):
            return [said("A long summary. " * 400)]
        return steps.pop() if steps else [said("Done.")]

    config = f"model_auto_compact_token_limit = 14000\n{processes.CODEX_CONFIG}"
    monkeypatch.setattr(processes, "CODEX_CONFIG", config)
    recording = Recording(tmp_path / "job.flows")
    upstream.model = model
    upstream.tamper = PromptCache().tamper
    relay = start(relay_record=recording.path)
    assert processes.codex(relay.url, tmp_path / "home", sockets=sockets)[0] == 0
    relay.stop()
    assert len(recording.conversations()) == 1
    assert {found["cause"] for found in recording.breaks().values()} == {"compaction"}

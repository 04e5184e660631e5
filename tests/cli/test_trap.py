"""The pipe that CODEX_CA_CERTIFICATE names in a script, as programs other than Codex find it."""

import threading
from concurrent.futures import ThreadPoolExecutor

from responses_relay.launch.codex import strays
from responses_relay.launch.codex.trap import Trap
from tests.harness.processes import wait_for


def test_programs_that_come_while_an_earlier_one_waits_each_read_the_whole_file(
    tmp_path, monkeypatch
):
    own = tmp_path / "own.pem"
    own.write_text("authorities")
    pipe = tmp_path / "trap"
    has_searched = threading.Event()

    def slow_search(_):
        has_searched.wait(30)
        return []

    def start_reader():
        first = pipe.stat().st_ino
        reading = readers.submit(pipe.read_text)
        wait_for(lambda: pipe.stat().st_ino != first, seconds=10)
        return reading

    monkeypatch.setattr(strays, "find", slow_search)
    with ThreadPoolExecutor(3) as readers, Trap(pipe, {"CODEX_CA_CERTIFICATE": str(own)}):
        try:
            readings = [start_reader() for _ in range(3)]
        finally:
            has_searched.set()
        assert [reading.result(30) for reading in readings] == ["authorities"] * 3

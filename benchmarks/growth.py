"""How the CPU time of replay and of `diff` grows when a recording is ten times as long."""

import http.client
import json
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import rig
from tests.harness import processes
from tests.harness.recorded import Recording
from tests.harness.upstream import Upstream, called, result, user

SIZES = (300, 3000)
ASKED = 100
"""How many of the recorded conversations are asked for again."""
TURNS = 2
_SYSTEM = {"role": "developer", "content": "Answer by the tide tables."}


def _opening(number: int) -> list[Any]:
    return [_SYSTEM, user(f"When can boat {number} sail?")]


def conversations(folder: Path, size: int) -> Path:
    recording = Recording(folder / f"conversations-{size}.flows")
    for number in range(size):
        call = called("tide", boat=number)
        recording.turn(_opening(number), output=[call])
        recording.turn([*_opening(number), call, result(call, "At six.")])
    return Path(recording.path)


def chain(folder: Path, size: int, name: str) -> Path:
    recording = Recording(folder / f"chain-{size}-{name}.flows")
    sent = _opening(0)
    parent: dict[str, str] = {}
    for step in range(size):
        call = called("tide", step=step)
        parent = {"previous_response_id": recording.turn(sent, output=[call], **parent)["id"]}
        sent = [result(call, f"Step {step} is done.")]
    return Path(recording.path)


def _ask(connection: http.client.HTTPConnection, items: list[Any]) -> Any:
    """The model is not the recorded one, so no request is the same as a recorded one."""
    connection.request("POST", "/v1/responses", json.dumps({"model": "other", "input": items}))
    return json.loads(connection.getresponse().read())


def replay_seconds(folder: Path, options: dict[str, Any], size: int) -> float:
    """The relay's CPU time for a request. With no options, each is a miss."""
    file = folder / f"conversations-{size}.flows"
    with (
        Upstream() as upstream,
        processes.Relay(upstream.url, folder, "-q", relay_replay=file, **options) as relay,
    ):
        connection = http.client.HTTPConnection("127.0.0.1", relay.port, timeout=60)
        _ask(connection, _opening(0))
        before = rig.cpu_seconds(relay.process.pid)
        for number in range(1, size, size // ASKED):
            reply = _ask(connection, _opening(number))
            if options:
                (call,) = reply["output"]
                assert json.loads(call["arguments"]) == {"boat": number}
            else:
                assert f"The nearest is flow {TURNS * number + 1} " in reply["error"]["message"]
                call = called("tide")
            _ask(connection, [*_opening(number), call, result(call, "At seven.")])
        assert not upstream.calls
        return (rig.cpu_seconds(relay.process.pid) - before) / (ASKED * TURNS)


def diff_seconds(folder: Path, size: int) -> float:
    """The whole command's CPU time, for two runs that differ only in their ids."""
    runs = [chain(folder, size, name) for name in "ab"]
    before = rig.children_cpu_seconds()
    command: list[Path | str] = [processes.BIN / "responses-relay", "diff", *runs]
    subprocess.run(command, check=True, capture_output=True)
    return rig.children_cpu_seconds() - before


def _row(case: str, seconds_at: Callable[[int], float]) -> list[str]:
    few, many = map(seconds_at, SIZES)
    return [case, f"{few * 1000:,.1f} ms", f"{many * 1000:,.1f} ms", f"{many / few:.1f}×"]  # noqa: RUF001


def rows(folder: Path) -> Iterator[list[str]]:
    for size in SIZES:
        conversations(folder, size)
    ways: dict[str, dict[str, Any]] = {
        "by order": {"relay_replay_match": "order"},
        "in a fork": {"relay_replay_until": TURNS * max(SIZES)},
        "as a miss": {},
    }
    for way, options in ways.items():
        case = f"A request replayed {way}, among so many conversations"
        yield _row(case, partial(replay_seconds, folder, options))
    yield _row("`diff` on a chain of so many turns", partial(diff_seconds, folder))


def main() -> None:
    with TemporaryDirectory() as folder:
        rig.table(["CPU time", *(f"{size:,}" for size in SIZES), "Growth"], rows(Path(folder)))


if __name__ == "__main__":
    main()

"""Loops of real tools, whose output is never quite the same twice.

The fixture has ten runs of each tool on a small project with three failures, and then a run with
two failures and one with one.
"""

import gzip
import json
from pathlib import Path

import pytest

from responses_relay.usage.steady_output import steadied
from tests.cli.test_report_findings import findings, play, run
from tests.harness.recorded import Recording

FIXTURE = Path(__file__).parents[1] / "fixtures/tool-outputs.json.gz"
OUTPUTS = json.loads(gzip.decompress(FIXTURE.read_bytes()))


@pytest.mark.parametrize("in_json", [False, True])
@pytest.mark.parametrize("tool", OUTPUTS)
def test_ten_failing_runs_are_a_loop(tmp_path, tool, in_json):
    outputs = OUTPUTS[tool]["again"]
    assert len(set(outputs)) == 10
    if in_json:
        outputs = [json.dumps({"output": one}) for one in outputs]
    recording = Recording(tmp_path / "run.flows")
    play(recording, [[run("test", one)] for one in outputs])
    (found,) = findings(recording)
    assert "the same result 10 times" in found["reason"]


@pytest.mark.parametrize("tool", [tool for tool in OUTPUTS if OUTPUTS[tool]["fewer failures"]])
def test_fewer_failures_are_progress(tool):
    outputs = [OUTPUTS[tool]["again"][0], *OUTPUTS[tool]["fewer failures"]]
    assert len(set(map(steadied, outputs))) == 3


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("see out/run-1798776497123.log", "see out/run-1798776499001.log"),
        ("shot_2027-01-01_04-08-14.png", "shot_2027-01-01_04-09-02.png"),
        ("in /tmp/build-41", "in /tmp/build-42"),
        ("/tmp/worker-4711.log", "/tmp/worker-4802.log"),
        ("/tmp/tmp.Zx81kQw0aB", "/tmp/tmp.p0Lm2nBv7c"),
        ("/var/folders/ab/cd/T/app-Ab12Cd/a.js", "/var/folders/ab/cd/T/app-zzzzzz/a.js"),
        ("/tmp/mine/app-Ab12Cd/a.js", "/tmp/mine/app-Zz34Ef/a.js"),
        (r"C:\Temp\app-Ab12Cd\a.js", r"C:\Temp\app-Zz34Ef\a.js"),
        ("PosixPath('/tmp/pyt...t-15/test_a0')", "PosixPath('/tmp/pyt...t-16/test_a0')"),
        ("<MagicMock id='140234567890123'>", "<MagicMock id='139876543210987'>"),
        ("Process 4711 exited, worker_pid=12", "Process 4802 exited, worker_pid=99"),
        ("line 3:  4711 Segmentation fault", "line 3: 14802 Segmentation fault"),
        ("ECONNREFUSED 127.0.0.1:40123", "ECONNREFUSED 127.0.0.1:51876"),
        ("a (2 ms)\nb\nin 59s", "b (1 ms)\na\nin 1m 3s"),
    ],
)
def test_other_noise_is_set_aside(first, second):
    assert steadied(first) == steadied(second)


@pytest.mark.parametrize(
    "template",
    [
        "{} failed, 4 passed in 0.3s",
        "app.py:1{}: error",
        "wrote /tmp/frames/frame-{}.png",
        "wrote /tmp/chunk-{}.csv",
        "wrote /tmp/output{}",
        "FAILED /tmp/project/part{}/test.py",
        "process 10{} of 500",
        "Process exited with code {}",
        "rapid: {}",
        "fetched 2027-01-0{}",
        "order 179877649{}",
        "migration 000{}_users.sql",
        "trying seed {}",
        "listening on localhost:300{}",
    ],
)
def test_any_other_number_is_progress(template):
    assert steadied(template.format(2)) != steadied(template.format(3))


def test_lines_keep_their_order_where_nothing_was_timed():
    assert steadied("# #\n#@#\n# #") != steadied("# #\n# #\n#@#")


def test_the_place_where_codex_cuts_a_long_output_is_set_aside(tmp_path):
    cut = "3 failed\n{}…{} tokens truncated…{}\nend"
    recording = Recording(tmp_path / "run.flows")
    play(recording, [[run("test", cut.format("a" * n, 90 + n, "b" * n))] for n in range(4)])
    assert [one["kind"] for one in findings(recording)] == ["loop"]

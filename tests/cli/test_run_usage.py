"""What `run` notes in the usage file, and what it says at its end."""

import json
import logging
import os
import re
import select
import sys
import tty

import pytest

from responses_relay.launch.child.results import Notices
from tests.cli import PROGRAM
from tests.cli.test_run import client
from tests.harness.noted import printed, rows_of, total_of
from tests.harness.upstream import said

QUESTIONS = """
import json, os, urllib.request
for number in range(9):
    body = json.dumps({"model": f"m{number % 5}", "input": f"Private question {number}?"})
    key = {"authorization": "Bearer sk-private-key"}
    url = os.environ["OPENAI_BASE_URL"] + "/responses"
    urllib.request.urlopen(urllib.request.Request(url, body.encode(), key)).read()
"""


@pytest.fixture
def file(user, upstream):
    upstream.model = lambda context: [said("A private answer.")]
    user.environment["XDG_STATE_HOME"] = str(user.folder / "state")
    user.environment["OPENAI_BASE_URL"] = f"{upstream.url}/v1"
    return user.folder / "state" / "responses-relay" / "usage.sqlite"


@pytest.mark.slow
def test_a_run_is_noted_with_no_text_and_its_replay_costs_nothing(user, file):
    (user.folder / "repo/.git").mkdir(parents=True)
    (user.folder / "repo/.git/HEAD").write_text("ref: refs/heads/main")
    (user.folder / "repo/src").mkdir()
    prices = user.folder / "prices.json"
    price = {"input_mtok": 1000, "output_mtok": 2000}
    prices.write_text(json.dumps({f"m{number}": price for number in range(4)}))
    recording = user.folder / "job.flows"
    words = [f"--set=relay_prices={prices}", "--", sys.executable, "-c", QUESTIONS]
    done = user.run("--record", recording, *words, cwd=user.folder / "repo/src")
    assert done.returncode == 0, done.stderr

    ((project, noted),) = rows_of(file, "--by", "project").items()
    assert (project, noted["turns"], noted["unpriced_turns"]) == (f"{user.folder}/repo", 9, 1)
    priced = [one for model, one in rows_of(file, "--by", "model").items() if model != "m4"]
    cost = sum(one["input_tokens"] / 1000 + one["output_tokens"] / 500 for one in priced)
    assert noted["priced_cost"] == pytest.approx(cost) != 0
    assert b"rivate" not in b"".join(one.read_bytes() for one in file.parent.iterdir())

    summary = done.stderr[done.stderr.index("relay: summary") :].splitlines()
    assert len(summary) <= 10
    shown = re.fullmatch(
        r"relay: summary: cost \$([\d.]+), leaving out 1 reply of m4.*", summary[0]
    )
    assert float(shown[1]) == pytest.approx(cost, abs=0.005)
    assert f"{noted['input_tokens']:,} in" in summary[2]
    assert "9 in 9 conversations" in summary[3]
    (caller,) = rows_of(file, "--by", "caller")
    (log,) = user.temporary.glob("*/relay.log")
    assert len(re.findall(rf"\[m\d, 10 in, 5 out, caller {caller}, ", log.read_text())) == 9

    ((run, about),) = rows_of(file, "--by", "run").items()
    assert f"relay: run {run}\n" in done.stderr
    assert (about["project"], about["program"]) == (project, os.path.basename(sys.executable))
    assert f"log      {log}\n" in printed("--file", file, run)
    log.unlink()
    assert f"{log} (it is gone)" in printed("--file", file, "last")

    replayed = user.run("--replay", recording, *words)
    assert "summary: cost $0 " in replayed.stderr and "9 replayed" in replayed.stderr
    assert (total_of(file)["turns"], "relay: run " in replayed.stderr) == (9, False)


def test_no_usage_wins_over_the_configuration(user, file, confdir):
    (confdir / "config.yaml").write_text("relay_usage: other.sqlite\n")
    assert user.run("--no-usage", *client("a")).returncode == 0
    assert not list(user.folder.rglob("*.sqlite*"))


@pytest.mark.slow
def test_a_run_inside_a_run_is_noted_once(user, file, confdir):
    inner = [*PROGRAM, "run", f"--set=confdir={confdir}", *client("a", "stored")]
    done = user.run("--", *inner)
    assert (done.returncode, total_of(file)["turns"]) == (0, 2)
    assert re.findall(r"relay: run (.*)", done.stderr) == list(rows_of(file, "--by", "run"))


def warn_urgently(stderr):
    """Returns the warnings that are kept for the end."""
    notices = Notices(stderr)
    fields = {"name": "responses_relay.any", "levelno": logging.WARNING}
    notices.handle(logging.makeLogRecord(fields | {"msg": "Later."}))
    notices.handle(logging.makeLogRecord(fields | {"msg": "Now.", "urgent": True}))
    return notices.take_warnings()


@pytest.mark.parametrize("make", [os.pipe, os.openpty])
def test_an_urgent_warning_is_shown_at_once_unless_that_would_do_harm(make, stack):
    reader, stderr = make()
    stack.callback(os.close, reader)
    stack.callback(os.close, stderr)
    assert warn_urgently(stderr) == ["Later."]
    assert os.read(reader, 100).strip() == b"Now."
    if os.isatty(stderr):
        tty.setraw(stderr)
    else:
        while select.select([], [stderr], [], 0)[1]:
            os.write(stderr, b"x" * select.PIPE_BUF)
    assert warn_urgently(stderr) == ["Later.", "Now."]

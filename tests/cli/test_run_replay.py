"""What `run` makes of a replay that is asked too much or nothing, and of a short new recording."""

import pytest

from responses_relay import cli
from responses_relay.recording import files
from tests.cli.test_run import client
from tests.harness.upstream import said


@pytest.fixture
def record(user, upstream):
    upstream.model = lambda context: [said("Yes.")]
    return lambda *words: user.run(f"--upstream={upstream.url}/v1", "--record=job.yaml", *words)


def length(file):
    return len(list(files.read(file)))


@pytest.mark.slow
def test_a_replay_that_got_no_request_fails(user, record):
    record(*client("a"))
    done = user.run("--replay=job.yaml", *client())
    assert (done.returncode, "the replay got no request" in done.stderr) == (125, True)
    assert user.run("--replay=job.yaml", *client(status=3)).returncode == 3


@pytest.mark.slow
def test_a_request_beyond_its_recorded_count_misses_and_is_recorded_when_adding(user, record):
    _, *once = client("a")
    twice = ["--", "sh", "-c", '"$@"; "$@"', "sh", *once]
    record("--", *once)
    done = user.run("--replay=job.yaml", "--strict", *twice)
    assert (done.returncode, done.stdout) == (125, "Yes.\n400\n")
    assert record("--replay=job.yaml", *twice).stdout == "Yes.\n" * 2
    assert length(user.folder / "job.yaml") == 2


@pytest.mark.slow
def test_a_far_shorter_run_warns_and_keeps_each_old_recording(user, record):
    record(*client(*"abcdefg"))
    assert "far shorter" not in record(*client(*"abcdef")).stderr
    assert (
        "3 requests against 6. The old one is kept as job.old.yaml"
        in record(*client(*"abc")).stderr
    )
    record(*client("a"))
    lengths = {file.name: length(file) for file in user.folder.glob("job*")}
    assert lengths == {"job.yaml": 1, "job.old.yaml": 6, "job.old2.yaml": 3}
    assert (user.folder / "job.old.yaml").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("words", [["--mode=once"], ["--suite=flows", "--record=a.yaml"]])
def test_flags_that_do_not_go_together_are_refused(words):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["run", *words, "--", "true"])

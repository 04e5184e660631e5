"""A recording is replaced whole or not at all, and runs that add to it lose nothing."""

import resource
from contextlib import closing

import pytest

from responses_relay.launch.draft import Draft
from responses_relay.launch.errors import UserError
from responses_relay.recording import files
from responses_relay.recording.appending import Appender
from responses_relay.recording.files import FlowFileError
from tests.cli.test_run import client
from tests.harness.text_form import exchange, write
from tests.harness.upstream import said, user

FORMS = pytest.mark.parametrize("suffix", [".flows", ".yaml"])


def saying(*texts):
    return exchange({"input": [user(text) for text in texts]}, {"output": [said("So.")]})


def asked(file):
    return [
        "".join(item["content"] for item in f.request.json()["input"]) for f in files.read(file)
    ]


def draft_of(target, name, *flows, extend=True):
    draft = Draft(target, target.with_stem(name))
    draft.begin(extend)
    write(draft.path, flows)
    return draft


@pytest.fixture
def room(monkeypatch):
    """Sets the size past which no file can grow, as if the disk were full."""
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # Python would leave half a .pyc.
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda size=usual[0]: resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@FORMS
@pytest.mark.parametrize("earlier", [[], ["a"]])
def test_two_runs_that_add_to_one_file_both_keep_their_flows(tmp_path, suffix, earlier):
    target = tmp_path / f"job{suffix}"
    if earlier:
        write(target, map(saying, earlier))
    one = draft_of(target, "one", saying("a", "b"), saying("a", "b", "c"))
    other = draft_of(target, "other", saying("a", "x"), saying("a", "x", "y"))
    one.keep()
    assert other.has_grown(extended=True)
    other.keep()
    assert asked(target) == [*earlier, "ab", "abc", "ax", "axy"]
    assert list(tmp_path.iterdir()) == [target]


@FORMS
def test_two_relays_and_a_run_append_to_one_file(tmp_path, suffix):
    target = tmp_path / f"job{suffix}"
    with closing(Appender(target)) as one, closing(Appender(target)) as other:
        one.add(saying("a"))
        other.add(saying("x"))
        draft = draft_of(target, "run", saying("r"))
        one.add(saying("a", "b"))
        draft.keep()
        other.add(saying("x", "y"))
    assert asked(target) == ["a", "x", "ab", "r", "xy"]


@FORMS
def test_a_flow_that_does_not_fit_leaves_nothing_behind(tmp_path, room, suffix):
    target = tmp_path / f"job{suffix}"
    with closing(Appender(target)) as appender:
        appender.add(saying("a"))
        room(target.stat().st_size + 100)
        with pytest.raises(FlowFileError, match="File too large"):
            appender.add(saying("a", "b"))
        room()
        appender.add(saying("a", "b", "c"))
    assert asked(target) == ["a", "abc"]


@pytest.mark.parametrize("earlier", [[], ["a"]])
def test_a_draft_that_does_not_fit_replaces_nothing(tmp_path, room, earlier):
    target = tmp_path / "job.flows"
    if earlier:
        write(target, map(saying, earlier))
    draft = draft_of(target, "draft", saying("b"), extend=False)
    room(100)
    with pytest.raises(UserError, match="File too large"):
        draft.keep()
    room()
    assert {file.stem: asked(file) for file in tmp_path.iterdir() if file != draft.path} == (
        {"job": earlier} if earlier else {}
    )


@pytest.mark.slow
def test_a_run_fails_and_keeps_the_old_file_when_the_disk_fills(user, upstream, room):
    upstream.model = lambda context: [said(f"{len(context)}{'.' * 20_000}")]
    target = write(user.folder / "job.yaml", [saying("a")])
    words = ["--upstream", upstream.url, "--no-usage", "--record", target.name, *client(*"abcdef")]
    done = user.run(*words, env={"PYTHONDONTWRITEBYTECODE": "1"}, preexec_fn=lambda: room(70_000))
    assert (done.returncode, done.stdout.count("\n")) == (125, 6)
    assert f"File too large), so {target.name} is as it was" in done.stderr
    assert asked(target) == ["a"]

"""Several recorders that add to one text recording."""

from contextlib import closing

import pytest

from responses_relay.recording import files
from responses_relay.recording.appending import Appender
from responses_relay.recording.text import reader
from tests.harness.text_form import essence, write
from tests.recording.test_text_round_trip import job


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a.yaml"


@pytest.fixture
def appenders(file, stack):
    write(file, job("Begin.", 1))
    return [stack.enter_context(closing(Appender(file))) for _ in range(2)]


def added(file):
    return list(map(essence, files.read(file)))[1:]


def test_no_turn_makes_a_recorder_read_the_file_again(file, appenders, monkeypatch):
    flows = [flow for pair in zip(job("One."), job("Two."), strict=True) for flow in pair]
    with monkeypatch.context() as patched:
        patched.setattr(reader, "read", lambda data: pytest.fail("The file was read again."))
        for number, flow in enumerate(flows):
            appenders[number % 2].add(flow)
    assert added(file) == list(map(essence, flows))
    assert (file.read_text().count("One."), file.read_text().count("Two.")) == (1, 1)


def test_one_conversation_may_go_through_both(file, appenders):
    flows = list(job(steps=6))
    for number, flow in enumerate(flows):
        appenders[number % 2].add(flow)
    assert added(file) == list(map(essence, flows))


def test_a_turn_is_not_built_on_one_that_has_been_edited_since(file, appenders):
    first, second = job(steps=2)
    appenders[0].add(first)
    file.write_text(file.read_text().replace("Find the tide.", "Find the lowest tide."))
    appenders[0].add(second)
    assert added(file)[1] == essence(second)


def test_a_turn_that_another_left_unfinished_becomes_a_comment(file, appenders):
    first, second = job(steps=2)
    appenders[0].add(first)
    file.write_bytes(file.read_bytes()[:-200])
    appenders[1].add(second)
    assert added(file) == [essence(second)]

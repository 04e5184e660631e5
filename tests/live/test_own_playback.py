"""mitmproxy's own `-S` and `-C`, on recordings in either form."""

import pytest

from tests.cli import PROGRAM
from tests.harness import clients
from tests.harness.processes import Process, Relay, settings

ASKED = {"model": "m", "input": "Hello"}


@pytest.fixture(params=["a.flows", "a.yaml"])
def recording(request, tmp_path, start):
    relay = start(relay_record=tmp_path / request.param)
    with clients.http(relay.url) as client:
        reply = client.post("/v1/responses", json=ASKED).json()
    relay.stop()
    return tmp_path / request.param, reply


def send_again(confdir, *arguments):
    command = [*PROGRAM, "-n", *settings({"confdir": confdir}), "-C", *arguments]
    with Process(command) as running:
        return running.process.wait(60), running.log


def test_server_replay_answers_from_a_recording(recording, confdir, upstream):
    path, reply = recording
    relay = Relay(upstream.url, confdir, "-S", path, program=PROGRAM, scripts=())
    with relay, clients.http(relay.url) as client:
        assert client.post("/v1/responses", json=ASKED).json() == reply
    assert len(upstream.calls) == 1


def test_client_replay_says_that_the_key_is_a_placeholder(recording, confdir, upstream):
    status, log = send_again(confdir, recording[0])
    assert (status, log.count("in authorization is a placeholder")) == (0, 1)
    assert upstream.calls[1].body == ASKED


@pytest.mark.parametrize("recording", ["a.yaml"], indirect=True)
def test_client_replay_takes_a_key_as_its_warning_says(recording, confdir, upstream):
    _, log = send_again(confdir, recording[0], "--modify-headers", "/~q/authorization/Bearer KEY")
    assert "placeholder" not in log
    assert upstream.calls[1].request.headers["authorization"] == "Bearer KEY"


def test_a_mistake_in_the_file_is_named(tmp_path, confdir):
    (tmp_path / "a.yaml").write_text("format: 1\nturns: 3\n")
    status, log = send_again(confdir, tmp_path / "a.yaml")
    assert (status, "a.yaml, line 2" in log, "Traceback" in log) == (1, True, False)

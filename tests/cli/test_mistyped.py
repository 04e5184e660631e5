"""A slip on the command line starts no proxy, and mitmdump's filters still work."""

import subprocess

import pytest

from responses_relay.proxy.service import exposure
from tests.cli import PROGRAM
from tests.harness import processes

SAMPLE = str(processes.ROOT / "flows" / "agent-loop.flows")


def run(user, *words):
    """Should the relay start after all, it has no listener and ends by the timeout."""
    config = user.folder / ".mitmproxy" / "config.yaml"
    user.confdir.rename(config.parent)
    config.write_text("server: false")
    return subprocess.run(
        [*PROGRAM, *words], env=user.environment, capture_output=True, text=True, timeout=30
    )


@pytest.mark.parametrize(
    ("words", "nearest"),
    [
        (["reprot", "a.flows"], "report"),
        (["reprot", "--help"], "report"),
        (["Report", "a.flows"], "report"),
        (["rnu", "--", "codex"], "run"),
        (["wbe"], "web"),
        (["chekc", "http://127.0.0.1:1/v1"], "check"),
        (["shwo", "a.flows"], "show"),
        (["hlep"], "help"),
        (["-q", "report", "a.flows"], "report"),
        (["wobble"], "web"),
    ],
)
def test_a_mistyped_command_gets_status_2_and_the_nearest_name(user, words, nearest):
    done = run(user, *words)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert f"`responses-relay {nearest}`" in line


@pytest.mark.parametrize(
    "words",
    [["serve", "-p", "0"], ["a.flows"], ["example.com"], ["!run"], ["-nr", SAMPLE, "responses"]],
)
def test_a_bare_word_is_no_filter(user, words):
    done = run(user, *words)
    assert (done.returncode, "As a filter, write '~u " in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "matches"),
    [
        (["-nr", SAMPLE, "~m", "POST"], True),
        (["-nr", SAMPLE, "~u repo"], False),
        (["-nr", SAMPLE, "!(~u repo)"], True),
    ],
)
def test_a_filter_still_chooses_flows(user, words, matches):
    done = run(user, *words)
    assert (done.returncode, "relay: delta" in done.stdout) == (0, matches)


@pytest.mark.parametrize(
    ("host", "warned"),
    [
        ("127.0.0.1", False),
        ("127.8.0.1", False),
        ("::1", False),
        ("localhost", False),
        ("0.0.0.0", True),
        ("::", True),
        ("", True),
        ("192.0.2.1", True),
        ("fe80::1%eth0", True),
        ("relay.example", True),
    ],
)
def test_only_an_address_beyond_loopback_is_warned_of(caplog, host, warned):
    exposure.warn_beyond_loopback("the relay", [(host, 8080)], "Mend it.")
    assert ("beyond loopback" in caplog.text) == warned

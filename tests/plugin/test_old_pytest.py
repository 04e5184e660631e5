"""The plugin is loaded by every pytest in its environment, however old."""

import os

import pytest

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

SUITE = """
import urllib.request

def test_plain():
    pass

def test_relayed(relay):
    urllib.request.urlopen(relay.base_url + "/responses", b'{"input": "Dover"}')
"""


@pytest.fixture(scope="module")
def old(install, request):
    return install(*request.param.split())


@pytest.fixture
def run(old, project, pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(old), prepend=os.pathsep)
    pytester.makepyfile(test_it=SUITE)
    return project


@pytest.mark.parametrize(
    "old", ["pytest==7.4.4 pluggy==1.0.0", "pytest==6.2.5 pluggy==0.13.1"], indirect=True
)
def test_only_the_tests_that_ask_fail_and_they_say_what_is_needed(run, upstream):
    result = run("--relay-mode=once")
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["relay: this test needs pytest 7 and pluggy 1.2 or later*"])
    assert upstream.calls == []


@pytest.mark.parametrize("old", ["pytest==7.0.1 pluggy==1.2.0"], indirect=True)
def test_the_oldest_supported_versions_record_and_replay(run, upstream):
    run("--relay-mode=once").assert_outcomes(passed=2)
    run().assert_outcomes(passed=2)
    assert len(upstream.calls) == 1

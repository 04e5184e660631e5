"""Secrets that a test sets after the relay has started stay out of its recording."""

import pytest

TESTS = """
import json, os, urllib.request

def ask(text):
    body = json.dumps({"model": "m", "input": text}).encode()
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/responses", body).read()

def test_first(relay):
    ask("Hello.")

def test_between():
    os.environ["EARLIER_TOKEN"] = os.environ["MARK"] + "-1"

def test_later(relay, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", os.environ["MARK"] + " 2")
    own = open(os.path.dirname(__file__) + "/.env").read().partition("=")[2]
    ask(f"Use {os.environ['EARLIER_TOKEN']}, {os.environ['DB_PASSWORD']} or {own}.")
"""


@pytest.mark.slow
def test_a_tests_own_secrets_are_replaced_and_it_replays(project, pytester, monkeypatch, upstream):
    folder = pytester.mkdir("tests")
    (folder / "test_it.py").write_text(TESTS)

    def run(mark, *words):
        monkeypatch.setenv("MARK", mark)
        (folder / ".env").write_text(f"OWN_SECRET={mark}-3")
        project(*words).assert_outcomes(passed=3)

    run("horse-battery", "--relay-mode=once")
    recording = (folder / "flows" / "test_it" / "test_later.yaml").read_text()
    assert (recording.count("redacted-") >= 3, "horse" in recording) == (True, False)
    run("other-staple")
    run("ci")
    assert len(upstream.calls) == 2

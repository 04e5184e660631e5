"""The pytest plugin, as a project's own test suite meets it."""

import shlex

import pytest

from responses_relay.recording.files import read
from tests.harness.upstream import error, said

# Its client is made once, by whichever test comes first, and swallows every error.
AGENT = """
import functools, json, os, urllib.request

@functools.cache
def url():
    return os.environ["OPENAI_BASE_URL"] + "/responses"

def ask(text):
    body = json.dumps({"model": "m", "input": text}).encode()
    key = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    try:
        reply = json.load(urllib.request.urlopen(urllib.request.Request(url(), body, key)))
    except OSError:
        return None
    return reply["output"][0]["content"][0]["text"]
"""


@pytest.fixture(autouse=True)
def _agent(pytester, upstream):
    upstream.model = lambda context: [said(context[-1]["content"].upper())]
    pytester.makepyfile(agent=AGENT)


def recorded(folder):
    return {
        file.stem: [flow.request.json()["input"] for flow in read(file)]
        for file in folder.glob("flows/*/*")
    }


def test_each_test_has_its_own_recording_and_replays_offline(project, pytester, upstream):
    pytester.makepyfile(
        test_ports="""
        import os, pytest
        from agent import ask, url

        @pytest.fixture(scope="session")
        def early():
            return url()

        @pytest.mark.parametrize("port", ["Dover", "a/b", "a:b"])
        def test_port(early, relay, port):
            assert ask(port) == port.upper()
            (exchange,) = relay.exchanges
            assert (exchange.request["input"], exchange.status) == (port, 200)
            assert exchange.facts["outcome"] == "completed"
            assert early == relay.base_url + "/responses"

        @pytest.mark.relay
        class TestClass:
            async def test_port(self):
                assert ask("Hull") == "HULL"

            def test_silent(self):
                pass

        def test_unmarked():
            assert not {"OPENAI_BASE_URL", "OPENAI_API_KEY"} & os.environ.keys()
        """
    )
    asyncio = ["-p", "pytest_asyncio.plugin", "--asyncio-mode=auto"]
    project(*asyncio, "--relay-mode=once").assert_outcomes(passed=6, warnings=0)
    files = recorded(pytester.path)
    assert (files["test_port[Dover]"], files["TestClass.test_port"]) == (["Dover"], ["Hull"])
    assert sorted(files.values()) == [["Dover"], ["Hull"], ["a/b"], ["a:b"]]
    assert (pytester.path / "flows" / "test_ports" / "test_port[Dover].yaml").is_file()
    project(*asyncio, "-p", "xdist.plugin", "-n2").assert_outcomes(passed=6, warnings=0)
    assert [call.request.path for call in upstream.calls] == ["/team/api/responses"] * 4


@pytest.mark.slow
def test_modes_and_misses(project, pytester, upstream, monkeypatch):
    def write(**asks):
        tests = (f"def test_{name}(relay):\n    {body}\n" for name, body in asks.items())
        pytester.makepyfile(test_it="from agent import ask\n" + "".join(tests))

    write(changed="ask('a')", broken="ask('b')", outage="ask('c')", red="assert not ask('d')")
    project("--relay-mode=rewrite").assert_outcomes(passed=3, failed=1)
    good = {"test_changed": ["a"], "test_broken": ["b"], "test_outage": ["c"]}
    assert recorded(pytester.path) == good

    write(changed="ask('A')", broken="ask('b')", missing="ask('a')")
    broken = pytester.path / "flows" / "test_it" / "test_broken.yaml"
    whole = broken.read_bytes()
    broken.write_text("Not a recording.")
    result = project()
    result.assert_outcomes(failed=2, errors=1)
    result.stdout.fnmatch_lines(
        [
            "relay: *test_broken.yaml*",
            "*pytest --relay-mode=rewrite test_it.py::test_broken",
            '*First difference: * is "A", recorded as "a".',
            "*pytest --relay-mode=rewrite test_it.py::test_changed",
            "relay: there is no recording flows/test_it/test_missing.yaml.",
        ]
    )
    broken.write_bytes(whole)
    assert len(upstream.calls) == 4

    (mend,) = {line for line in result.outlines if line.startswith("To") and "missing" in line}
    project(*shlex.split(mend.partition("run: pytest")[2])).assert_outcomes(passed=1)
    write(changed="ask('a'), ask('A')")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/team/api")
    project("--relay-mode=new", "-o", "relay_upstream=unread").assert_outcomes(passed=1)
    assert [call.body["input"] for call in upstream.calls[4:]] == ["a", "A"]
    assert recorded(pytester.path)["test_changed"] == ["a", "A"]

    write(changed="ask('z')", broken="assert not ask('y')", outage="ask('down')")
    upstream.tamper = lambda call, events: [error(503)] if call.body["input"] == "down" else events
    project("--relay-mode=rewrite").assert_outcomes(passed=2, failed=1, warnings=1)
    assert recorded(pytester.path) == good | {"test_changed": ["z"], "test_missing": ["a"]}


@pytest.mark.slow
def test_ids_that_differ_only_in_case_keep_their_recordings_apart(project, pytester, upstream):
    pytester.makepyfile(
        test_it="""
        import pytest
        from agent import ask

        @pytest.mark.parametrize("word", ["Yes", "yes"])
        def test(relay, word):
            assert ask(word) == "YES"
        """
    )
    project("--relay-mode=once").assert_outcomes(passed=2)
    assert len({name.lower() for name in recorded(pytester.path)}) == 2
    result = project("--relay-strict")
    result.assert_outcomes(passed=2)
    result.stdout.no_fnmatch_line("*no test owns*")
    assert len(upstream.calls) == 2


@pytest.mark.slow
def test_secrets_that_a_test_sets_or_finds_stay_out_of_its_recording(project, pytester, upstream):
    upstream.model = lambda context: [said("Yes.")]
    folder = pytester.mkdir("inner")
    (folder / ".env").write_text("MAIL_PASSWORD=quay7Lantern42x\n")
    (folder / "agent.py").write_text(AGENT)
    (folder / "test_it.py").write_text(
        "from agent import ask\n"
        "def test_it(relay, monkeypatch):\n"
        "    monkeypatch.setenv('TIDE_TOKEN', 'ebb9Flood31zq7')\n"
        "    assert ask('They are ebb9Flood31zq7 and quay7Lantern42x here.') == 'Yes.'\n"
    )
    project("--relay-mode=once").assert_outcomes(passed=1)
    text = (folder / "flows" / "test_it" / "test_it.yaml").read_text()
    assert "They are" in text and "Flood" not in text and "Lantern" not in text
    project().assert_outcomes(passed=1)
    assert len(upstream.calls) == 1


def test_a_run_that_does_not_ask_for_the_relay_is_untouched(project, pytester):
    pytester.makepyfile(
        test_own="""
        import os, sys, pytest

        @pytest.fixture
        def relay():
            return "a switch"

        def test_own_fixture(relay):
            assert (relay, os.environ.get("OPENAI_BASE_URL")) == ("a switch", None)
            loaded = {name for name in sys.modules if "relay" in name or "mitmproxy" in name}
            assert loaded == {"responses_relay", "responses_relay.pytest_plugin"}
        """
    )
    project().assert_outcomes(passed=1, warnings=0)

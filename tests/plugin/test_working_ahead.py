"""The relay starts during collection and reads the next recording, and no test can tell."""

import pytest

from tests.harness.upstream import said
from tests.plugin.test_plugin import AGENT

# It notes pytest's children while it is imported, and again once collection has finished.
NOTING = """
import psutil, pytest

def note(moment):
    with open("children", "a") as file:
        print(moment, len(psutil.Process().children()), file=file)

note("import")

def test_plain():
    note("test")

class TestPort:
    @pytest.mark.relay
    @pytest.mark.parametrize("port", ["Dover"])
    def test_tide(self, port):
        pass
"""


def write_recording(pytester, test, *turns):
    path = pytester.path / "flows" / "test_it" / f"{test}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [
        f"- {{settings: {{model: m}}, input: {ask}, reply: {reply}}}\n" for ask, reply in turns
    ]
    path.write_text("format: 2\nturns:\n" + "".join(lines))
    return path


@pytest.fixture
def noted(project, pytester):
    def run(*words):
        assert project(*words).ret == 0
        return (pytester.path / "children").read_text().splitlines()

    pytester.makepyfile(test_it=NOTING)
    write_recording(pytester, "TestPort.test_tide[Dover]", ("a", "A"))
    return run


@pytest.mark.slow
@pytest.mark.parametrize("words", [(), ("-k", "Tide"), ("test_it.py::TestPort::test_tide",)])
def test_the_relay_is_loading_while_a_replayed_test_is_imported(noted, words):
    assert noted(*words)[0] == "import 1"


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ("--collect-only",),
        ("--fixtures",),
        ("-k", "plain"),
        ("-k", "not tide"),
        ("-m", "not relay"),
        ("--deselect", "test_it.py::TestPort"),
        ("test_it.py::test_plain",),
        ("-p", "xdist.plugin", "-n1", "-k", "plain"),
    ],
)
def test_no_relay_starts_for_a_run_that_replays_nothing(noted, words):
    assert set(noted(*words)) <= {"import 0", "test 0"}


def test_a_relay_started_for_a_recording_that_lost_its_test_is_gone_before_any_runs(
    noted, pytester
):
    pytester.makepyfile(test_it=NOTING.replace("@pytest.mark.relay", ""))
    assert noted() == ["import 1", "test 0"]


@pytest.mark.slow
def test_the_relay_has_the_variables_and_directory_that_an_import_leaves(project, pytester):
    pytester.makepyfile(
        agent=AGENT,
        test_it="""
        import os, psutil
        from agent import ask

        os.chdir("inner")
        os.environ["TIDE_TOKEN"] = "ebb9Flood31zq7"

        def test(relay):
            (process,) = psutil.Process().children()
            assert process.cwd() == os.getcwd()
            assert ask("ebb9Flood31zq7") == "EBB"
        """,
    )
    inner = pytester.mkdir("inner")
    write_recording(pytester, "test", ("ebb9Flood31zq7", "EBB"))
    project().assert_outcomes(passed=1, warnings=0)
    assert list(inner.iterdir()) == []


def test_a_recording_is_read_as_it_is_when_its_test_begins(project, pytester):
    pytester.makepyfile(
        agent=AGENT,
        test_it="""
        import os, pathlib, pytest
        from agent import ask

        pytestmark = pytest.mark.relay
        FOLDER = pathlib.Path("flows/test_it")

        def test_editing():
            assert ask("a") == "Old"
            path = FOLDER / "test_edited.yaml"
            before = path.stat()
            path.write_text(path.read_text().replace("Old", "New"))
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

        def test_edited():
            assert ask("a") == "New"
            (FOLDER / "test_deleted.yaml").unlink()

        def test_deleted():
            ask("a")

        def test_before_broken():
            assert ask("a") == "Old"

        def test_broken():
            pass

        def test_before_long():
            assert ask("a") == "Old"

        def test_long():
            assert [ask(text) for text in "abc"] == ["A", "B", "C"]
        """,
    )
    for test in ("editing", "edited", "deleted", "before_broken", "before_long"):
        write_recording(pytester, f"test_{test}", ("a", "Old"))
    write_recording(pytester, "test_broken", ("a", "A, typo: 1"))
    write_recording(pytester, "test_long", *zip("abc", "ABC", strict=True))
    result = project()
    result.assert_outcomes(passed=5, failed=1, errors=1, warnings=0)
    result.stdout.fnmatch_lines(
        [
            "relay: *test_broken.yaml, line 3: `typo` is not known here*",
            "relay: there is no recording flows/test_it/test_deleted.yaml.",
        ]
    )


@pytest.mark.slow
def test_a_kept_connection_survives_a_cut_a_dropped_reply_and_a_fork(project, pytester, upstream):
    upstream.model = lambda context: [said("Yes.")]
    pytester.makepyfile(
        test_it="""
        import os, httpx2, pytest

        def ask(relay, text):
            body = {"model": "m", "input": text, "stream": True}
            return httpx2.stream("POST", relay.base_url + "/responses", json=body)

        def port_of_answered(relay, text):
            with ask(relay, text) as reply:
                port = reply.extensions["network_stream"].get_extra_info("client_addr")[1]
                assert b"response.completed" in reply.read()
            return port

        def test(relay):
            relay.inject("3:cut")
            assert port_of_answered(relay, "a") == port_of_answered(relay, "b")
            with pytest.raises(httpx2.TransportError):
                port_of_answered(relay, "c")
            with ask(relay, "c") as reply:
                next(line for line in reply.iter_lines() if "response.completed" in line)
            ours = port_of_answered(relay, "d")
            if not os.fork():
                os._exit(port_of_answered(relay, "e") == ours)
            assert os.wait()[1] == 0
            assert port_of_answered(relay, "f") == ours
        """
    )
    for mode in ("once", "none"):
        project(f"--relay-mode={mode}", "-Werror::ResourceWarning").assert_outcomes(passed=1)
    assert [call.body["input"] for call in upstream.calls] == list("abcdef")


def test_a_miss_during_teardown_is_an_error_also_after_a_failure(project, pytester):
    pytester.makepyfile(
        agent=AGENT,
        test_it="""
        import pytest
        from agent import ask

        @pytest.fixture
        def late(relay):
            yield
            ask("late")

        @pytest.mark.parametrize("passes", [True, False])
        def test(late, passes):
            assert passes
        """,
    )
    result = project()
    result.assert_outcomes(passed=1, failed=1, errors=2)
    result.stdout.fnmatch_lines(["relay: there is no recording*"] * 2)


@pytest.mark.slow
def test_options_of_the_wrong_type_fail_only_the_tests_that_use_the_relay(project, pytester, noted):
    (pytester.path / "pytest.toml").write_text("[pytest]\nrelay_options = 3\n")
    assert project("--collect-only").ret == 0
    project().assert_outcomes(passed=1, errors=1)


def test_a_warning_about_a_recording_goes_to_its_own_test(project, pytester):
    pytester.makepyfile(
        agent=AGENT,
        test_it="""
        from agent import ask

        def test_first(relay):
            assert ask("a") == "A"

        def test_cut(relay):
            assert ask("a") == "Press the"
        """,
    )
    write_recording(pytester, "test_first", ("a", "A"))
    write_recording(pytester, "test_cut").write_text(
        "format: 2\nturns:\n- settings: {model: m}\n  input: a\n  reply: Press the # key\n"
    )
    result = project()
    result.assert_outcomes(passed=2, warnings=1)
    result.stdout.fnmatch_lines(["test_it.py::test_cut", "*test_cut.yaml, line 5: YAML ends*"])


def test_a_miss_that_a_fixture_swallowed_fails_its_test(project, pytester):
    pytester.makepyfile(
        agent=AGENT,
        test_it="""
        import contextlib, pytest
        from agent import ask

        @pytest.fixture
        def careless(relay):
            with contextlib.suppress(Exception):
                ask("b")

        def test_it(careless):
            assert ask("a") == "A"
        """,
    )
    write_recording(pytester, "test_it", ("a", "A"))
    result = project()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(['*is "b", recorded as "a".'])

"""The routes of a suite, as a test runner meets them."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest
from websockets.sync.client import connect

from responses_relay.portable import VERSION
from responses_relay.recording import files
from tests.cli import PROGRAM, User
from tests.harness.upstream import Upstream, failing, said


class Runner:
    def __init__(self, folder, upstream, started):
        self.folder, self.upstream, self.started = folder, upstream, started
        headers = {"authorization": f"Bearer {started['secret']}"}
        self.routes = httpx2.Client(base_url=started["url"], headers=headers, trust_env=False)
        self.client = httpx2.Client(trust_env=False)

    def begin(self, name, mode="none", **more):
        return self.routes.post("/tests", json={"name": name, "mode": mode, **more}).json()

    def ask(self, test, text):
        body = {"model": "m", "input": text}
        reply = self.client.post(f"{test['base_url']}/responses", json=body)
        return reply.json()["output"][0]["content"][0]["text"] if reply.is_success else reply

    def end(self, test, passed=True):
        return self.routes.post(f"/tests/{test['id']}/end", json={"passed": passed}).json()

    def run(self, name, mode, *texts):
        test = self.begin(name, mode)
        answers = [self.ask(test, text) for text in texts]
        return answers, self.end(test)

    def asked(self, name):
        return [flow.request.json()["input"] for flow in files.read(self.folder / name)]


@contextmanager
def serving(folder, authority, *options):
    user = User(folder, authority)
    with Upstream() as upstream:
        words = ["suite", "flows", f"--upstream={upstream.url}/v1", f"--set=confdir={authority}"]
        with subprocess.Popen(
            [*PROGRAM, *words, *options],
            cwd=user.folder,
            env=user.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=(user.folder / "log").open("w"),
        ) as relay:
            runner = Runner(user.folder / "flows", upstream, json.loads(relay.stdout.readline()))
            with runner.routes, runner.client:
                yield runner
            assert relay.communicate(timeout=30)[0] == b""
    log = (user.folder / "log").read_text()
    assert (relay.returncode, list(user.temporary.iterdir())) == (0, [])
    assert "Traceback" not in log and runner.started["secret"] not in log


@pytest.fixture(scope="module")
def served(tmp_path_factory, authority):
    with serving(tmp_path_factory.mktemp("runner"), authority) as runner:
        yield runner


@pytest.fixture
def runner(served):
    served.upstream.calls.clear()
    served.upstream.tamper = lambda call, events: events
    served.upstream.model = lambda context: [said(context[-1]["content"].upper())]
    return served


def test_tests_side_by_side_each_have_their_own_mode_faults_and_recording(runner):
    runner.run("old", "once", "same")
    runner.upstream.model = lambda context: [said("Live.")]
    old, missing = runner.begin("old"), runner.begin("missing")
    new = [runner.begin(f"new{number}", "once", folder="in/here") for number in range(8)]
    runner.routes.post(f"/tests/{new[0]['id']}/faults", json={"faults": ["1:429"]})
    with ThreadPoolExecutor(10) as pool:
        answers = list(pool.map(lambda test: runner.ask(test, "same"), [old, missing, *new]))
    statuses = [getattr(answer, "status_code", answer) for answer in answers]
    assert statuses == ["SAME", 400, 429, *["Live."] * 7]
    for number, test in enumerate(new):
        runner.ask(test, str(number))
    sent = runner.routes.get(f"/tests/{new[0]['id']}/exchanges").json()["exchanges"]
    assert [(one["request"]["input"], one["status"]) for one in sent] == [("same", 429), ("0", 200)]
    assert [len(runner.end(test)["misses"]) for test in (old, missing)] == [0, 1]
    written = [runner.end(test, passed=test is not new[7])["written"] for test in new]
    assert written == [True] * 7 + [False]
    assert [runner.asked(f"in/here/new{n}.yaml") for n in (0, 6)] == [["0"], ["same", "6"]]
    assert not (runner.folder / "in/here/new7.yaml").exists()
    assert {call.request.path for call in runner.upstream.calls} == {"/v1/responses"}


def test_sockets_side_by_side_keep_to_their_tests(runner):
    def talk(mode):
        tests = [runner.begin(f"socket-{name}", mode) for name in "ab"]
        urls = [f"{test['base_url'].replace('http', 'ws')}/responses" for test in tests]
        with connect(urls[0], proxy=None) as a, connect(urls[1], proxy=None) as b:
            for socket, text in ((a, "a"), (b, "b")):
                socket.send(json.dumps({"type": "response.create", "model": "m", "input": text}))
            for socket, text in ((a, "A"), (b, "B")):
                assert text in next(one for one in socket if "response.completed" in one)
            ends = [runner.end(test) for test in tests]
            a.send(json.dumps({"type": "response.create", "model": "m", "input": "late"}))
            assert json.loads(a.recv())["type"] == "error"
        return [(end["written"], end["misses"], end["unused"]) for end in ends]

    assert talk("once") == [(True, [], None)] * 2
    assert talk("none") == [(False, [], None)] * 2
    assert len(runner.upstream.calls) == 2


def test_one_tests_failure_does_not_stop_anothers_request_as_a_retry(runner):
    one, other = runner.begin("fails", "once"), runner.begin("goes on", "once")
    runner.upstream.tamper = failing()
    body = {"model": "m", "input": "again", "stream": True}
    statuses = [
        runner.client.post(f"{test['base_url']}/responses", json=body).status_code
        for test in (one, other, one)
    ]
    assert (statuses, len(runner.upstream.calls)) == ([200, 200, 400], 2)
    assert not any(runner.end(test, passed=False)["written"] for test in (one, other))


def test_a_request_beyond_its_recorded_count_misses_and_is_added_by_new(runner):
    runner.run("count", "once", "a")
    answers, end = runner.run("count", "none", "a", "a")
    assert (answers[0], answers[1].status_code, len(end["misses"])) == ("A", 400, 1)
    assert runner.run("count", "new", "a", "a")[1]["written"]
    assert (runner.asked("count.yaml"), len(runner.upstream.calls)) == (["a", "a"], 2)
    assert "1 recorded reply was not used" in runner.run("count", "none", "a")[1]["unused"]


def test_rewrite_leaves_a_file_untouched_unless_the_run_differs(runner):
    runner.run("steady", "once", "a")
    file = runner.folder / "steady.yaml"
    before = (file.read_bytes(), file.stat().st_ino, file.stat().st_mtime_ns)
    assert not runner.run("steady", "rewrite", "a")[1]["written"]
    assert (file.read_bytes(), file.stat().st_ino, file.stat().st_mtime_ns) == before
    runner.upstream.model = lambda context: [said("Otherwise.")]
    assert runner.run("steady", "rewrite", "a")[1]["written"]
    assert runner.run("steady", "none", "a")[0] == ["Otherwise."]


def test_names_that_differ_only_in_case_get_files_that_differ_in_more(runner):
    names = ["case[Yes]", "case[yes]", "case[YES]"]
    tests = [runner.begin(name, "once") for name in names]
    for test, text in zip(tests, "abc", strict=True):
        runner.ask(test, text)
    paths = [runner.end(test)["recording"] for test in tests]
    assert len({path.lower() for path in paths}) == 3
    assert paths[0] == str(runner.folder / "case[Yes].yaml")
    assert [runner.run(n, "none", t)[0] for n, t in zip(names, "abc", strict=True)] == [
        ["A"],
        ["B"],
        ["C"],
    ]
    (runner.folder / paths[1]).rename(runner.folder / "case[yes].yaml")  # As the last release had.
    assert runner.run("case[yes]", "none", "b")[0] == ["B"]


def test_a_request_of_no_running_test_goes_nowhere(runner):
    test = runner.begin("ended", "once")
    runner.end(test)
    shared = {"base_url": runner.started["url"].replace("/_relay/suite", "/v1")}
    for address in (test, shared):
        assert runner.ask(address, "a").json()["error"]["code"] == "no_test"
    assert runner.end(test)["error"]["code"] == "no_test"
    assert runner.upstream.calls == []


def test_no_other_addon_sees_a_call_to_a_route(tmp_path, authority):
    with serving(tmp_path, authority, "--set=save_stream_file=saved.flows") as runner:
        runner.run("seen", "once", "hello")
    saved = files.read(runner.folder.parent / "saved.flows")
    assert [flow.request.path for flow in saved] == ["/v1/responses"]


def test_the_routes_take_only_the_secret(runner):
    assert runner.started["version"] == VERSION
    for given in ("", "Bearer", "Bearer wrong", runner.started["secret"]):
        reply = runner.routes.post("/tests", json={"name": "a"}, headers={"authorization": given})
        assert reply.status_code == 401


def test_no_file_outside_the_suites_folder_is_touched(runner):
    outside = runner.folder.with_name("outside")
    outside.mkdir()
    (outside / "mine.yaml").write_text("Mine.")
    runner.folder.mkdir(exist_ok=True)
    (runner.folder / "link").symlink_to(outside)
    (runner.folder / "linked.yaml").symlink_to(outside / "mine.yaml")
    (runner.folder / "dangling.yaml").symlink_to(outside / "new.yaml")
    places = [("mine", folder) for folder in ("../outside", str(outside), "link", "a\0")]
    for name, folder in (*places, ("linked", ""), ("dangling", "")):
        refusal = runner.begin(name, "rewrite", folder=folder)["error"]["message"]
        assert "is not inside the suite's folder" in refusal
    _, end = runner.run("../outside/mine", "rewrite", "a")
    assert end["recording"].startswith(f"{runner.folder}/.._outside_mine-")
    assert [file.read_text() for file in outside.iterdir()] == ["Mine."]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("[]", "must be a JSON object"),
        ("{}", "name takes text"),
        ('{"name": ""}', "must not be empty"),
        ('{"name": "a", "mode": "all"}', "mode takes one of none, once"),
        ('{"name": "a", "shared": 1}', "shared takes true or false"),
        ('{"name": "a", "mdoe": "once"}', "not 'mdoe'"),
        (json.dumps({"name": "a", "mode": "once", "folder": "x" * 300}), "too long"),
    ],
)
def test_a_wrong_call_is_told_its_mistake(runner, body, cause):
    reply = runner.routes.post("/tests", content=body)
    assert (reply.status_code, cause in reply.json()["error"]["message"]) == (400, True)


def test_two_running_tests_cannot_record_one_file(runner):
    first = runner.begin("twin", "once")
    assert "Give each its own name" in runner.begin("twin", "once")["error"]["message"]
    refusal = runner.routes.post(f"/tests/{first['id']}/faults", json={"faults": 3})
    assert "a list of texts" in refusal.text
    runner.end(first)


def test_another_relay_has_no_such_routes(start, upstream):
    reply = httpx2.post(f"{start().url}/_relay/suite/tests", json={"name": "a"}, trust_env=False)
    assert (reply.status_code, upstream.calls) == (404, [])


def test_a_wrong_guess_at_the_next_test_changes_nothing(runner):
    runner.run("guessed", "once", "a")
    runner.run("actual", "once", "b")
    for guess in ({"next_name": "guessed"}, {"next_name": "a", "next_folder": "../outside"}):
        test = runner.begin("actual", **guess)
        assert (runner.ask(test, "b"), runner.end(test)["misses"]) == ("B", [])


@pytest.mark.parametrize(("line", "status"), [("", 0), ("[]\n", 1), ('{"folder": "a"}\n', 1)])
def test_a_relay_that_waits_for_its_folder_ends_without_one(tmp_path, line, status):
    done = subprocess.run(
        [*PROGRAM, "suite", "-"], cwd=tmp_path, input=line, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (status, "")
    assert ("stdin takes a line of JSON" in done.stdout) == bool(line)

"""What replay sets aside and what it rewrites, and which of two loops a request belongs to."""

import json
from itertools import permutations

import pytest

from responses_relay.api import credentials
from responses_relay.recording.parsed_request import ParsedRequest
from responses_relay.replay.matching import Match, Matcher
from responses_relay.replay.renaming import Renaming
from tests.harness.upstream import called, result, said, user


def asking(*items, secrets=(), **fields):
    return ParsedRequest("POST /v1/responses", {"input": list(items), **fields}, secrets)


def matcher_of(recorded, in_order=False):
    """`recorded` has each request under the id of its reply."""
    matcher = Matcher(recorded.__getitem__, (), in_order)
    for name, asked in recorded.items():
        matcher.add(name, asked, name)
    matcher.end_recording()
    return matcher


def served(matcher, asked):
    found = matcher.match(asked)
    if isinstance(found, Match):
        return found.source
    return None


def matches(recorded, live):
    return served(matcher_of({"hit": recorded}), live) == "hit"


def place(directory):
    return user(f"<environment_context>\n  <cwd>{directory}</cwd>\n</environment_context>")


def test_a_new_days_context_with_no_directory_keeps_the_earlier_one():
    tags = "".join(f"<entry><path>/a/{number}</path></entry>" for number in range(5000))

    def asked(directory, day):
        date = f"<current_date>{day}</current_date>"
        later = user(f"<environment_context>\n  {date}\n  {tags}\n</environment_context>")
        return asking(place(directory), later, user(f"See {directory}/a."))

    found = matcher_of({"hit": asked("/srv/a", "2027-01-01")}).match(asked("/srv/b", "2027-01-02"))
    assert found.renaming.apply("/srv/a/c") == "/srv/b/c"


def test_a_name_in_a_header_is_compared_as_text():
    secrets = credentials.secrets("", [("openai-project", "harbour-systems")], frozenset(), b"")
    live = asking(user("See harbour-systems."), secrets=secrets)
    assert matches(asking(user("See harbour-systems.")), live)
    assert not matches(asking(user("See tide-systems.")), live)
    # An earlier release replaced the name when it recorded.
    assert matches(asking(user("See redacted-0123456789abcdef.")), live)


PATHS = [
    "/app",
    "cd /app && cat /app/a.txt >/app/b 2>/app/c",
    'open("/app/a.txt")',
    "PATH=$PATH:/app/bin:/app/sbin",
    "${ROOT:-/app}/a",
    "gcc -I/app/include --out=/app/a",
    "*** Add File: /app/a\n+/app/b\n-/app/c",
    "file:///app/a.html sqlite:////app/a.db",
    "[a.py](/app/a.py:3), `/app/a.py`, **/app/a.py** and (/app/).",
    "<path>/app/a</path>",
    "curl -d @/app/a.json -F f=@/app/a.png",
    "\x1b[1m/app/a.py",
    '{"dirs":["/app","/app/a"]}',
]
NOT_PATHS = [
    'import nav from "@/app/nav"',
    "Import it from @/app/nav, ~/app/nav, #/app/nav or $/app/nav.",
    "./app ../app src/app a-/app c++/app [id]/app (shop)/app",
    '${ROOT}/app $(pwd)/app "$HOME"/app %s/app {{ base }}/app <rootDir>/app',
    "**/app/*.ts */app",
    "https://app/a //app/a https://a.example/app http://[::1]/app http://a:80/app",
    "https://a.example/login?next=/app/a https://a.example/#!/app",
    '<a href="/app/a">, <Link to="/app">, <img src="/app/a.png"> and </app>',
    'fetch("/app/a"); router.push(\'/app\'); @site.route("/app"); url(/app/a.png)',
    "GET /app/a HTTP/1.1",
    'base + "/app"',
    'text.replace(/app/g, "")',
    "docker run -v .:/app a; scp a me@host:/app; C:/app",
    "/apple /app.js /app-2 /app@2x.png",
]


@pytest.mark.parametrize("text", PATHS + NOT_PATHS)
def test_only_a_real_path_is_renamed(text):
    expected = text
    if text in PATHS:
        expected = text.replace("/app", "/srv/b")
    renaming = Renaming({"/app": "/srv/b"})
    assert renaming.apply(text) == expected
    assert json.loads(renaming.apply(json.dumps(text))) == expected
    slashed = json.dumps(text).replace("/", "\\/")
    assert json.loads(renaming.apply(slashed)) == expected


def test_a_subagent_of_a_job_that_was_recorded_in_root_keeps_its_name():
    call = '{"target": "/root/first", "message": "Read /root/a.", "a": {"target": "/root/a.txt"}}'
    assert Renaming({"/root": "/b"}).apply(call) == call.replace("/root/a", "/b/a")


def test_a_long_directory_is_no_route():
    assert Renaming({"/srv/a": "/b"}).apply('fetch("/srv/a/c")') == 'fetch("/b/c")'


@pytest.mark.parametrize("text", ['"@/app/nav"', "WORKDIR /app"])
@pytest.mark.parametrize(("old", "new"), [("/app", "/srv/b"), ("/srv/b", "/app")])
def test_a_file_that_names_a_directory_reads_the_same_anywhere(text, old, new):
    def asked(directory):
        return asking(place(directory), user(f"{directory}/a has {text}"))

    assert matches(asked(old), asked(new))


def returned(name, output):
    call = {"type": "function_call", "call_id": "c", "name": name, "arguments": "{}"}
    if name is None:  # The call is in a parent that the upstream holds.
        return asking(result(call, output))
    return asking(call, result(call, output))


HEAD = "Chunk ID: a1\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\n"
RAN = '{"chunk_id":"a1","wall_time_seconds":0.1,"exit_code":0,"output":"%s"}'
CODEX_OUTPUTS = [
    ("exec_command", "Chunk ID: a7\nWall time: 7.0 seconds\nOriginal token count: 7\nOutput:\nok"),
    ("write_stdin", "Chunk ID: a7\nWall time: 7 seconds\nProcess running with session ID 7\n"),
    ("apply_patch", "Exit code: 0\nWall time: 0.7 seconds\nOutput:\nok"),
    ("exec", "Script completed\nWall time 0.7 seconds\nOutput:\n"),
    ("exec", '[{"chunk_id":"a7","wall_time_seconds":7e-6,"session_id":7,"output":""}]'),
    ("exec", '{\n  "chunk_id": "a7",\n  "wall_time_seconds": 0.7,\n  "output": ""\n}'),
    ("shell", '{"output":"ok","metadata":{"exit_code":0,"duration_seconds":0.7}}'),
    ("send_input", '{"submission_id":"01a2b1d6-95c7-7db1-952b-000000000007"}'),
    ("mcp__tides__next", "Wall time: 0.7 seconds\nOutput:\nok"),
    (None, "Chunk ID: a7\nWall time: 7.0 seconds\nOutput:\nok"),
]
OTHER_OUTPUTS = [
    ("search", '{"chunk_id":"a7","text":"Tides."}'),
    ("search", '{"chunk_id":"a7","wall_time_seconds":0.1,"text":"Tides."}'),
    ("search", "Chunk ID: a7\nWall time: 0.1 seconds\nOutput:\nTides."),
    ("time_it", "Wall time: 0.7 seconds\nOutput:\nok"),
    ("run", '{"exit_code": 0, "duration_seconds": 0.7}'),
    (None, '{"chunk_id":"a7","session_id":1}'),
    (None, "Chunk ID: a7\nTides."),
    ("exec", '{"chunk_id":"a7","text":"Tides."}'),
    ("exec", RAN % r"{\"chunk_id\":\"a7\",\"wall_time_seconds\":1}"),
    ("exec_command", HEAD + "Chunk ID: a7\nWall time: 7 seconds\n"),
    ("exec_command", HEAD + '{"chunk_id":"a7","wall_time_seconds":1}'),
    ("mcp__docs__search", 'Wall time: 0.1 seconds\nOutput:\n{"chunk_id":"a7"}'),
]


@pytest.mark.parametrize(("name", "output"), CODEX_OUTPUTS + OTHER_OUTPUTS)
def test_volatile_text_is_set_aside_only_where_codex_wrote_it(name, output):
    is_hit = matches(returned(name, output), returned(name, output.replace("7", "8")))
    assert is_hit == ((name, output) in CODEX_OUTPUTS)


def test_a_call_of_an_earlier_request_does_not_name_the_tool_of_this_one():
    output = "Chunk ID: a7\nWall time: 7 seconds\nOutput:\n"
    matcher = matcher_of({name: returned(name, output) for name in ("search", None)})
    assert served(matcher, returned("search", output)) == "search"
    assert isinstance(matcher.match(returned(None, output.replace("7", "8"))), Match)


def agent(number):
    return f"01a2b1d6-95c7-7db1-952b-{number:012}"


def spawning(*numbers):
    items = []
    for position, number in enumerate(numbers):
        call = {"type": "function_call", "call_id": str(position), "name": "spawn_agent"}
        spawned = {"agent_id": agent(number), "nickname": f"Name {number}"}
        items += [call, result(call, json.dumps(spawned, separators=(",", ":")))]
    return items


def test_a_reply_names_the_live_subagents():
    matcher = matcher_of({"both": asking(*spawning(1, 2)), "later": asking(user("A summary."))})
    for live in (asking(*spawning(4, 3)), asking(user("A summary."))):
        renaming = matcher.match(live).renaming
        assert renaming.apply(f"{agent(1)} {agent(2)}") == f"{agent(4)} {agent(3)}"


def test_subagents_may_be_listed_in_any_order_and_report_at_any_time():
    call = called("wait_agent")
    notice = user("<subagent_notification>\n{}\n</subagent_notification>")

    def waited(statuses):
        named = {agent(number): {"completed": text} for number, text in statuses.items()}
        return result(call, json.dumps({"status": named}))

    recorded = asking(*spawning(1, 2), call, waited({1: "a", 2: "b"}), notice)
    assert matches(recorded, asking(*spawning(4, 3), notice, call, waited({3: "b", 4: "a"})))
    assert not matches(recorded, asking(*spawning(4, 3), call, waited({3: "b", 4: "c"})))


def test_an_id_that_is_no_subagents_counts():
    assert not matches(*(asking(*spawning(1), user(agent(number))) for number in (2, 3)))


def loop_turn(style, step, noise):
    """The request of a step such as "a2": the second of the loop `a`."""
    loop, number = step[0], int(step[1])
    items = [user("Go.")]
    if style == "shown an example":
        items = [user("Like this?"), said("Yes."), *items]
    for earlier in range(1, number):
        call = called("look") | {"call_id": f"{loop}{earlier}"}
        if style == "talking":
            items += [said(f"I am {loop}." * (earlier == 1) + "Go on."), user(noise)]
        else:
            items += [call, result(call, noise)]
    if style == "chained" and number > 1:
        return asking(user(noise), previous_response_id=f"{loop}{number - 1}")
    return asking(*items, instructions=noise)


@pytest.mark.parametrize("style", ["calling", "talking", "chained", "shown an example"])
@pytest.mark.parametrize(
    ("recorded", "live"),
    list(permutations(["a1 a2 a3 b1 b2 b3", "a1 b1 a2 b2 a3 b3", "a1 b1 b2 b3 a2 a3"], 2)),
)
def test_in_order_loops_that_share_a_prompt_keep_their_own_replies(style, recorded, live):
    matcher = matcher_of({s: loop_turn(style, s, "old") for s in recorded.split()}, in_order=True)
    assert [served(matcher, loop_turn(style, s, "new")) for s in live.split()] == live.split()


@pytest.mark.parametrize("style", ["calling", "talking", "chained"])
def test_in_order_a_loop_that_goes_on_takes_no_reply_of_the_other(style):
    matcher = matcher_of({s: loop_turn(style, s, "old") for s in ("a1", "b1", "b2")}, in_order=True)
    replies = [served(matcher, loop_turn(style, s, "new")) for s in ("a1", "b1", "a2", "b2")]
    assert replies == ["a1", "b1", None, "b2"]


def test_in_order_a_lone_loop_may_rewrite_its_history():
    recorded = {s: loop_turn("calling", s, "old") for s in ("a1", "a2", "a3")}
    matcher = matcher_of(recorded, in_order=True)
    assert [served(matcher, loop_turn("calling", s, "new")) for s in ("b1", "b2", "b3")] == [
        *recorded
    ]

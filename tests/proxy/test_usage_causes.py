"""What a relay notes so that `usage RUN` can explain a run, and what it must never note."""

import json

import pytest
from mitmproxy import ctx, http

from responses_relay.proxy.sinks import usage
from responses_relay.usage.file import source_rows
from tests.harness.caching import PromptCache
from tests.harness.hooks import hooks, request
from tests.harness.noted import PRICE, price_file, printed, rows_of, run_of, total_of
from tests.harness.upstream import JSON, called, result, said, thought, user

TEXT = "sequoia"
"""It stands in every place that holds the words of a user, a model, a tool or a server."""
TOOLS = [
    {"type": "function", "name": name, "description": f"{TEXT} does it. " * 200}
    for name in ("shell", "never_used")
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "usage.sqlite"


class Thread:
    """A conversation with an upstream that has a prompt cache."""

    def __init__(self, relay, name="thread-1", headers=None, **fields):
        self.items = []
        self.fields = {"model": "gpt-5.5", "instructions": f"Be {TEXT}. " * 500, **fields}
        self._relay = relay
        self._headers = {"authorization": f"Bearer sk-{TEXT}-0123456789", "thread-id": name}
        self._headers |= headers or {}
        self._cache = PromptCache()
        self._replies = 0

    async def send(self, status, answer, **fields):
        body = json.dumps({**self.fields, "input": self.items, **fields})
        asked = request("POST", "https://api.openai.com/v1/responses", body, **self._headers)
        await self._relay.send(asked, http.Response.make(status, json.dumps(answer), JSON))

    async def turn(self, *new, output=None, is_delta=False, **answer):
        self.items += new
        output = output or [said(f"It is {TEXT}.")]
        counts = self._cache.usage(self.fields, self.items, output)
        delta = {"input": new, "previous_response_id": f"resp_{self._replies}"} if is_delta else {}
        self._replies += 1
        reply = {"id": f"resp_{self._replies}", "status": "completed", "output": output}
        await self.send(200, reply | {"usage": counts} | answer, **delta)
        self.items += output


async def wasteful_job(relay, **fields):
    """A large output in turn 2, a loop from turn 3, and changed instructions in turn 8."""
    thread = Thread(relay, tools=TOOLS, prompt_cache_key=f"About {TEXT}", **fields)
    new = user(f"Find {TEXT}.")
    for output in [f"{TEXT} grows tall\n" * 3000, *[f"No {TEXT}."] * 6]:
        call = called("shell", cmd=f"cat {TEXT}-{len(output)}")
        await thread.turn(new, output=[thought(TEXT), call])
        new = result(call, output)
    thread.fields["instructions"] = f"Now be another {TEXT}. " * 300
    await thread.turn(new)
    return thread


def leave():
    ctx.master.addons.get("relay").usage.close()


async def test_a_run_is_explained_and_no_text_is_kept(file):
    with hooks(relay_usage=str(file)) as relay:
        thread = await wasteful_job(relay, metadata={TEXT: TEXT}, user=TEXT)
        await thread.send(400, {"error": {"code": "bad_input", "message": f"Bad {TEXT}."}})
        await thread.send(500, {"error": {"code": f"Bad {TEXT}", "type": f"{TEXT}!"}})
        await thread.turn(status="incomplete", incomplete_details={"reason": TEXT})
        child = Thread(relay, f"About {TEXT}", {"x-codex-parent-thread-id": "thread-1"})
        await child.turn(user(TEXT))
        leave()
    kept = b"".join(one.read_bytes() for one in file.parent.glob(f"{file.name}*"))
    assert (b"shell" in kept, TEXT.encode() in kept) == (True, False)

    found = run_of(file, "last")
    main, subagent = found["conversations"]
    assert (main["id"], main["turns"], subagent["parent"]) == ("thread-1", 11, "thread-1")
    assert sum(one["input_tokens"] for one in found["sources"]) == found["total"]["input_tokens"]
    assert sum(one["cost"] for one in found["sources"]) == pytest.approx(
        found["total"]["input_cost"]
    )
    assert found["total"]["output_cost"] == pytest.approx(found["total"]["output_tokens"] * 30e-6)
    (large,) = main["large_outputs"]
    assert (large["name"], large["turn"], large["item"]) == ("shell", 2, 4)
    assert large["tokens"] == pytest.approx(15_000, rel=0.1)
    (broken,) = main["breaks"]
    assert (broken["turn"], broken["cause"]) == (8, "instructions")
    assert broken["cost"] == pytest.approx(broken["lost_tokens"] * 4.5e-6)
    assert [one["kind"] for one in main["findings"]] == ["loop", "unused_tools"]
    assert main["findings"][1]["reason"].endswith("never called: never_used")
    assert main["failures"] == [
        {"turn": 9, "outcome": "failed", "why": "HTTP 400", "error_code": "bad_input"},
        {"turn": 10, "outcome": "failed", "why": "HTTP 500", "error_code": None},
    ]
    text = printed("--file", file, "last")
    for line in (
        f"item 4 in turn 2 of thread-1, ${large['cost']:.4f}: shell",
        f"turn 8 of thread-1, ${broken['cost']:.4f}: instructions (the instructions changed)",
        f"loop from turn 3 of thread-1, ${main['findings'][0]['cost']:.4f}: the same call to shell",
        "turn 9 of thread-1: failed (HTTP 400: bad_input)",
    ):
        assert line in text


def costs_in(value, path=""):
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from costs_in(member, f"{path}/{key}")
    elif path.endswith(("cost", "fees", "unpriced_turns", "replies")):
        yield path, value


@pytest.mark.parametrize("priced_name", ["mine", "mine-0331"])
async def test_late_prices_give_what_the_relay_would_have_noted(tmp_path, priced_name):
    price = PRICE | {"cache_write_mtok": 15, "web_searches_kcount": 7}
    prices = price_file(tmp_path, {priced_name: price})
    written = {"cache_write_tokens": 500, "cache_write_tokens_details": {"ttl_12h_tokens": 200}}
    counts = {"input_tokens": 2000, "output_tokens": 9, "input_tokens_details": written}
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}

    async def noted(name, **options):
        with hooks(relay_usage=str(tmp_path / name), **options) as relay:
            await wasteful_job(relay, model=priced_name)
            other = Thread(relay, "thread-2", model="mine")
            await other.turn(user("Hi."), output=[search], model="mine-0331", usage=counts)
            await other.turn(user("Hi."), model="mine-0331", status="incomplete", usage=None)
            leave()
        return tmp_path / name

    early = await noted("early", relay_prices=str(prices))
    late = await noted("late")
    assert (run_of(late, "last")["total"]["cost"], total_of(late)["priced_cost"]) == (None, 0)
    expected = dict(costs_in([run_of(early, "last"), total_of(early)]))
    priced = [run_of(late, "last", "--prices", prices), total_of(late, "--prices", prices)]
    assert dict(costs_in(priced)) == pytest.approx(expected, abs=5e-5)
    assert None not in expected.values()


async def test_estimates_fees_and_what_is_left_out_are_kept_as_the_relay_had_them(file):
    hosted = [
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {"type": "code_interpreter_call", "id": "ci_1", "status": "completed"},
    ]
    with hooks(relay_usage=str(file)) as relay:
        thread = Thread(relay)
        new = user("Go.")
        for _ in range(5):
            call = called("shell", cmd="ls")
            await thread.turn(new, output=[call], usage=None)
            new = result(call, "Nothing.")
        await thread.turn(new, user("Search."), output=hosted)
        leave()
        counts = ctx.master.addons.get("relay").reports.counts
    expected = counts.prices.cost(counts.totals.tally.charges).plain()
    found = run_of(file, "last")
    (lacking,) = expected.pop("left_out")
    assert {key: found["total"][key] for key in expected} == pytest.approx(expected)
    assert (expected["fees"], expected["estimated_replies"]) == (0.01, 5)
    assert found["total"]["left_out"] == total_of(file)["left_out"] == [lacking]
    assert found["sources_are_partial"]

    text = printed("--file", file, "last")
    assert "cost     at least about $" in text and "1 call of code_interpreter" in text
    assert "loop from turn 2, about $" in text
    table = printed("--file", file)
    assert f"~${expected['priced_cost']:.4f}+" in table
    assert "1 call of code_interpreter" in table and "$0.0100 of fees" in table


async def test_a_run_in_which_every_turn_failed_says_so(file):
    with hooks(relay_usage=str(file)) as relay:
        thread = Thread(relay)
        for number in range(3):
            thread.items = [user(f"Try {number}.")]
            await thread.send(401, {"error": {"code": "invalid_api_key", "message": "No."}})
        leave()
    text = printed("--file", file, "last")
    assert "nothing was billed" in text
    assert "turns 1, 2, 3: failed (HTTP 401: invalid_api_key)" in text


async def test_late_prices_change_no_cost_that_was_known(file, tmp_path):
    with hooks(relay_usage=str(file)) as relay:
        thread = await wasteful_job(relay)
        await thread.turn(user("Hi."), output=[{"type": "code_interpreter_call", "id": "ci_1"}])
        leave()
    prices = price_file(tmp_path, {"gpt-5.5": PRICE})
    assert run_of(file, "last", "--prices", prices) == run_of(file, "last")
    assert total_of(file, "--prices", prices) == total_of(file)


async def test_a_break_that_a_later_hit_confirms_has_its_own_turn_and_cost(file):
    with hooks(relay_usage=str(file)) as relay:
        thread = Thread(relay)
        await thread.turn(user("One."))
        thread.fields["instructions"] = "Other. " * 1000
        await thread.turn(user("Two."))
        await thread.turn(user("Three."))
        leave()
    (broken,) = run_of(file, "last")["conversations"][0]["breaks"]
    assert (broken["turn"], broken["cost"]) == (2, pytest.approx(broken["lost_tokens"] * 4.5e-6))


async def test_input_that_could_not_wait_with_its_text_is_counted_and_called_unsplit(
    file, monkeypatch
):
    monkeypatch.setattr(usage, "GATHER_SECONDS", 60)
    with hooks(relay_usage=str(file)) as relay:
        thread = Thread(relay)
        await thread.turn(user("One."))
        monkeypatch.setattr(usage, "MOST_GATHERED_BYTES", 100)
        await thread.turn(user("Two."))
        leave()
    found = run_of(file, "last")
    split = sum(one["input_tokens"] for one in found["sources"])
    assert 0 < found["unsplit_input_tokens"] == found["total"]["input_tokens"] - split
    assert (found["total"]["turns"], found["sources_are_partial"]) == (2, True)
    assert "not split by source" in printed("--file", file, "last")


async def test_a_forgotten_ledger_loses_no_tokens(file, monkeypatch):
    monkeypatch.setattr(source_rows, "BUDGET", 1)
    with hooks(relay_usage=str(file)) as relay:
        await wasteful_job(relay)
        leave()
    found = run_of(file, "last")
    assert (found["unsplit_input_tokens"], found["sources"][0]["kind"]) == (0, "tool_output")
    assert len(found["conversations"][0]["large_outputs"]) == 1


def context(directory=None):
    cwd = f"\n  <cwd>{directory}</cwd>" if directory else ""
    return f"<environment_context>{cwd}\n  <shell>bash</shell>\n</environment_context>"


def turns_by_project(file):
    return {key: one["turns"] for key, one in rows_of(file, "--by", "project").items()}


@pytest.mark.parametrize("is_delta", [False, True])
async def test_a_conversation_keeps_its_clients_project_until_it_moves(file, tmp_path, is_delta):
    (tmp_path / "repo/.git").mkdir(parents=True)
    (tmp_path / "repo/.git/HEAD").touch()
    (tmp_path / "repo/src").mkdir()
    with hooks(relay_usage=str(file)) as relay:
        thread = Thread(relay)
        await thread.turn(user(context(tmp_path / "repo/src")), user("Go."))
        await Thread(relay, "thread-2").turn(user("Go."))
        await thread.turn(user("Go on."), is_delta=is_delta)
        await thread.turn(user(context()), is_delta=is_delta)
        await thread.turn(user(context("/far/R&amp;D/")), is_delta=is_delta)
        await thread.turn(user("Go on."), is_delta=is_delta)
        leave()
    assert turns_by_project(file) == {f"{tmp_path}/repo": 3, "/far/R&D": 2, "unknown": 1}


async def test_a_warm_up_is_of_the_project_that_the_next_turn_names(file):
    with hooks(relay_usage=str(file)) as relay:
        thread = Thread(relay, generate=False)
        await thread.turn()
        await Thread(relay, "thread-2", generate=False).turn()
        del thread.fields["generate"]
        await thread.turn(user(context("/far")), is_delta=True)
        leave()
    assert turns_by_project(file) == {"/far": 2, "unknown": 1}


@pytest.mark.parametrize(
    ("item", "project"),
    [
        (user(context(r"C:\Users\me")), r"C:\Users\me"),
        ({"role": "system", "content": "Hi.\n<env>\n  Working directory: /far\n</env>"}, "/far"),
        (user(f"Why does it say {context('/quoted')}?"), "unknown"),
        (user("<env>Working directory: /quoted"), "unknown"),
        (result(called("shell"), context("/quoted")), "unknown"),
        ({"role": "tool", "content": context("/quoted")}, "unknown"),
        (user(context("some words")), "unknown"),
        (user(context(".")), "unknown"),
        (user(context("/" + "long" * 300)), "unknown"),
    ],
)
async def test_only_the_clients_own_word_gives_a_project(file, item, project):
    with hooks(relay_usage=str(file)) as relay:
        await Thread(relay).turn(item)
        leave()
    assert turns_by_project(file) == {project: 1}

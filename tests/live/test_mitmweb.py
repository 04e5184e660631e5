import json
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from mitmproxy import io

from tests.harness import chromium, clients, processes
from tests.harness.caching import PromptCache
from tests.harness.clients import Conversation, SocketConversation
from tests.harness.server import RESET, Reply
from tests.harness.upstream import JSON, called, failing, result, said, tool_loop, user

XSRF = {"cookie": "_mitmproxy_xsrf=abcd", "x-xsrftoken": "abcd"}  # As the page would send.


@pytest.fixture
def web(start):
    port = processes.free_port()
    relay = start(
        program=[processes.BIN / "mitmweb"],
        web_port=port,
        web_open_browser=False,
        web_password="look",
    )
    relay.until(lambda: processes.listens(port))
    return relay, clients.http(f"http://127.0.0.1:{port}", "look")


def set_options(ui, **options):
    return ui.put("/options", json=options, headers=XSRF)


@pytest.mark.slow
def test_options_change_live_and_a_bad_value_changes_nothing(web, upstream):
    relay, ui = web
    talk = Conversation(clients.http(relay.url))
    talk.say("a")
    assert set_options(ui, relay_store="never", relay_bridge=True).status_code == 200
    talk.say("b")
    assert "relay_store takes" in set_options(ui, relay_store="sometimes").text
    talk.say("c")
    assert [(call.body.get("store"), bool(call.parent)) for call in upstream.calls] == [
        (None, False),
        (False, False),
        (False, True),
    ]
    last = ui.get("/flows").json()[-1]
    assert (last["request"]["port"], "bridged" in last["comment"]) == (upstream.port, True)
    set_options(ui, relay_bridge=False)
    processes.wait_for(lambda: not upstream.sockets)


def value_of(ui, option):
    return ui.get("/options").json()[option]["value"]


@pytest.mark.slow
def test_a_refused_text_cancels_the_change_of_its_own_option_alone(web, upstream, confdir):
    relay, ui = web
    (confdir / "notes").write_text("Mine.")
    assert set_options(ui, relay_store="never").status_code == 200
    for option, good, refused in [
        ("relay_max_request", "6", "6x"),
        ("relay_local_days", 3, None),  # What the page sends for an empty number.
        ("relay_record", "note", "notes"),
        ("relay_state", "sqlite:///note", "sqlite:///notes"),
        ("relay_replay", str(processes.ROOT / "flows" / "agent-loop.flows"), "missing"),
        ("relay_prices", None, "missing"),
    ]:
        before = value_of(ui, option)
        statuses = [set_options(ui, **{option: text}).status_code for text in (good, refused)]
        assert (statuses, value_of(ui, option)) == ([200, 400], before)
    Conversation(clients.http(relay.url)).say("a")
    assert upstream.calls[0].body["store"] is False
    assert not (confdir / "note").exists()


@pytest.mark.slow
def test_a_turn_on_an_open_socket_waits_for_a_change_and_health_does_not(web, upstream):
    relay, ui = web
    with clients.socket(relay.url) as connection:
        talk = SocketConversation(connection)
        talk.say("a")
        set_options(ui, relay_store="always")
        talk.send("b")
        assert clients.http(relay.url).get("/_relay/health").status_code == 200
        set_options(ui, relay_store="never")
        clients.until_final(connection)
    assert [call.body.get("store") for call in upstream.calls] == [None, False]
    assert "store=always" not in relay.log


@pytest.mark.slow
def test_a_turn_in_flight_ends_under_the_options_in_effect(start, upstream, confdir, background):
    port, file, go_on = processes.free_port(), confdir / "a.flows", threading.Event()
    options = {"web_port": port, "web_open_browser": False, "web_password": "look"}
    relay = start(
        program=[processes.BIN / "mitmweb"],
        relay_record=file,
        relay_credential_headers="x-team",
        **options,
    )
    relay.until(lambda: processes.listens(port))
    ui, client = clients.http(f"http://127.0.0.1:{port}", "look"), clients.http(relay.url)
    client.headers["x-team"] = "Zq8Xw3LmT5vB7nK2"
    upstream.tamper = lambda call, events: [go_on, *events]
    asked = background(Conversation(client).say, "a")
    relay.until(lambda: upstream.calls)
    set_options(ui, relay_credential_headers=["x-tea"], relay_record="a.flow")
    go_on.set()
    asked.result()
    relay.stop()
    (flow,) = io.read_flows_from_paths([file])
    assert flow.request.headers["x-team"].startswith("redacted-")


@pytest.mark.slow
def test_a_change_that_fails_as_it_applies_is_undone_and_the_others_hold(web, upstream, confdir):
    relay, ui = web
    set_options(ui, relay_record="a.flows", relay_store="never")
    (confdir / "a.flows").mkdir()
    Conversation(clients.http(relay.url)).say("a")
    assert (value_of(ui, "relay_record"), upstream.calls[0].body["store"]) == (None, False)
    assert "relay_record: cannot write" in relay.log


def test_unloading_the_script_lets_a_waiting_request_go_on(web, upstream, background):
    relay, ui = web
    set_options(ui, relay_record="a.flows")
    asked = background(Conversation(clients.http(relay.url)).say, "a")
    relay.until(lambda: ui.get("/flows").json())
    set_options(ui, scripts=[])
    asked.result()
    # The page's refusals are no longer the relay's to cancel.
    statuses = [set_options(ui, relay_local_days=days).status_code for days in (3, None)]
    assert (statuses, value_of(ui, "relay_local_days")) == ([200, 400], 3)


@pytest.mark.slow
def test_each_turn_on_a_socket_has_a_readable_view(web):
    relay, ui = web
    with clients.socket(relay.url) as connection:
        talk = SocketConversation(connection)
        talk.say("first")
        talk.say("second")
    (flow,) = ui.get("/flows").json()
    views = ui.get(f"/flows/{flow['id']}/messages/content/auto.json").json()
    shown = [view["text"] for view in views if view["view_name"] == "Responses"]
    assert len(shown) == 4
    assert "first turn" in shown[0]
    assert "delta: 1 item" in shown[2]
    assert "30 input tokens (20 cached)" in shown[3]


class Page:
    """mitmweb in Chromium, worked as a person would."""

    def __init__(self, page):
        self.page = page
        self.rows = page.locator(".flow-table tbody tr", has_text="relay:")
        self.view = page.locator(".flow-detail .contentview")

    def open(self, row, tab):
        self.rows.nth(row).click()
        self.page.locator(".flow-detail").get_by_role("link", name=tab, exact=True).click()

    def shows(self, *texts, but_not=None):
        from playwright.sync_api import expect

        for text in texts:
            expect(self.view).to_contain_text(text)
        if but_not:
            expect(self.view).not_to_contain_text(but_not)

    def edit(self, old, new):
        self.view.get_by_role("button", name="Edit").click()
        self.view.locator(".cm-line", has_text=old).first.click()
        lines = self.view.locator(".cm-line").all_text_contents()
        self.page.keyboard.press("Control+a")
        self.page.keyboard.insert_text("\n".join(lines).replace(old, new))
        self.view.get_by_role("button", name="Done").click()

    def press(self, button):
        self.page.get_by_role("button", name=button).first.click()

    def show_all(self, until):
        """Presses "Show more" until this text is there. The button is gone while lines load."""
        more = self.view.get_by_role("button", name="Show more")
        last = self.view.get_by_text(until)
        while True:
            more.or_(last).first.wait_for()
            if last.count():
                return
            more.first.click()

    def saved(self):
        """The flows that File > Save gives."""
        self.page.get_by_text("File", exact=True).click()
        with self.page.expect_download() as download:
            self.page.get_by_text("Save", exact=True).click()
        return io.read_flows_from_paths([download.value.path()])

    def option(self, name):
        if not self.page.locator(".modal-dialog").count():
            self.page.get_by_text("Options", exact=True).first.click()
            self.page.get_by_role("button", name="Edit Options").click()
        return self.page.locator(f"[name={name}]")

    def type(self, name, text, over=True, pause=30):
        field = self.option(name)
        field.press("Control+a" if over else "End")
        for key in text:
            with self.page.expect_response("**/options"):
                field.press(key)
            self.page.wait_for_timeout(pause)

    def search(self, text):
        self.page.get_by_text("Flow List", exact=True).click()
        self.page.get_by_placeholder("Search").fill(text)

    def keep_picture(self, name):
        if folder := os.environ.get("RELAY_PICTURES"):
            self.page.screenshot(path=f"{folder}/{name}.png")


@pytest.fixture(scope="module")
def browser():
    with chromium.launched() as browser:
        yield browser


@pytest.fixture
def page(browser, web):
    _, ui = web
    set_options(ui, web_columns=["path", "method", "status", "time", "comment"])
    with browser.new_page(viewport={"width": 1280, "height": 900}) as page:
        page.set_default_timeout(15_000)
        with page.expect_response("**/flows"):
            page.goto(f"{ui.base_url}/?token=look#/flows")
        yield Page(page)


@pytest.fixture
def background():
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit


def words(count, *then):
    """A `tamper` that sends the first `count` words of the reply, each as an event."""

    def tamper(call, events):
        created, added, delta, *_ = events
        added = added | {"item": added["item"] | {"content": []}}
        pieces = [delta | {"delta": f"{word} "} for word in delta["delta"].split()[:count]]
        rest = (part(events) if callable(part) else [part] for part in then)
        return [created, added, *pieces, *(part for parts in rest for part in parts)]

    return tamper


def ask(relay, *items, **fields):
    return clients.http(relay.url).post("/v1/responses", json={"input": list(items), **fields})


@pytest.mark.browser
def test_an_open_view_follows_a_stream_that_pauses_ends_or_is_cut(web, page, upstream, background):
    relay, _ = web
    upstream.model = lambda context: [said("one two three four five six seven eight nine")]
    # In no case does a byte come between the pause and the outcome.
    cases = [(8, [], RESET, "interrupted"), (9, [lambda events: events[-2:]], b"", "completed")]
    for row, (count, rest, end, outcome) in enumerate(cases):
        go_on = threading.Event()
        upstream.tamper = words(count, 0.1, *rest, go_on, end)
        asked = background(ask, relay, user(f"Count to {count}."), stream=True)
        page.open(row, "Response")
        page.shows("one two three four five six seven eight", "in progress")
        page.keep_picture("paused")
        go_on.set()
        page.shows(outcome, "seven eight", but_not="in progress")
        asked.exception()


@pytest.mark.browser
def test_a_request_is_told_truly_in_flight_edited_and_replayed(web, page, upstream, background):
    relay, ui = web
    talk, go_on = Conversation(clients.http(relay.url)), threading.Event()
    talk.say("first words")
    upstream.tamper = lambda call, events: [go_on, *events]
    asked = background(talk.say, "second words")
    page.open(1, "Request")
    delta = ("delta: 1 item", re.compile("upstream has these.*first words.*sent upstream.*second"))
    page.shows(*delta)
    go_on.set()
    asked.result()
    page.shows(*delta, but_not="note")

    page.edit("first words", "other words")
    page.shows("edited since it was sent", "other words", but_not="upstream has these")
    page.page.get_by_role("button", name="Replay").first.click()
    page.shows("whole: 3 items", "other words", but_not="upstream has these")
    assert upstream.calls[-1].body["input"][0] == user("other words")
    page.page.get_by_role("button", name="Revert").click()
    page.shows(*delta, but_not="edited")

    go_on.clear()
    refusal = {"type": "error", "code": "404", "message": "No such response."}
    upstream.events_for, answer = (
        (lambda call, known: [0.1, go_on, refusal] if call.parent else answer(call, known)),
        upstream.events_for,
    )
    talk.fields["stream"] = True
    asked = background(talk.say, "third words")
    page.open(2, "Request")
    page.shows("delta: 1 item")
    go_on.set()
    page.shows("whole: 5 items", but_not="upstream has these")
    asked.result()

    set_options(ui, relay_store="never")
    ask(relay, user("Keep this."), store=True)
    page.open(3, "Request")
    page.shows("true → false upstream (relay_store=never)")


@pytest.mark.browser
def test_long_and_foreign_text_reads_as_it_was_written(web, page):
    relay, _ = web
    foreign = "👩\u200d🚀 10\xa0km می\u200cخواهم"  # noqa: RUF001
    paragraph = "The tide turns at dusk, and the fleet waits for it. " * 160
    ask(
        relay, user(f"{foreign} \x1b[2J\u202e\n" + "潮が変わる。" * 30), user(paragraph + "\nWhen?")
    )
    page.open(0, "Request")
    page.shows("When?", r"\x1b[2J\u202e")
    assert foreign in page.view.text_content()
    assert page.view.locator("pre").evaluate("pre => pre.scrollWidth <= pre.clientWidth")
    page.keep_picture("text")


@pytest.mark.browser
def test_an_edit_of_a_streamed_reply_is_said_to_come_too_late(web, page, upstream):
    relay, ui = web
    upstream.model = lambda context: [said("Sail at six.")]
    set_options(ui, intercept="~s")
    with clients.http(relay.url).stream("POST", "/v1/responses", json={"stream": True}) as reply:
        lines = reply.iter_lines()
        assert any("Sail at six." in line for line in lines)
        page.open(0, "Response")
        page.shows("already sent")
        page.edit("Sail at six.", "Stay in port.")
        page.shows("already sent", re.compile("as edited, and not sent.*Stay in port"))
        page.keep_picture("edited")
        page.page.get_by_role("button", name="Resume").first.click()
        assert "Stay in port." not in "".join(lines)


@pytest.mark.browser
def test_each_turn_on_a_socket_shows_its_text_and_outcome(web, page, upstream):
    relay, _ = web
    upstream.model = lambda context: [said(f"answer{len(upstream.calls)} " + "and so on " * 70)]
    go_on = threading.Event()

    def emptied(events):
        return [events[-2], events[-1] | {"response": events[-1]["response"] | {"output": []}}]

    with clients.socket(relay.url) as connection:
        talk = SocketConversation(connection)
        for ending in (
            lambda events: events[-2:],
            emptied,
            lambda events: failing(message="It broke.")(None, events)[-1:],
        ):
            upstream.tamper = words(200, ending)
            talk.post(f"question{len(upstream.calls) + 1}")
        upstream.tamper = words(200, go_on, RESET)
        talk.send("question4")
        for _ in range(202):
            connection.recv(20)
        page.open(0, "WebSocket")
        page.shows("answer4", "in progress")
        go_on.set()
        outcomes = enumerate(("completed", "completed", "failed", "interrupted"), 1)
        turns = re.compile(".*".join(f"question{n}.*{how}.*answer{n}" for n, how in outcomes))
        page.shows(turns, "It broke.", but_not="in progress")
    assert page.view.locator("pre").count() < 30
    page.keep_picture("socket")
    page.open(0, "Response")
    page.shows("4 turns", turns)
    page.keep_picture("overview")


@pytest.mark.browser
def test_a_socket_turn_that_is_cut_after_2500_deltas_keeps_its_text(web, page, upstream):
    relay, _ = web
    upstream.model = lambda context: [said(" ".join(f"w{n}" for n in range(2500)))]
    upstream.tamper = words(2500, 0.1, RESET)
    with clients.socket(relay.url) as connection:
        SocketConversation(connection).send("Count.")
        for _ in range(2502):
            connection.recv(20)
        relay.until(lambda: not upstream.sockets)
        page.open(0, "WebSocket")
        page.shows("interrupted", "Count.")
    reply = page.view.locator("pre", has_text="interrupted").text_content()
    assert re.findall(r"\bw(\d+)", reply) == [str(n) for n in range(2500)]


@pytest.mark.browser
def test_the_flow_list_is_readable_and_finds_sockets_and_old_recordings(web, page, upstream):
    from playwright.sync_api import expect

    relay, ui = web
    with clients.socket(relay.url) as connection:
        for name in ("first-job", "second-job"):
            talk = SocketConversation(connection)
            talk.fields["prompt_cache_key"] = name
            talk.say(f"Do the {name}.")
    talk = Conversation(clients.http(relay.url))
    talk.fields["store"] = False
    talk.say("a")
    talk.say("b")
    expect(page.rows.nth(2)).to_contain_text("completed")
    cell = page.rows.nth(2).locator(".col-comment")
    share = cell.evaluate("cell => cell.clientWidth / cell.scrollWidth")
    text = cell.text_content()
    assert "completed" in text[: int(share * len(text))]
    assert re.search(r"30 in.* out; parent not stored: the client sent store=false", text)
    page.keep_picture("list")
    for name in ("first-job", "second-job"):
        page.search("~comment nothing")
        expect(page.rows).to_have_count(0)
        page.search(f"~comment {name}")
        expect(page.rows).to_have_count(1)

    old = processes.ROOT / "tests" / "fixtures" / "recording-1.flows"
    ids = [flow.metadata["relay"]["conversation"] for flow in io.read_flows_from_paths([old])]
    ui.post("/flows/dump", content=old.read_bytes(), headers=XSRF).raise_for_status()
    page.search(f"~meta {ids[0]}")
    expect(page.rows).to_have_count(ids.count(ids[0]))
    relay.until(lambda: f"{ids[0][-8:]}]" in relay.log)


@pytest.mark.browser
def test_an_error_shows_its_message_or_else_its_body(web, page, upstream):
    relay, _ = web
    problem = {"loc": ["body", "input", 0], "msg": "Field required", "input": "Private words"}
    bodies = [{"detail": [problem]}, {"fault": "No berth is free."}]
    upstream.respond = lambda request: Reply(422, JSON, [json.dumps(bodies.pop(0)).encode()])
    ask(relay, user("Private words"))
    ask(relay, user("Again"))
    page.open(0, "Response")
    page.shows("HTTP 422", "body.input.0: Field required")
    page.open(1, "Response")
    page.shows("No berth is free.")
    assert "Field required" in relay.log
    assert "Private words" not in relay.log


@pytest.mark.browser
def test_a_translated_request_shows_what_the_chat_server_got(web, page):
    relay, ui = web
    set_options(ui, relay_chat=True, relay_chat_body=json.dumps({"top_k": 20}))
    ask(relay, user("Hello"), model="m", instructions="Be brief.", tools=[{"type": "web_search"}])
    page.open(0, "Request")
    sent = re.compile("sent upstream to /v1/chat/completions.*top_k +20.*system +Be brief")
    page.shows(sent, re.compile("in translation.*web_search"))
    page.keep_picture("chat")


@pytest.mark.browser
def test_typed_options_apply_together_and_make_no_stray_file(web, page, upstream, confdir):
    relay, ui = web
    before, talk = set(confdir.iterdir()), Conversation(clients.http(relay.url))
    set_options(ui, relay_store=" Never ")
    assert page.option("relay_store").input_value() == "never"
    assert page.option("relay_replay_match").locator("option").count() == 2
    with page.page.expect_response("**/options"):
        page.option("relay_store").select_option("client")

    talk.say("before")
    page.type("relay_replay", "missing")
    talk.say("while nothing can be replayed")
    page.option("relay_record").press_sequentially("hasty/typing.flows")
    page.page.wait_for_timeout(500)
    page.type("relay_record", "new/today.flows")
    page.type("relay_state", "sqlite:///state.db")
    page.type("relay_max_event", "2k")
    page.type("relay_max_event", "ilobytes", over=False)
    page.type("relay_max_request", "8mx")
    assert set(confdir.iterdir()) == before
    talk.say("after")
    talk.say("and again")
    page.keep_picture("options")
    made = {path.name.partition("-")[0] for path in set(confdir.iterdir()) - before}
    assert made == {"new", "state.db"}
    processes.wait_for(lambda: b"and again" in (confdir / "new" / "today.flows").read_bytes())
    # Only the new state costs a delta.
    assert [bool(call.parent) for call in upstream.calls] == [0, 1, 0, 1]
    now = {name: option["value"] for name, option in ui.get("/options").json().items()}
    assert (now["relay_max_request"], now["relay_max_event"]) == ("64m", "2kilobytes")
    assert page.page.locator(".has-error [name=relay_max_request]").count() == 1


@contextmanager
def traffic(relay, page):
    """Requests flow one after another. Gives their statuses, and ends with one sent afterwards."""
    statuses, enough = [], threading.Event()
    page.option("relay_store").wait_for()

    def talk():
        for _ in range(300):
            is_last = enough.is_set()
            statuses.append(ask(relay, user(f"Question {len(statuses)}."), store=True).status_code)
            if is_last:
                return
            time.sleep(0.2)

    with ThreadPoolExecutor(1) as pool:
        talking = pool.submit(talk)
        try:
            processes.wait_for(lambda: len(statuses) > 5)
            # A page that is still drawing its flows would take seconds over a key.
            page.rows.nth(5).wait_for()
            yield statuses
        finally:
            enough.set()
        talking.result()


@pytest.mark.browser
def test_typing_a_recordings_name_under_traffic_makes_that_file_alone(web, page, confdir):
    relay, _ = web
    good = (processes.ROOT / "flows" / "agent-loop.flows").read_bytes()
    (confdir / "today").write_bytes(good)
    before = set(confdir.iterdir())
    with traffic(relay, page) as statuses:
        page.type("relay_record", "today.flows", pause=250)
    relay.stop()
    assert set(statuses) == {200}
    assert set(confdir.iterdir()) - before == {confdir / "today.flows"}
    assert (confdir / "today").read_bytes() == good
    assert "already holds" not in relay.log
    last = io.read_flows_from_paths([confdir / "today.flows"])[-1]
    assert f"Question {len(statuses) - 1}." in last.request.text


@pytest.mark.browser
def test_typing_a_limit_under_traffic_stops_the_run_only_at_the_whole_number(web, page):
    relay, ui = web
    set_options(ui, relay_max_turns="9000")  # Turns count only under a limit.
    with traffic(relay, page) as statuses:
        page.type("relay_max_turns", "5000", pause=250)
    assert set(statuses) == {200}
    page.type("relay_max_turns", "5")
    assert ask(relay, user("One more.")).json()["error"]["code"] == "limit_reached"


@pytest.mark.browser
def test_arrowing_from_never_to_local_under_traffic_stores_nothing_upstream(web, page, upstream):
    relay, ui = web
    set_options(ui, relay_store="never")
    with traffic(relay, page) as statuses:
        for passed in ("always", "local"):
            with page.page.expect_response("**/options"):
                page.option("relay_store").press("ArrowDown")
            assert value_of(ui, "relay_store") == passed
            page.page.wait_for_timeout(500)
    assert set(statuses) == {200}
    assert {call.body["store"] for call in upstream.calls} == {False}
    kept = ask(relay, user("Keep this.")).json()["id"]
    assert clients.http(relay.url).get(f"/v1/responses/{kept}").json()["id"] == kept


@pytest.mark.browser
def test_emptying_a_number_cancels_the_digits_on_the_way(web, page):
    relay, ui = web
    field = page.option("relay_local_days")
    field.press("End")
    for status in (200, 400):
        with page.page.expect_response("**/options") as answer:
            field.press("Backspace")
        assert answer.value.status == status
    assert ask(relay, user("Still here?")).status_code == 200
    assert value_of(ui, "relay_local_days") == 30
    assert "will be deleted" not in relay.log


@pytest.mark.browser
def test_a_conversation_is_found_by_its_id_and_has_running_totals(web, page, upstream):
    from playwright.sync_api import expect

    relay, _ = web
    harbours = ["Dover", "Calais", "Ostend"]
    upstream.model = tool_loop(3, "tide", lambda step: {"harbour": harbours[step - 1]})
    history = [user("When can we sail from Dover, Calais and Ostend? <b>Be brief.</b>")]

    def turn():
        tools = [{"type": "function", "name": "tide"}]
        reply = ask(relay, *history, model="stand-in", stream=True, tools=tools)
        output = clients.response_in(reply)["output"] if reply.status_code == 200 else []
        table = "High water 06:40 (6.1 m), 19:05 (5.9 m). " * 6
        history.extend([*output, *(result(item, table) for item in output if "call_id" in item)])

    for upstream.refuse in (None, None, "400", None):
        turn()
    upstream.tamper = failing("invalid_image", "Not an image.")
    history.append(user("And this chart?"))
    turn()
    turn()
    ask(relay, user("Another matter."))
    expect(page.rows.nth(5)).to_contain_text("relay: retry stopped")
    expect(page.rows.nth(1)).to_contain_text("relay: delta, 1 of 4 items")
    page.open(3, "Response")
    page.shows("Finished after 3 steps.", "100 input tokens (90 cached)")
    page.shows(re.compile("running total +220 input tokens"))
    name = re.search(r"conversation +(\S+), turn 4", page.view.text_content())[1]
    page.search(f"~comment {name}")
    expect(page.rows).to_have_count(6)
    page.page.set_viewport_size({"width": 1500, "height": 1050})
    page.open(1, "Request")
    page.shows("sent upstream", "<b>Be brief.</b>")
    if picture := os.environ.get("RELAY_SCREENSHOT"):
        page.page.screenshot(path=picture)


@pytest.mark.browser
def test_a_sign_in_page_is_a_failure_and_shows_its_body_as_text(web, page, upstream):
    relay, _ = web
    body = "<!DOCTYPE html>\n<title>Sign in</title>\n<h1>Use your <b>badge</b></h1>"
    for row, (stream, headers) in enumerate([(True, {}), (False, {"content-type": "text/html"})]):
        upstream.respond = lambda request, headers=headers: Reply(200, headers, [body.encode()])
        assert ask(relay, user("Hello"), stream=stream).text == body
        page.open(row, "Response")
        page.shows("failed (not an API reply)", "<h1>Use your <b>badge</b></h1>", but_not="event")
        assert 'not an API reply: an HTML page titled "Sign in"' in relay.lines(row + 1)[row]
    page.keep_picture("sign-in")


@pytest.mark.browser
def test_a_socket_is_found_by_the_mark_of_each_of_its_turns(web, page, upstream):
    from playwright.sync_api import expect

    relay, ui = web
    cache = PromptCache()
    with clients.socket(relay.url) as connection:
        talk = SocketConversation(connection, instructions="Be brief. " * 900)
        upstream.tamper = cache.tamper
        talk.say("a")
        upstream.tamper = failing()
        talk.post("b")
        upstream.tamper = cache.tamper
        talk.fields["instructions"] = "Be thorough. " * 900
        talk.say("c")
        assert "cache break" in relay.lines(3)[2]
        talk.say("d")
        relay.lines(4)
    for marker in (":x:", ":money_with_wings:"):
        page.search("~marker :repeat:")
        expect(page.rows).to_have_count(0)
        page.search(f"~marker {marker}")
        expect(page.rows).to_have_count(1)
    assert ui.get("/flows").json()[0]["marked"] == "❌"


@pytest.mark.browser
def test_a_note_in_the_comment_outlasts_a_replay(web, page, upstream):
    from playwright.sync_api import expect

    relay, ui = web
    ask(relay, user("Hello"))
    page.open(0, "Comment")
    editor = page.page.locator(".flow-detail .kv-value")
    expect(editor).to_contain_text("completed")
    editor.click()  # A moment later mitmweb selects all, so typing could replace the text.
    editor.fill(f"{editor.inner_text()} Ask Ann [today]")
    page.page.get_by_role("heading", name="Comment").click()
    expect(page.rows).to_contain_text("Ask Ann")
    upstream.tamper = failing()
    page.press("Replay")
    expect(page.rows).to_contain_text(re.compile(r"failed.*\] Ask Ann \[today\]$"))
    assert ui.get("/flows").json()[0]["comment"].count("relay:") == 1


@pytest.mark.browser
def test_a_flow_that_awaits_its_reply_is_saved_and_duplicated_whole(
    web, page, upstream, background, confdir
):
    relay, ui = web
    talk, go_on = Conversation(clients.http(relay.url)), threading.Event()
    talk.say("first words")
    set_options(ui, save_stream_file=str(confdir / "a.flows"))
    upstream.tamper = lambda call, events: go_on.wait(30) and events  # Not even the head comes.
    whole = talk.body("second words")
    asked = background(talk.say, "second words")
    relay.until(lambda: upstream.deltas)
    assert page.saved()[1].request.json() == whole
    set_options(ui, save_stream_file=None)  # `-w` then writes the flows that are still open.
    (written,) = io.read_flows_from_paths([confdir / "a.flows"])
    assert (written.request.json(), written.response) == (whole, None)
    page.open(1, "Request")
    page.press("Duplicate")
    page.open(2, "Request")
    page.shows("first words", "second words", but_not="edited")
    go_on.set()
    asked.result()
    page.press("Replay")
    relay.lines(3)
    assert [flow.request.json() for flow in page.saved()[1:]] == [whole, whole]


@pytest.mark.slow
def test_a_sockets_turn_that_awaits_its_reply_is_saved_whole(web, upstream, tmp_path):
    relay, ui = web
    go_on = threading.Event()
    with clients.socket(relay.url) as connection:
        talk = SocketConversation(connection)
        talk.say("first words")
        upstream.tamper = lambda call, events: [go_on, *events]
        talk.send("second words")
        relay.until(lambda: upstream.deltas)
        (tmp_path / "saved").write_bytes(ui.get("/flows/dump").content)
        go_on.set()
    (flow,) = io.read_flows_from_paths([tmp_path / "saved"])
    sent = [json.loads(one.content) for one in flow.websocket.messages if one.from_client]
    assert sent[1:] == [{"type": "response.create", **talk.body("second words")}]


@pytest.mark.browser
def test_a_sockets_reply_of_3000_lines_has_them_all(web, page, upstream):
    relay, _ = web
    upstream.model = lambda context: [said("\n".join(f"line{n}" for n in range(3000)))]
    with clients.socket(relay.url) as connection:
        SocketConversation(connection).post("Count.")
        relay.lines(1)
    page.open(0, "WebSocket")
    page.shows("line0")
    page.show_all(until="line2999")
    reply = page.view.locator("pre", has_text="outcome").text_content()
    assert re.findall(r"line(\d+)", reply) == [str(n) for n in range(3000)]


@pytest.mark.browser
def test_the_new_item_of_604_and_its_ids_are_in_sight_at_1280_pixels(web, page):
    relay, _ = web
    thread = "019a4c1e-7b52-7d30-9f6e-3c1b5a8d2e47"
    history = [user("Mend the tests."), user("And be brief.")]
    for step in range(301):
        call = called("exec_command", cmd=f"pytest -k {step}") | {"call_id": f"call_{step:032}"}
        history += [call, result(call, f"Output of step {step}.")]
    body = {"model": "gpt-5.5", "store": False, "input": history}
    clients.http(relay.url).post("/v1/responses", json=body, headers={"thread-id": thread})
    cell = page.rows.locator(".col-comment", has_text=thread)
    fits = "one => one.scrollWidth <= one.clientWidth && one.scrollHeight <= one.clientHeight"
    cell.wait_for()
    page.keep_picture("id")
    assert cell.evaluate(fits)
    assert page.rows.evaluate("row => row.offsetHeight") == 32  # The list scrolls by this height.
    page.open(0, "Request")
    page.shows("[1] user", "pytest -k 299", "[604]", "Output of step 300.", but_not="Show more")
    assert page.view.locator("pre").evaluate(fits)
    page.view.locator("pre").evaluate("pre => pre.scrollIntoView(false)")
    page.keep_picture("604")


@pytest.mark.browser
def test_an_edited_history_is_told_by_the_item_that_differs(web, page):
    relay, _ = web
    talk = Conversation(clients.http(relay.url))
    for text in ("first words", "second words", "third words"):
        talk.say(text)
    page.open(2, "Request")
    page.edit("first words", "other words")
    page.shows("edited since it was sent")
    for count in (4, 5):
        page.press("Replay")
        relay.lines(count)
        page.shows(re.compile("why +item 1 differs"), but_not="not seen")
    page.keep_picture("history")

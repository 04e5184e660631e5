import os
import threading

import pytest

from tests.harness import clients, processes
from tests.harness.clients import Conversation, SocketConversation
from tests.harness.upstream import failing, result, tool_loop, user

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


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
    token = {"cookie": "_mitmproxy_xsrf=abcd", "x-xsrftoken": "abcd"}  # As the page would send.
    return ui.put("/options", json=options, headers=token)


def test_options_change_live_and_a_bad_value_changes_nothing(web, upstream):
    relay, ui = web
    talk = Conversation(clients.http(relay.url))
    talk.say("a")
    assert set_options(ui, relay_store="never", relay_bridge=True).status_code == 200
    assert "relay_store takes" in set_options(ui, relay_store="sometimes").text
    talk.say("b")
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


@pytest.mark.browser
def test_a_streamed_flow_shows_its_transcript_and_comment(web, upstream):
    from playwright.sync_api import expect, sync_playwright

    relay, ui = web
    harbours = ["Dover", "Calais", "Ostend"]
    upstream.model = tool_loop(3, "tide", lambda step: {"harbour": harbours[step - 1]})
    talk = Conversation(
        clients.http(relay.url), stream=True, tools=[{"type": "function", "name": "tide"}]
    )
    history = [user("When can we sail from Dover, Calais and Ostend? <b>Be brief.</b>")]

    def turn():
        body = {"model": "stand-in", **talk.fields, "input": history}
        reply = talk.client.post("/v1/responses", json=body)
        output = clients.response_in(reply)["output"] if reply.status_code == 200 else []
        table = "High water 06:40 (6.1 m), 19:05 (5.9 m). " * 6
        history.extend([*output, *(result(item, table) for item in output if "call_id" in item)])

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=processes.tool("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1500, "height": 1020})
        page.goto(f"{ui.base_url}/?token=look#/flows")
        set_options(ui, web_columns=["status", "comment"])
        turn()
        turn()
        upstream.refuse = "400"
        turn()
        upstream.refuse, finish = None, threading.Event()
        upstream.tamper = lambda call, events: [*events[:-2], finish, *events[-2:]]
        running = threading.Thread(target=turn)
        running.start()
        rows = page.locator(".flow-table tbody tr", has_text="relay:")
        rows.nth(3).click()
        page.get_by_role("link", name="Response", exact=True).click()
        expect(page.locator(".flow-detail")).to_contain_text("in progress")
        finish.set()
        running.join()
        expect(page.locator(".flow-detail")).to_contain_text("Finished after 3 steps.")
        expect(page.locator(".flow-detail")).to_contain_text("100 input tokens (90 cached)")
        upstream.tamper = failing("invalid_image", "Not an image.")
        history.append(user("And this chart?"))
        turn()
        turn()
        expect(rows.nth(5)).to_contain_text("relay: retry stopped")
        expect(rows.nth(1)).to_contain_text("relay: delta, 1 of 4 items")
        rows.nth(1).click()
        page.get_by_role("link", name="Request", exact=True).click()
        expect(page.locator(".flow-detail")).to_contain_text("sent upstream")
        expect(page.locator(".flow-detail")).to_contain_text("<b>Be brief.</b>")
        if picture := os.environ.get("RELAY_SCREENSHOT"):
            page.screenshot(path=picture)
        browser.close()

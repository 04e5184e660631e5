"""The report's page in Chromium, worked as a person would."""

import base64
import json
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import chromium, processes
from tests.harness.recorded import Recording, usage
from tests.harness.upstream import called, result, said, sse, user

pytestmark = pytest.mark.browser

HOSTILE = '</pre></script><img src="http://127.0.0.1:9/x" onerror="document.title=1">{{ 7*7 }}'
LONG_ERROR = "The gateway gave up on this request. " * 70 + "Quote ticket 4711."
REPEATED = "fatal: the harbour office does not answer on channel 12"
SHOT = "Positive, since the guest says that they would come again."
DESKTOP = {"width": 1100, "height": 800}
PHONE = {"width": 360, "height": 700}


def thread(name, **more):
    return {"thread_id": name, **more}


def failing_job(recording):
    history = [user("Book a berth.")]
    history += recording.turn(history, usage(900), headers=thread("failing"))["output"]
    body = {"model": "gpt-5.5", "stream": True, "input": [*history, user("And tomorrow?")]}
    error = {"code": "server_error", "message": LONG_ERROR}
    failed = {"type": "response.failed", "response": {"status": "failed", "error": error}}
    piece = {"type": "response.output_text.delta", "item_id": "m", "delta": "Half a rep"}
    slow_down = {"error": {"code": "rate_limit_exceeded", "message": "Try again in 20 s."}}
    for reply, status in [(failed, 200), (slow_down, 429), (slow_down, 429), (piece, 200)]:
        if status == 200:
            reply = sse([reply])[0].decode()
        recording.exchange(body, reply, status=status, **thread("failing"))


def screenshot(seed):
    data = b"\x89PNG\r\n\x1a\n" + bytes(30) + random.Random(seed).randbytes(9000)
    url = f"data:image/png;base64,{base64.b64encode(data).decode()}"
    return {"role": "user", "content": [{"type": "input_image", "image_url": url}]}


def few_shot_job(recording):
    history = []
    for number, answer in enumerate(["Yes", SHOT, "Yes", SHOT]):
        history += [user(f"Review {number}"), {"role": "assistant", "content": answer}]
    history += [screenshot(1), screenshot(2), screenshot(1), user("Rate these.")]
    recording.turn(history, usage(700), headers=thread("few-shot"), model="gpt-5-mini")


def tool_job(recording):
    def turn(output, model):
        used = usage(200 + len(json.dumps(history)) // 4)
        recording.turn(history, used, output, thread("tools"), model=model)
        history.extend(output)

    history = [user("What is the weather in three ports?")]
    calls = [called("weather", port=port) for port in ("Alexandria", "Dover", "Calais")]
    turn(calls, "gpt-5.5")
    lines = [f"Line {number} of the log" for number in range(2000)]
    lines[1700] += " has the anemometer"
    outputs = [json.dumps({"port": "الإسكندرية", "sky": "Clear\nCalm"}), "\n".join(lines), "Fog"]
    history += reversed([result(*pair) for pair in zip(calls, outputs, strict=True)])
    turn([said("A long forecast. " * 300)], "gpt-5.5")
    history.append(user("Thanks."))
    turn([said("Fair winds.")], "gpt-5-mini")


def looping_subagent(recording):
    history = [user("Call the harbour office.")]
    headers = thread("looping", x_codex_parent_thread_id="few-shot")
    for number in range(8):
        call = called("exec_command", cmd="radio --channel 12")
        recording.turn(history, usage(4000 + 50 * number, None), [call], headers)
        history += [call, result(call, REPEATED)]


def hostile_job(recording):
    call = called(HOSTILE, text=HOSTILE)
    history = [user(HOSTILE), call, result(call, json.dumps({HOSTILE: HOSTILE}))]
    recording.turn(history, model=HOSTILE, headers=thread(HOSTILE[:60]))
    error = {"error": {"code": HOSTILE, "message": HOSTILE}}
    recording.exchange({"input": history}, error, status=400, **thread(HOSTILE[:60]))


def eventful(recording):
    for job in (failing_job, few_shot_job, tool_job, looping_subagent, hostile_job):
        job(recording)


def long(recording):
    """500 turns, of which 25 break the cache."""
    parent = None
    for number in range(1, 501):
        tokens = 2000 + 100 * number
        used = usage(tokens, 0 if number % 20 == 0 else tokens - 100)
        fields = {"instructions": f"It is hour {number // 20}.", "previous_response_id": parent}
        parent = recording.turn(f"Step {number}.", used, **fields)["id"]


def sample(recording):
    recording.path.write_bytes((processes.ROOT / "flows" / "cache-break.flows").read_bytes())


@pytest.fixture(scope="module")
def tab():
    with chromium.launched() as browser:
        yield browser.new_page()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pages")


@pytest.fixture
def show(tab, folder):
    """Opens a run's page, which must load nothing and raise no error."""

    def show(run, size=DESKTOP, name=None):
        name = name or run.__name__
        page = folder / f"{name}.html"
        if not page.exists():
            recording = Recording(folder / f"{name}.flows")
            run(recording)
            with ThreadPoolExecutor(1) as pool:  # Playwright has this thread's event loop.
                report = pool.submit(recording.report, "--json", "--html", page).result()
            page.with_suffix(".json").write_text(report)
        tab.emulate_media(media="screen", color_scheme="light")
        tab.set_viewport_size(size)
        tab.goto("about:blank")
        tab.goto(page.as_uri())
        return tab

    asked, problems = [], []
    listeners = {
        "request": lambda request: asked.append(request.url),
        "console": lambda message: problems.append(message),
        "pageerror": lambda error: problems.append(error),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert (problems, [url for url in asked if not url.startswith(folder.as_uri())]) == ([], [])


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    return expect


def search(tab, text):
    tab.get_by_role("searchbox").fill(text)
    tab.keyboard.press("Enter")


def seen_match(tab):
    """The line of the current match, if that is what the reader sees at its place."""
    return tab.evaluate("""() => {
        const [range] = CSS.highlights.get("current"), box = range.getClientRects()[0];
        const there = document.elementFromPoint(box.x + 2, box.y + box.height / 2);
        if (there !== range.startContainer.parentElement) return null;
        const text = range.startContainer.data;
        return text.slice(text.lastIndexOf("\\n", range.startOffset) + 1).split("\\n")[0];
    }""")


def test_it_opens_with_totals_findings_failures_sources_and_conversations(show, expect):
    tab = show(eventful)
    parts = (".totals", "#findings", "#failures", "#sources", "#conversations", "#chart")
    tops = [tab.locator(part).bounding_box()["y"] for part in parts]
    assert tops == sorted(tops)
    expect(tab.locator(".totals")).to_contain_text(re.compile(r"Cost, at least\$0\.\d+"))
    expect(tab.locator("#left-out")).to_contain_text("(no price)")
    loop = tab.locator("#findings li", has_text="loop")
    expect(loop).to_contain_text(re.compile(r"radio --channel 12.*\$0"))
    loop.get_by_role("link").click()
    expect(tab.locator("#c4 .finding", has_text="loop")).to_be_in_viewport()

    tokens = tab.locator("#sources td:nth-child(4)").all_text_contents()
    total = tab.locator(".totals dt + dd").nth(1).text_content()
    assert f"{sum(int(one.replace(',', '')) for one in tokens):,}" == total
    bars = [bar.bounding_box()["width"] for bar in tab.locator("#sources .stack .bar").all()]
    assert sum(bars) == pytest.approx(tab.locator("#sources .stack").bounding_box()["width"], abs=9)

    tab.locator("#sources .outputs a", has_text="Dover").click()
    expect(tab.locator("#c3-t2-i6 pre")).to_be_in_viewport()

    # Conversation 2 is the cheapest but for its subagent.
    links = tab.locator("#conversations a")
    expect(links).to_have_text([f"Conversation {number}" for number in (2, 4, 3, 1, 5)])
    assert links.nth(1).bounding_box()["x"] > links.nth(0).bounding_box()["x"]
    expect(tab.locator("#conversations tbody tr").first).to_contain_text("with subagents")


def test_failed_turns_are_on_top_and_in_the_chart_with_their_whole_messages(show, expect):
    tab = show(eventful)
    expect(tab.locator(".totals .alert", has_text="Failed turns")).to_contain_text("5of 19")
    listed = ["server_error", re.compile("429.*20 s.*1 other turn", re.S), "interrupted", "400"]
    expect(tab.locator("#failures li")).to_contain_text(listed)
    expect(tab.locator("#failures")).to_contain_text(LONG_ERROR)
    expect(tab.locator("svg .failed")).to_have_count(5)
    tab.locator("svg .failed").first.click()
    expect(tab.locator("#c1-t2 .failure pre")).to_have_text(LONG_ERROR)
    expect(tab.locator("#c1-t2 .failure pre")).to_be_in_viewport(ratio=1)
    expect(tab.locator("#c1 .sent pre")).to_have_text(["Book a berth.", "And tomorrow?"])


def test_repeated_answers_stay_and_only_the_same_image_is_called_the_same(show, expect):
    tab = show(eventful)
    expect(tab.locator("#c2 .sent")).to_have_count(12)
    expect(tab.locator("#c2-t1-i6 pre")).to_have_text("Yes")
    same = tab.locator("#c2 .same").evaluate_all(
        "links => links.map(link => [link.closest('.item').id, link.hash])"
    )
    assert same == [["c2-t1-i8", "#c2-t1-i4"], ["c2-t1-i11", "#c2-t1-i9"]]


def test_a_result_names_its_call_and_its_json_reads_as_text(show, expect):
    tab = show(eventful)
    ports = ["Calais", "Dover", "Alexandria"]
    expect(tab.locator("#c3-t2 .call")).to_have_text([f'weather {{"port": "{p}"}}' for p in ports])
    assert tab.locator("#c3-t2-i7 pre").inner_text() == "port: الإسكندرية\nsky:\n  Clear\n  Calm"
    tab.locator("#c3-t2-i5 .call").click()
    expect(tab.locator(":target")).to_contain_text("Calais")


def test_the_search_leads_to_each_match_also_in_repeats_and_headings(show, expect):
    tab = show(eventful)
    found, turns = tab.locator("#found"), tab.locator(".turn:visible")
    search(tab, "Anemometer")
    assert seen_match(tab) == "Line 1700 of the log has the anemometer"
    search(tab, "Line 19 of|Line")
    expect(found).to_have_text("no match")
    search(tab, "99 of the log")
    for key, line in [("Enter", 199), ("Shift+Enter", 99), ("Shift+Enter", 1999)]:
        tab.keyboard.press(key)
        assert seen_match(tab) == f"Line {line} of the log"
    expect(found).to_have_text("20 of 20 in 1 turn")

    search(tab, "does not answer")
    expect(found).to_have_text("1 of 7 in 7 turns")
    tab.get_by_role("button", name="Previous match").click()
    assert seen_match(tab) == REPEATED
    expect(tab.locator("#c4-t8")).to_be_in_viewport()

    search(tab, "gpt-5-mini")
    assert turns.evaluate_all("all => all.map(turn => turn.id)") == ["c2-t1", "c3-t3"]
    search(tab, "failing")
    expect(turns).to_have_count(5)
    tab.locator('svg a[href="#c3-t1"]').click()
    expect(tab.locator("#c3-t1")).to_be_in_viewport()
    expect(turns).to_have_count(19)
    expect(tab.locator(".excerpt")).to_have_count(0)


def test_each_model_has_its_own_cost(show, expect, folder):
    tab = show(eventful)
    conversations = json.loads((folder / "eventful.json").read_text())["conversations"]
    (turns,) = [one["turns"] for one in conversations if one["id"] == "tools"]
    dear, cheap = turns[0]["cost"] + turns[1]["cost"], turns[2]["cost"]
    expected = f"Models gpt-5.5: 2 turns, ${dear:.4f} gpt-5-mini: 1 turn, ${cheap:.4f}"
    expect(tab.locator("#c3 .models")).to_have_text(expected)
    expect(tab.locator("#c3 .turn > span")).to_contain_text([turn["model"] for turn in turns])
    expect(tab.locator("#models tbody th")).to_contain_text(["gpt-5.5", "gpt-5-mini"])


def test_a_large_item_opens_where_it_stands(show, expect):
    tab = show(eventful)
    for link, anchor in [("item 8, assistant", "#c3-t2-r1"), ("item 6, function", "#c3-t2-i6")]:
        tab.locator("#c3 .largest a", has_text=link).click()
        expect(tab.locator(f"{anchor}:target pre")).to_be_in_viewport()
    lost = "[...document.querySelectorAll('a')].filter(link => !targetOf(link)).length"
    assert tab.evaluate(lost) == 1  # The top of a page needs no anchor.


@pytest.mark.parametrize("size", [DESKTOP, PHONE])
def test_traffic_stays_text_and_inside_the_window(show, expect, size):
    tab = show(eventful, size)
    search(tab, HOSTILE)
    assert HOSTILE in seen_match(tab)
    expect(tab.locator("#c5-t1-i3 pre")).to_have_text(f"{HOSTILE}: {HOSTILE}")
    assert (tab.locator("img").count(), tab.locator("script").count()) == (0, 1)
    assert tab.evaluate("document.documentElement.scrollWidth") <= size["width"]
    assert tab.locator("#conversations thead").bounding_box()["height"] < 50  # No word is split.


def test_500_turns_on_a_phone_have_bars_that_a_finger_can_hit(show, expect):
    tab = show(long, PHONE)
    bar = tab.locator('svg a[href="#c1-t250"] .hit')
    assert bar.bounding_box()["width"] >= 23.9
    tab.locator(".map").click()
    expect(bar).to_be_in_viewport()
    bar.click()
    expect(tab.locator("#c1-t250")).to_be_in_viewport()
    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_the_search_is_the_first_tab_stop_and_the_chart_is_one(show, expect):
    tab = show(long)
    tab.keyboard.press("Tab")
    expect(tab.get_by_role("searchbox")).to_be_focused()
    tab.locator('svg a[href="#c1-t1"]').focus()
    for key in ("End", "ArrowLeft", "Tab"):
        tab.keyboard.press(key)
    expect(tab.locator("#breaks a").first).to_be_focused()
    for key in ("Shift+Tab", "Enter"):
        tab.keyboard.press(key)
    expect(tab.locator("#c1-t499")).to_be_in_viewport()
    tab.keyboard.press("/")
    expect(tab.get_by_role("searchbox")).to_be_focused()


def test_paper_gets_every_break_and_the_whole_chart_in_dark_ink(show, expect):
    tab = show(long)
    breaks = tab.locator("#breaks li:visible")
    expect(breaks).to_have_count(5)
    tab.get_by_role("button", name="Show all 25").click()
    expect(breaks).to_have_count(25)
    tab.get_by_role("button", name="Show fewer").click()
    ink = "getComputedStyle(document.body).color"
    dark_ink = tab.evaluate(ink)
    tab.emulate_media(color_scheme="dark")
    assert tab.evaluate(ink) != dark_ink

    tab.emulate_media(media="print")
    assert tab.evaluate(ink) == dark_ink
    expect(breaks).to_have_count(25)
    card = tab.locator("#breaks").bounding_box()
    assert breaks.last.bounding_box()["y"] < card["y"] + card["height"]
    assert tab.locator(".plot > svg").bounding_box()["width"] < DESKTOP["width"]


def test_the_chart_leads_to_the_words_that_broke_the_cache(show, expect):
    tab = show(sample, name="cache-break")
    if picture := os.environ.get("RELAY_PAGE_PICTURE"):
        end = tab.locator("#breaks").bounding_box()
        area = {"x": 0, "y": 0, "width": DESKTOP["width"], "height": end["y"] + end["height"] + 16}
        tab.screenshot(path=picture, clip=area, full_page=True)
    expect(tab.locator("svg .break")).to_have_count(2)
    tab.locator("svg .break").first.click()
    expect(tab.locator("#c1-t8 del")).to_have_text("09:14.")
    expect(tab.locator("#c1-t8 ins")).to_be_in_viewport()
    expect(tab.get_by_text("I need the forecast for Harwich.")).to_be_in_viewport()
    search(tab, "time is 09:15")  # It runs across the edge of the changed word.
    assert seen_match(tab).endswith("The time is ")

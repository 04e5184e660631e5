"""The report's page in Chromium, worked as a person would."""

import base64
import json
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import chromium, costly, processes
from tests.harness.recorded import Recording, usage
from tests.harness.upstream import called, result, said, sse, user

pytestmark = pytest.mark.browser

HOSTILE = '</pre></script><img src="http://127.0.0.1:9/x" onerror="document.title=1">{{ 7*7 }}'
LONG_ERROR = "The gateway gave up on this request. " * 70 + "Quote ticket 4711."
REPEATED = "fatal: the harbour office does not answer on channel 12"
SHOT = "Positive, since the guest says that they would come again."
COLOURED = (
    "Tests: \x1b[1m\x1b[31m3\x1b[39m\x1b[22m failed in \x1b[01;31m\x1b[Kber\x1b[m\x1b[Kths.js"
)
CODEX_PREAMBLE = "Chunk ID: 9fe055\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\n"
ARABIC = "مرحبا " + "كيف حال الطقس في الميناء اليوم؟ " * 30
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


def wordy(recording):
    """60 turns, each with a folded output. The last has every kind of message."""
    history = [user("Test it.")]
    for number in range(1, 60):
        call = called("exec_command", cmd=f"npm test -- {number}")
        recording.turn(history, usage(1000 + 100 * number, None), [call])
        lines = [f"run {number}, line {line}" for line in range(40)]
        history += [call, result(call, COLOURED if number == 30 else "\n".join(lines))]
    call = called("exec_command", cmd="pytest")
    history += [call, result(call, json.dumps({"output": "\x1b[1m2\x1b(B\x1b[m skipped\n"}))]
    call = called("exec_command", cmd="cat tides.txt")
    history += [call, result(call, CODEX_PREAMBLE + "High water at 06:40.\n" * 40)]
    history += [user(ARABIC), user("A long question. " * 60 + "Its last words.")]
    recording.turn(history, usage(9000, None), [said("A final answer. " * 60 + "The very end.")])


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


def settle(tab):
    tab.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


@pytest.mark.parametrize("keys", [["Escape"], ["Tab", "Escape"], ["Backspace"] * 8])
def test_the_end_of_a_search_leaves_the_reader_at_its_match(show, expect, keys):
    tab = show(long)
    search(tab, "Step 433")
    for key in keys:
        tab.keyboard.press(key)
        tab.evaluate("pending && find()")  # As after a pause in the typing.
    expect(tab.locator(".turn:visible")).to_have_count(500)
    expect(tab.get_by_role("searchbox")).to_have_value("")
    expect(tab.get_by_text("Step 433.")).to_be_in_viewport()


def test_the_match_stays_unfolded_and_a_search_with_no_match_moves_nothing(show, expect):
    tab = show(wordy)
    search(tab, "line 39")
    for _ in range(40):
        tab.keyboard.press("Enter")
    tab.keyboard.press("Escape")
    text = tab.locator("pre", has_text="run 42, line 39")
    expect(tab.locator("main details[open]").first).not_to_contain_text("run 1,")
    expect(text).to_be_in_viewport()
    box = text.bounding_box()
    search(tab, "nowhere at all")
    tab.keyboard.press("Escape")
    assert text.bounding_box() == pytest.approx(box, abs=1)


def test_back_from_a_link_returns_to_the_search_and_its_match(show, expect):
    tab = show(wordy)
    search(tab, "run 43, line")
    tab.keyboard.press("Enter")
    tab.locator("#c1-t44 .call").click()
    expect(tab.locator("#c1-t43-r1")).to_be_in_viewport()
    tab.go_back()
    settle(tab)
    expect(tab.locator("#found")).to_have_text("2 of 40 in 1 turn")
    assert seen_match(tab) == "run 43, line 1"
    tab.go_forward()
    expect(tab.locator("#c1-t43-r1")).to_be_in_viewport()


def test_back_returns_to_the_link_although_texts_above_it_were_unfolded(show, expect):
    tab = show(wordy)
    link = tab.locator("#c1-t50 .call")
    link.scroll_into_view_if_needed()
    box = link.bounding_box()
    link.click()
    for turn in (2, 3):
        tab.locator(f"#c1-t{turn} summary").click()
    tab.go_back()
    settle(tab)
    assert link.bounding_box() == pytest.approx(box, abs=1)


def test_an_address_opens_its_folded_item_however_it_is_reached(show, expect):
    tab = show(wordy)
    page = tab.url
    text = tab.locator("#c1-t41-i81 pre")
    tab.goto(f"{page}#c1-t41-i81")
    expect(text).to_be_in_viewport()
    tab.reload()
    expect(text).to_be_in_viewport()
    tab.goto("about:blank")
    tab.goto(f"{page}#c1-t41-i81")
    expect(text).to_be_in_viewport()


def test_paper_gets_each_message_whole_and_a_tools_output_only_if_it_is_open(show, expect):
    tab = show(wordy)
    tab.locator("#c1-t3 summary").click()
    ends = tab.locator("pre", has_text=re.compile("Its last words|The very end"))
    expect(ends.filter(visible=True)).to_have_count(0)
    tab.emulate_media(media="print")
    expect(ends.filter(visible=True)).to_have_count(2)
    assert ends.evaluate_all("all => all.every(text => text.scrollHeight <= text.clientHeight)")
    expect(tab.locator("pre:visible", has_text="line 39")).to_contain_text(["run 2,"])
    expect(tab.locator("pre:visible", has_text="line 39")).to_have_count(1)


def test_colours_do_not_split_the_words_of_an_output(show):
    tab = show(wordy)
    search(tab, "3 failed in berths")
    assert seen_match(tab) == "Tests: 3 failed in berths.js"
    search(tab, "2 skipped")
    assert seen_match(tab) == "output: 2 skipped"


@pytest.mark.parametrize("is_searching", [True, False])
def test_tab_leads_from_the_search_to_what_is_being_read(show, expect, is_searching):
    tab = show(wordy)
    if is_searching:
        search(tab, "run 43, line")
    else:
        tab.locator("#c1-t44").evaluate("turn => turn.scrollIntoView()")
        tab.keyboard.press("/")
    offset = tab.evaluate("scrollY")
    for _ in range(6 if is_searching else 4):
        tab.keyboard.press("Tab")
        assert tab.evaluate("scrollY") == offset
    expect(tab.locator("main :focus")).to_be_in_viewport()


def test_the_preview_of_an_arabic_message_has_its_first_word(show):
    preview = show(wordy).locator("summary:has(+ pre:has-text('مرحبا'))")
    before = preview.screenshot()
    change = "(line, [old, now]) => line.dataset.preview = line.dataset.preview.replace(old, now)"
    preview.evaluate(change, ["مرحبا", "مرحبى"])
    assert preview.screenshot() != before
    assert preview.bounding_box()["height"] < 50


def test_the_preview_of_a_codex_command_begins_with_what_it_printed(show, expect):
    summary = show(wordy).locator("summary", has_text="cat tides.txt")
    expect(summary).to_have_attribute("data-preview", re.compile("^High water"))


def tile(tab, title):
    return tab.locator(".totals > div", has=tab.locator("dt", has_text=title))


def test_the_dearest_output_break_and_conversation_come_first(show, expect):
    tab = show(costly.late_output)
    expect(tab.locator("#sources .outputs tbody tr:visible").first).to_contain_text("cat 39.log")
    tab = show(costly.late_break)
    expect(tab.locator("#breaks li:visible a")).to_have_text([f"Turn {n}" for n in (8, 2, 3, 4, 5)])
    tab = show(costly.unpriced_conversation)
    first = tab.locator("#conversations tbody tr:visible").first
    expect(first).to_contain_text(re.compile("Conversation 13.*70,000.*unknown", re.S))
    expect(tab.locator("#models tbody th")).to_have_text(["our-own", "gpt-5.5"])


def test_a_large_family_does_not_hide_a_dear_conversation(show, expect):
    links = show(costly.many_subagents).locator("#conversations a:visible")
    expect(links).to_have_text([f"Conversation {n}" for n in (1, *range(13, 6, -1), 14)])


def test_the_cost_of_output_is_in_its_tile_and_its_conversation(show, expect):
    tab = show(costly.long_answer)
    expect(tile(tab, "Output tokens")).to_contain_text("$1.44, 98% of the cost")
    expect(tile(tab, "Input tokens")).to_contain_text("$0.0300, 2% of the cost")
    expect(tab.locator(".heading")).to_contain_text("$1.47, of which output is $1.44")


@pytest.mark.parametrize("run", [costly.partly_unpriced, costly.partly_uncounted])
def test_a_source_that_leaves_a_turn_out_costs_at_least_its_figure(show, expect, run):
    user_cost = show(run).locator("#sources tr", has_text="user").locator("td").last
    expect(user_cost).to_have_text(re.compile(r"at least \$0\.0"))


def test_tiles_do_not_take_a_missing_count_for_zero(show, expect):
    tab = show(costly.partly_uncounted)
    expect(tile(tab, "Input tokens")).to_contain_text("at least2,000")
    expect(tile(tab, "Output tokens")).to_contain_text("at least10")
    expect(tile(show(costly.without_cache_counts), "Cache hit rate")).to_contain_text("unknown")
    for run in (costly.uncounted, costly.refused):
        tab = show(run)
        expect(tab.locator(".totals dt + dd")).to_contain_text(["unknown"] * 4)
        expect(tab.locator("#conversations td.figure")).to_contain_text(["unknown"] * 2)
        expect(tab.locator(".heading")).to_contain_text("no token counts")


def test_fees_and_estimates_are_named_with_the_cost(show, expect):
    tab = show(costly.searches)
    expect(tile(tab, "Cost")).to_contain_text(re.compile(r"at least\$0.1080.*\$0.1000 of it"))
    expect(tab.locator("#left-out")).to_contain_text("code_interpreter (fee not known)")
    tab = show(costly.partly_uncounted)
    expect(tile(tab, "Cost")).to_contain_text("Cost, about")
    expect(tab.locator("#estimated")).to_contain_text("1 reply with no counts")
    expect(tab.locator("#c1-t2 > span")).to_contain_text("no token counts · about $")


def test_a_bars_tooltip_has_its_conversation_and_its_cost(show, expect, folder):
    tab = show(eventful)
    conversations = json.loads((folder / "eventful.json").read_text())["conversations"]
    (turns,) = [one["turns"] for one in conversations if one["id"] == "tools"]
    words = rf"Conversation 3, turn 2: .* output\. Cost: \${turns[1]['cost']:.4f}"
    expect(tab.locator('svg a[href="#c3-t2"] title')).to_have_text(re.compile(words))


def test_a_sign_in_page_is_shown_as_text(show, expect):
    tab = show(costly.signed_out)
    expect(tab.locator("#failures")).to_contain_text('an HTML page titled "Sign in to Harbour')
    tab.locator("#failures a").click()
    expect(tab.locator("#c1-t1 .body pre")).to_have_text(costly.SIGN_IN)
    expect(tab.locator("#c1-t1 .body pre")).to_be_in_viewport()
    assert (tab.locator("img").count(), tab.locator("script").count()) == (0, 1)

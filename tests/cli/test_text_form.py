"""A text recording in every place that takes a recording."""

import json

import pytest

from responses_relay import cli
from responses_relay.recording import files
from tests.cli.test_run import client
from tests.harness import clients, processes
from tests.harness.recorded import run_report
from tests.harness.text_form import exchange, write
from tests.harness.upstream import said

FIXTURE = processes.ROOT / "tests" / "fixtures" / "recording-1.yaml"
SAMPLE = processes.ROOT / "flows" / "agent-loop.yaml"
MISTAKEN = "format: 1\nturns:\n- {input: a, reply: b}\n- {input: a, replay: b}\n"


@pytest.mark.slow
def test_a_run_is_recorded_edited_extended_and_replayed(user, upstream):
    upstream.model = lambda context: [said(f"Answer {len(context)}.")]
    file = user.folder / "job.yaml"
    done = user.run("--upstream", upstream.url, "--record", file, *client("a", "b"))
    assert done.stdout == "Answer 1.\nAnswer 3.\n", done.stderr
    assert "sk-own" not in file.read_text()
    file.write_text("# Mine.\n" + file.read_text().replace("Answer 1.", "Edited."))
    both = ["--upstream", upstream.url, "--record", file, "--replay", file]
    done = user.run(*both, *client("a", "b", "c"))
    assert (done.stdout, len(upstream.calls)) == ("Edited.\nAnswer 3.\nAnswer 5.\n", 3), done.stderr
    assert file.read_text().startswith("# Mine.\n")
    assert file.read_text().count("  after: ") == 2


def test_the_sample_replays_for_the_agents_sdk(start, upstream):
    relay = start(relay_replay=SAMPLE)
    clients.run_agent(relay.url, streamed=True)
    assert [", completed" in line for line in relay.lines(4)] == [True] * 4
    assert not upstream.calls


def test_show_and_report_say_the_same_of_both_forms(capsys):
    shown, totals = [], []
    for file in (FIXTURE, FIXTURE.with_suffix(".flows")):
        assert cli.main(["show", str(file)]) == 0
        shown.append(capsys.readouterr().out)
        turns = [one["turns"] for one in json.loads(run_report(file, "--json")[1])["conversations"]]
        totals.append([[turn["input_tokens"] for turn in one] for one in turns])
    assert "On a socket." in shown[0]
    assert (shown[0], totals[0]) == (shown[1], totals[1])


def test_mitmdump_dry_runs_it_and_names_a_mistake(confdir, tmp_path):
    status, output = processes.run_mitmdump(confdir, "-r", FIXTURE)
    assert (status, output.count("relay: delta"), output.count(", completed [")) == (0, 3, 5)
    (tmp_path / "a.yaml").write_text(MISTAKEN)
    status, output = processes.run_mitmdump(confdir, "-r", tmp_path / "a.yaml")
    assert "a.yaml, line 4: `replay` is not known" in output
    assert (status, "Traceback" in output) == (1, False)


@pytest.mark.slow
def test_mitmweb_opens_it_at_the_start_and_from_its_menu(start):
    port = processes.free_port()
    options = {"web_port": port, "web_open_browser": False, "web_password": "look"}
    relay = start("-r", FIXTURE, program=[processes.BIN / "mitmweb"], **options)
    relay.until(lambda: processes.listens(port))
    ui = clients.http(f"http://127.0.0.1:{port}", "look")
    processes.wait_for(lambda: len(ui.get("/flows").json()) == 5)
    xsrf = {"cookie": "_xsrf=a; _mitmproxy_xsrf=a", "x-xsrftoken": "a"}
    assert ui.post("/flows/dump", content=SAMPLE.read_bytes(), headers=xsrf).status_code == 200
    flows = ui.get("/flows").json()
    assert len(flows) == 4
    view = ui.get(f"/flows/{flows[0]['id']}/response/content/auto.json").json()
    assert (view["view_name"], "Dover" in view["text"]) == ("Responses", True)


def test_convert_leaves_credentials_out(tmp_path):
    flow = exchange({"input": "a"}, {"output": []}, authorization="Bearer sk-0123456789")
    assert (
        cli.main(["convert", str(write(tmp_path / "a.flows", [flow])), str(tmp_path / "a.yaml")])
        == 0
    )
    assert "sk-0123456789" not in (tmp_path / "a.yaml").read_text()
    assert (tmp_path / "a.yaml").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("text", "cause"),
    [(MISTAKEN, "a.yaml, line 4: "), ("", "is empty"), ("format: 1\nturns:\n", "no HTTP flow")],
)
def test_a_conversion_that_fails_leaves_the_old_file(tmp_path, capsys, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    (tmp_path / "b.flows").write_text("Old.")
    assert cli.main(["convert", str(tmp_path / "a.yaml"), str(tmp_path / "b.flows")]) == 1
    assert cause in capsys.readouterr().err
    assert (tmp_path / "b.flows").read_text() == "Old."


@pytest.mark.parametrize("name", ["codex-job", "cache-break", "never-stream", "cut-stream"])
def test_the_report_needs_nothing_that_the_text_form_leaves_out(tmp_path, name):
    sample = processes.ROOT / "flows" / f"{name}.flows"
    assert cli.main(["convert", str(sample), str(tmp_path / "a.yaml")]) == 0
    text, binary = (run_report(file)[1].splitlines() for file in (tmp_path / "a.yaml", sample))
    assert len(text) > 3
    assert text == [line.replace(sample.name, "a.yaml") for line in binary]


def test_a_dry_run_gives_a_turn_its_comment_and_keeps_what_it_cannot_work_out(confdir, tmp_path):
    flow = exchange({"input": "a"}, {"status": "completed", "output": [said("b")]})
    flow.metadata["relay"] = {"added_attempts": [{"input_tokens": 5}], "truncated": True}
    file = write(tmp_path / "a.yaml", [flow])
    assert processes.run_mitmdump(confdir, "-r", file, "-w", tmp_path / "b.flows")[0] == 0
    (saved,) = files.read(tmp_path / "b.flows")
    assert saved.comment.startswith("relay: whole")
    assert saved.metadata["relay"].items() > flow.metadata["relay"].items()

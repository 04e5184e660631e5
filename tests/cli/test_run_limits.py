"""`run --max-cost`, `--max-turns` and `--max-repeats`."""

import re
from pathlib import Path

import pytest

from responses_relay import cli
from tests.cli.test_run_codex import EXEC, codex_home, turns
from tests.harness.upstream import called


@pytest.mark.parametrize(
    ("flag", "value", "problem"),
    [
        *(("--max-cost", text, "dollars above 0") for text in ("0", "-1", "nan", "inf", "1,50")),
        *(("--max-turns", text, "whole number above 0") for text in ("0", "2.5", "many")),
        ("--max-repeats", "", "needs a value"),
    ],
)
def test_a_bad_limit_is_named(capsys, flag, value, problem):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["run", f"{flag}={value}", "--", "true"])
    assert re.search(f"{flag} .*{problem}", capsys.readouterr().err)


@pytest.mark.codex
@pytest.mark.parametrize("sockets", ["false", "true"])
@pytest.mark.parametrize(
    ("limit", "allowed"), [("--max-turns 2", 2), ("--max-repeats 4", 5), ("--max-cost 0.25", 3)]
)
def test_codex_stops_at_each_limit_with_no_retry(user, upstream, sockets, limit, allowed):
    def priced(call, events):
        events[-1]["response"]["usage"]["output_tokens"] = 3000 * call.body.get("generate", True)
        return events

    upstream.model = lambda context: [called("exec_command", cmd="ls missing")]
    upstream.tamper = priced
    variables = codex_home(user, upstream, more=f"supports_websockets = {sockets}\n")
    done = user.run(*limit.split(), "--", *EXEC, "Do the job.", env=variables)
    assert (done.returncode, len(turns(upstream))) == (1, allowed), done.stderr
    assert re.search(f"ERROR: .*{limit}", done.stderr), done.stderr
    log = Path(re.search(r"relay: log in (.*)", done.stderr)[1]).read_text()
    assert log.count("relay: rejected") == 1
    if allowed == 5:
        assert done.stderr.index("relay: loop from turn") < done.stderr.index("ERROR: ")


def in_script(call):
    """As a model does that reaches its tools only through `exec`."""
    script = f"text(await tools.{call['name']}({call.pop('arguments')}))"
    custom = {"type": "custom_tool_call", "name": "exec", "namespace": "functions"}
    return call | custom | {"input": script}


@pytest.mark.codex
@pytest.mark.parametrize(("model", "spelt"), [("gpt-5.5", dict), ("gpt-5.6-sol", in_script)])
def test_codex_may_poll_and_is_stopped_when_it_then_loops(user, upstream, model, spelt):
    def scripted(context):
        outputs = [str(item["output"]) for item in context if "output" in item]
        if not outputs:
            return [spelt(called("exec_command", cmd="cat", tty=True, yield_time_ms=250))]
        if len(outputs) > 4:
            return [spelt(called("exec_command", cmd="ls missing"))]
        session = int(re.search(r'session(?: ID |_id":)(\d+)', outputs[0])[1])
        return [spelt(called("write_stdin", session_id=session, chars="", yield_time_ms=250))]

    upstream.model = scripted
    words = ["--max-repeats", 2, "--max-turns", 12, "--", *EXEC, "-m", model, "Do the job."]
    done = user.run(*words, env=codex_home(user, upstream))
    assert len(turns(upstream)) == 1 + 4 + 3, done.stderr
    assert "--max-repeats 2" in done.stderr and "4 turns only waited or polled" in done.stderr

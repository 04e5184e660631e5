"""What `run` says of an error that ended it, and of a prompt that was cut."""

import json
import shlex
import sys

import pytest

from tests.cli.codex_setup import CODEX, JOB, make_home
from tests.exchange.test_forms import ChatOnly, refusal
from tests.harness.ollama import Ollama, prose
from tests.harness.server import Canned, Reply
from tests.harness.upstream import SSE, Upstream, sse
from tests.harness.upstream import user as asked

pytestmark = pytest.mark.slow

KEY = "sk-fake-run-key-0123456789"
POST = f"""
import os, sys, urllib.request
headers = {{"content-type": "application/json", "authorization": "Bearer {KEY}"}}
for body in sys.stdin:
    url = os.environ["OPENAI_BASE_URL"] + sys.argv[1]
    try:
        urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers)).read()
    except OSError:
        pass
"""
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64," + "A" * 300_000}
TOO_LARGE = Reply(413, {}, [b"<html>\r\n<head><title>413 Request Entity Too Large</title></head>"])
ODD = refusal(400, f"The flux\nof {KEY} is \x1b[31mwrong.", code="flux")


def stderr_after(user, server, *bodies, path="/responses", flags=()):
    lines = [json.dumps({"model": "m", "input": "Hi", "store": False} | body) for body in bodies]
    command = ["--upstream", f"{server.url}/v1", *flags, "--", sys.executable, "-c", POST, path]
    done = user.run(*command, stdin="\n".join(lines))
    assert KEY not in done.stderr
    return done.stderr


def rows_after(user, reply, body=None, **options):
    with Canned() as server:
        server.reply = reply
        summary = stderr_after(user, server, body or {}, **options).partition("summary: ")[2]
    lines = summary.replace(server.url, "http://server").splitlines()[1:]
    return {line[:11].strip(): line[11:] for line in lines}


@pytest.mark.parametrize(
    ("path", "model", "arguments"),
    [
        ("/responses", "it's $(a) b", ["http://server/v1", "--model", "it's $(a) b"]),
        ("/chat/completions", KEY, ["http://server/v1", "--model", "NAME"]),
        (
            "/responses?api-version=1&key=hidden-0123456789",
            "a\nb",
            ["http://server/v1?api-version=1", "--model", "NAME"],
        ),
    ],
)
def test_an_unknown_error_comes_with_a_check_command_to_paste(user, path, model, arguments):
    rows = rows_after(user, ODD, {"model": model}, path=path)
    assert rows["error"].startswith("HTTP 400: flux: The flux of ")
    assert rows["error"].endswith(r"is \x1b[31mwrong.")
    command = rows["help"].partition("run: ")[2]
    assert shlex.split(command) == ["responses-relay", "check", *arguments]


@pytest.mark.codex
def test_codex_finishes_on_a_server_that_refuses_its_namespaces(user):
    with ChatOnly(refusal(400, "tool type namespace not supported")) as server:
        done = user.run("--", CODEX, *JOB.split(), env=make_home(user, f"{server.url}/v1"))
    assert (done.returncode, done.stdout) == (0, "Hello there.\n"), done.stderr
    assert "cut the prompt" not in done.stderr


def test_both_errors_are_given_if_chat_fails_too(user):
    with ChatOnly(refusal(400, "Not implemented")) as server:
        server.model = lambda body: refusal(500, "Oh.")
        said = stderr_after(user, server, {})
    assert "  error    Not implemented (then by chat: HTTP 500: Oh.)\n" in said


def test_an_error_in_a_stream_is_given_too(user):
    reply = Reply(200, SSE, sse([{"type": "error", "message": "The flux is wrong."}]))
    rows = rows_after(user, reply, {"stream": True})
    assert (rows["error"], "check" in rows["help"]) == ("The flux is wrong.", True)


def test_an_error_that_the_run_got_over_is_not_given(user):
    with Upstream() as server:
        replies = [ODD]
        usual = server.respond
        server.respond = lambda request: replies.pop() if replies else usual(request)
        assert "flux" not in stderr_after(user, server, {}, {})


def test_images_that_are_too_large_together_are_named_with_what_would_help(user):
    rows = rows_after(user, TOO_LARGE, {"input": [asked([IMAGE]), asked([IMAGE])]})
    assert rows["error"] == "HTTP 413: 413 Request Entity Too Large"
    assert "600 kB in 2 images" in rows["help"]
    assert "fewer or smaller images" in rows["help"]


def test_images_are_not_blamed_for_a_request_that_has_none(user):
    assert "image" not in rows_after(user, TOO_LARGE)["help"]


@pytest.mark.parametrize(
    ("reply", "is_busy"),
    [
        (refusal(503, "At capacity.", code="server_is_overloaded"), True),
        (refusal(429, "No more.", code="insufficient_quota"), False),
        (refusal(401, "A wrong key."), False),
    ],
)
def test_only_a_busy_server_gets_the_advice_to_retry(user, reply, is_busy):
    rows = rows_after(user, reply)
    assert rows["error"].startswith(f"HTTP {reply.status}")
    assert "--retry" in rows["help"] if is_busy else "help" not in rows


def test_a_run_that_had_the_flag_is_not_told_of_it(user):
    rows = rows_after(user, refusal(503, "At capacity."), flags=["--retry=1"])
    assert (rows["error"], "help" in rows) == ("HTTP 503: At capacity.", False)


@pytest.mark.parametrize(
    ("path", "key", "flags"),
    [
        ("/responses", "input", []),
        ("/responses", "input", ["--set=relay_chat=true"]),
        ("/chat/completions", "messages", []),
    ],
)
def test_a_cut_prompt_is_told_once_with_the_cure(user, path, key, flags):
    bodies = [{key: [asked(prose(tokens))]} for tokens in (3000, 6000, 7000)]
    with Ollama() as server:
        said = stderr_after(user, server, *bodies, path=path, flags=flags)
    [warning] = [line for line in said.splitlines() if "OLLAMA_CONTEXT_LENGTH" in line]
    assert "counted only 4,096 input tokens for a prompt of at least 5,9" in warning


def test_a_cut_prompt_is_told_while_the_command_still_runs(user):
    body = json.dumps({"model": "m", "input": prose(60_000)})
    with Ollama() as server:
        command = ["--upstream", f"{server.url}/v1", "--", sys.executable, "-c", POST, "/responses"]
        with user.start(*command) as process:
            print(body, file=process.stdin, flush=True)
            assert any("probably cut the prompt" in line for line in process.stderr)
            assert process.poll() is None
            process.communicate()

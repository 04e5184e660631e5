"""A conversation's own secrets stay out of a recording, and all its other words stay in."""

import json
import re
import sys

import pytest
from mitmproxy import http
from mitmproxy.test import tflow

from responses_relay.api import text_secrets
from responses_relay.api.text_secrets import KnownSecrets
from responses_relay.proxy.secret_variables import SecretVariables
from responses_relay.recording import files, parsing
from responses_relay.recording.scrub import scrubbed
from tests.cli import User
from tests.harness.clients import events_in, sdk
from tests.harness.hooks import pieces, request
from tests.harness.upstream import JSON, SSE, said, sse, user
from tests.replay.test_replay import asking, exchange, play, post

__all__ = ["play"]

URL = "https://upstream.example/v1/responses"
RANDOM = "Zq8Xw3LmT5vB7nK2Rj9Yd4Hs6Fc1Gp0Ue7Ai"
PEM_BODY = f"{RANDOM}/{RANDOM}\n{RANDOM}+{RANDOM}\nAg=="
# They are put together here, so that no scanner takes this file for a leak.
SHAPES = [
    *(f"{prefix}{RANDOM}" for prefix in ("sk-proj-", "sk-ant-api03-", "sk_live_", "ghp_", "hf_")),
    *(f"{prefix}{RANDOM}" for prefix in ("github_pat_", "glpat-", "xoxb-12-", "whsec_", "gsk_")),
    "AKIA" + RANDOM[:16].upper(),
    "AIza" + RANDOM[:35],
    f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
]


def hidden(text):
    return re.sub(r"redacted-[0-9a-f]{16}", "X", text)


def scrub(asked, reply, **variables):
    state = tflow.tflow(req=asked, resp=reply).get_state()
    return scrubbed(state, 10**9, frozenset(), KnownSecrets.among(variables.items()))


def recorded(text, **variables):
    """The text as a request, a tool's JSON, a stream and its last event all record it."""
    body = json.dumps({"input": text, "output": json.dumps({"text": text})})
    deltas = [{"type": "a.delta", "delta": piece} for piece in pieces(text, 3)]
    stream = b"".join(sse([*deltas, {"type": "a.done", "text": text}]))
    flow = scrub(request("POST", URL, body), http.Response.make(200, stream, SSE), **variables)
    *deltas, done = events_in(flow.response.text)
    asked = flow.request.json()
    texts = {asked["input"], json.loads(asked["output"])["text"], done["text"]}
    (only,) = texts | {"".join(event["delta"] for event in deltas)}
    return hidden(only)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_PASSWORD", "correct-horse-battery"),
        ("PGPASSWORD", 'pä"ss\\w0rd/&'),
        ("SMTP_PASS", "two words here"),
        ("AWS_SECRET_ACCESS_KEY", f"/{RANDOM}/a+b"),
        ("SECRET_KEY_BASE", RANDOM),
        ("STRIPE_KEY", RANDOM),
        ("apiToken", "hunter2hunter2"),
        ("SLACK_WEBHOOK_URL", f"https://hooks.example/{RANDOM}"),
        ("TLS_PRIVATE_KEY", f"first {RANDOM}\nsecond"),
    ],
)
def test_a_secret_variables_value_is_replaced_wherever_it_stands(name, value):
    assert recorded(f"It is {value}, yes.", **{name: value}) == "It is X, yes."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DEBUG_TOKEN", "1"),
        ("PASSWORD", "password"),
        ("DB_PASSWORD", "postgres"),
        ("API_KEY", "not-needed"),
        ("MAX_TOKENS", "10000000"),
        ("TOKEN_LIMIT", "10000000"),
        ("GIT_AUTHOR_NAME", "Jane Austen"),
        ("PWD", f"/tmp/{RANDOM}"),
        ("OLDPWD", f"/tmp/{RANDOM}"),
        ("SSH_AUTH_SOCK", f"/tmp/{RANDOM}/agent"),
        ("SSH_PRIVATE_KEY", "/home/jane/.ssh/id_rsa"),
        ("GOOGLE_APPLICATION_CREDENTIALS", f"/etc/{RANDOM}.json"),
        ("TOKEN_URL", f"https://a.example/{RANDOM}"),
        ("JIRA_PROJECT_KEY", "harbour-systems"),
        ("CACHE_KEY", RANDOM),
        ("BUILD_ID", RANDOM),
        ("DATABASE_URL", "postgres://postgres:postgres@db/app"),
    ],
)
def test_an_ordinary_value_stays(name, value):
    text = f"{name}={value}\nIt is {value}."
    assert recorded(text, **{name: value}) == text


@pytest.mark.parametrize("value", ["swordfish", "hunter2", "80417265"])
def test_a_password_that_is_a_word_or_a_number_is_replaced_only_after_its_name(value):
    text = f"DB_PASSWORD={value}\nI like {value}."
    assert recorded(text, DB_PASSWORD=value) == f"DB_PASSWORD=X\nI like {value}."


def test_the_password_in_any_variables_url_is_a_secret():
    url = "postgres://app:tr0ub4dor-3@db/app"
    assert recorded("It is tr0ub4dor-3.", DATABASE_URL=url) == "It is X."


@pytest.mark.parametrize("key", SHAPES)
def test_a_key_of_a_known_shape_is_replaced(key):
    assert recorded(f"{key}\n{key} and '{key}'.") == "X\nX and 'X'."


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("redis://:%s@db/0", RANDOM),
        ('export OTHER_API_KEY="%s" # old', RANDOM),
        ("-----BEGIN RSA PRIVATE KEY-----\n%s\n-----END RSA PRIVATE KEY-----", PEM_BODY),
    ],
)
def test_a_secret_is_known_by_its_surroundings(text, left):
    assert recorded(text % left) == text % "X"


@pytest.mark.parametrize(
    "text",
    [
        f"gAAAA{RANDOM}-sk-{RANDOM}_ghp_{RANDOM}",
        f"task-{RANDOM} sk-your-api-key-goes-right-here",
        "API_KEY=your-api-key-here\nAPI_KEY=${OTHER_9xKq2_KEY}\nAPI_KEY=getKeyFromV4ultX9z(1)",
        "postgres://user:password@db postgres://user:${DB_PASS_2}@db https://a.example:8080/@jane",
    ],
)
def test_what_only_resembles_a_key_stays(text):
    assert recorded(text) == text


def test_a_reply_that_quotes_a_printed_secret_bare_loses_it():
    asked = request("POST", URL, json.dumps({"input": f"OTHER_TOKEN={RANDOM}"}))
    flow = scrub(asked, http.Response.make(200, json.dumps({"text": f"Use {RANDOM}."}), JSON))
    assert hidden(flow.response.json()["text"]) == "Use X."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("x-author", "Jane Austen"),
        ("x-litellm-key-tpm-limit", "10000000"),
        ("x-litellm-key-spend", "0.00012345678901234"),
        ("x-token-expires-at", "2026-01-01T00:00:00Z"),
        ("x-cache-key", "pride-and-prejudice"),
    ],
)
@pytest.mark.parametrize("status", [200, 429])
def test_a_header_that_only_sounds_like_a_key_changes_nothing(name, value, status):
    text = json.dumps({"input": f"About {value}."})
    flow = scrub(
        request("POST", URL, text, **{name: value}), http.Response.make(status, text, {name: value})
    )
    for message in (flow.request, flow.response):
        assert (message.text, message.headers[name]) == (text, value)


@pytest.mark.parametrize(
    "name",
    ["x-api-key", "x-authorization", "helicone-auth", "x-bf-vk", "x-authkey", "x-password-reset"],
)
@pytest.mark.parametrize("value", [RANDOM, f"Bearer {RANDOM}"])
def test_a_key_in_a_header_is_never_recorded(name, value):
    flow = scrub(request("POST", URL, "{}", **{name: value}), http.Response.make(200))
    assert RANDOM not in str(flow.get_state())


def test_a_key_of_a_known_shape_is_replaced_under_any_name():
    asked = request("GET", f"https://a.example/v1/files?of={SHAPES[0]}", x_note=SHAPES[3])
    assert RANDOM not in str(scrub(asked, http.Response.make(200)).get_state())


def test_another_value_of_what_only_sounds_like_a_key_is_a_miss(play):
    def by(author):
        return post(asking(user(f"About {author}.")), x_author=author)

    def titled(title):
        return {"prompt": {"id": "pmpt_1", "variables": {"credentials": title}}}

    ask = play(exchange(by("Jane Austen"), "Jane"), exchange(titled("a surgeon"), "surgeon"))
    assert (ask(by("Jane Austen")), ask(titled("a surgeon"))) == ("Jane", "surgeon")
    assert "First difference" in ask(by("Emily Bronte"))
    assert "First difference" in ask(titled("a harbour master"))


def test_an_earlier_releases_placeholder_for_a_sound_alike_still_matches(play):
    ask = play(exchange(asking(user("About redacted-0123456789abcdef.")), "hit"))
    assert ask(post(asking(user("About Jane Austen.")), x_author="Jane Austen")) == "hit"


def test_a_standing_relay_sees_an_env_file_that_appears(start, confdir, tmp_path, upstream):
    upstream.model = lambda context: [said(context[0]["content"])]
    relay = start(relay_record=tmp_path / "a.flows")
    (confdir / ".env").write_text("DB_PASSWORD=horse-battery-1")
    with sdk(relay.url).responses.connect() as socket:
        socket.response.create(model="m", input="Use horse-battery-1.")
        next(event for event in socket if event.type == "response.completed")
    relay.stop()
    (flow,) = files.read(tmp_path / "a.flows")
    messages = hidden(str([message.content for message in flow.websocket.messages]))
    assert ("Use X." in messages, "horse" in messages) == (True, False)


def test_a_query_parameter_that_only_sounds_like_a_key_is_kept_and_compared():
    asked = request("GET", f"https://a.example/v1/files?author=Jane&key={RANDOM}")
    flow = scrub(asked, http.Response.make(200))
    assert hidden(flow.request.path) == "/v1/files?author=Jane&key=X"
    routes = {parsing.parse_request(one, b"").route for one in (asked, flow.request)}
    assert routes == {"GET /v1/files?author=Jane"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("credentials", "board-certified surgeon"),
        ("credentials", "board-certified"),
        ("credentials", {"type": "input_text", "text": "A surgeon {since 1990}"}),
        ("authorization", "Approved by the harbour master"),
        ("trade_secret", "Add more butter"),
        ("headers", "Name, Age, Town"),
    ],
)
def test_a_prompts_variable_is_text_whatever_its_name(name, value):
    variables = {"first": {"text": "}"}, name: value}
    body = {
        "prompt": {"variables": variables | {"api_key": RANDOM}},
        "api_key": "a",
        "input": value,
    }
    flow = scrub(request("POST", URL, json.dumps(body)), http.Response.make(200))
    left = body | {"prompt": {"variables": variables | {"api_key": "X"}}, "api_key": "X"}
    assert json.loads(hidden(flow.request.text)) == left


def test_an_env_file_is_read_again_when_it_changes(tmp_path, monkeypatch):
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    secrets = SecretVariables()
    for value in ("first-secret-1", "second-secret-22"):
        assert value not in secrets.current().values
        (tmp_path / ".env").write_text(f"export A_TOKEN='{value}'\r\n")
        assert value in secrets.current().values
    assert "first-secret-1" in secrets.current().values


@pytest.mark.parametrize(
    ("live", "fits"),
    [
        ("A_TOKEN=<credential>\nUse <credential>.", True),
        (f"A_TOKEN={RANDOM}\nUse {RANDOM}.", True),
        ("A_TOKEN=\nUse <credential>.", True),
        ("A_TOKEN=dummy\nUse <credential>.", True),
        ("A_TOKEN=None\nUse None.", True),
        ("A_TOKEN=fake\nUse fake.", True),
        ("A_TOKEN=\nUse no key.", True),
        ("A_TOKEN=dummy\nUse nothing.", False),
        ("A_TOKEN=dummy\nB=1\nUse <credential>.", False),
        (f"A_TOKEN={RANDOM}\nLose {RANDOM}.", False),
        (f"A_TOKEN={RANDOM}\nUse {RANDOM}. Now.", False),
    ],
)
def test_only_what_may_be_a_secret_fills_a_placeholder(live, fits):
    recorded_text = "A_TOKEN=<credential>\nUse <credential>."
    assert text_secrets.alike_but_for_secrets(live, recorded_text, {"fake", "no key"}) == fits


PRINTING = """
import json, os, urllib.request
text = open(".env").read() + os.environ["SERVICE_TOKEN"]
body = json.dumps({"model": "m", "input": text, "stream": True}).encode()
print(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/responses", body).read().decode())
"""


@pytest.mark.parametrize("name", ["a.flows", "a.yaml"])
@pytest.mark.slow
def test_a_job_that_prints_its_env_file_replays_with_other_values(
    tmp_path, confdir, upstream, name
):
    person = User(tmp_path, confdir)
    upstream.model = lambda context: [said(f"You said: {context[0]['content']}")]

    def run(mode, mark):
        lines = f"DEBUG_TOKEN=1\nDB_PASSWORD=horse-{mark}-1\nDB=pg://app:staple-{mark}-2@db/app\n"
        (tmp_path / ".env").write_text(lines)
        variables = {"SERVICE_TOKEN": f"battery-{mark}-3", "OPENAI_BASE_URL": f"{upstream.url}/v1"}
        done = person.run(mode, name, "--", sys.executable, "-c", PRINTING, env=variables)
        assert done.returncode == 0, done.stderr
        return hidden(events_in(done.stdout)[-1]["response"]["output"][0]["content"][0]["text"])

    assert "battery-mine-3" in run("--record", "mine")
    assert b"-mine-" not in (tmp_path / name).read_bytes()
    assert len(list(files.read(tmp_path / name))) == 1
    assert (
        run("--replay", "yours")
        == "You said: DEBUG_TOKEN=1\nDB_PASSWORD=X\nDB=pg://app:X@db/app\nX"
    )
    assert len(upstream.calls) == 1

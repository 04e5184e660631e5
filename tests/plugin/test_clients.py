"""A marked test's request goes through the relay or is stopped, however its client was made."""

import pytest

from tests.harness.server import Canned
from tests.harness.upstream import said

CLIENTS = """
import os, subprocess, sys, urllib.request
import agents, httpx2, openai, pytest, requests

URL = os.environ["OPENAI_BASE_URL"]
EARLY_ENVIRONMENT = dict(os.environ)
SESSION = requests.Session()
HTTPX = httpx2.Client()
ASYNC_ON_IMPORT = openai.AsyncOpenAI()
PROGRAM = '''
import json, os, urllib.request
body = json.dumps({"model": "m", "input": "program"}).encode()
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/responses", body)
'''

class Subclass(openai.OpenAI):
    pass

SUBCLASS = Subclass()
made = {}

@pytest.fixture(scope="session")
def client():
    return openai.OpenAI()

def ask(client, text):
    assert client.responses.create(model="m", input=text).output_text == "Yes."

def body(text):
    return {"model": "m", "input": text}

def test_unmarked_first(client):
    ask(client, "unmarked first")
    SESSION.post(f"{URL}/responses", json=body("unmarked requests"))
    agents.set_default_openai_client(openai.AsyncOpenAI())

def test_session_fixture(client, relay):
    ask(client, "fixture")
    ask(client.with_options(timeout=30), "copy")
    made["marked"] = openai.OpenAI()
    made["url"] = relay.base_url

def test_unmarked_between(client):
    assert os.environ["OPENAI_BASE_URL"] == URL
    ask(client, "unmarked between")
    ask(made["marked"], "unmarked with a marked test's client")
    requests.post(made["url"] + "/responses", json=body("unmarked with its address"))
    with made["marked"].responses.connect() as socket:
        socket.response.create(**body("unmarked socket"))
        assert socket.recv().type == "response.created"
    made["between"] = openai.OpenAI()

@pytest.mark.relay
def test_other_clients():
    ask(SUBCLASS, "subclass")
    ask(made["between"], "between")
    ask(made["marked"], "marked")
    ask(openai.OpenAI(base_url=URL.replace("127.0.0.1", "localhost")), "explicit")
    HTTPX.post(f"{URL}/responses", json=body("httpx")).raise_for_status()
    SESSION.post(f"{URL}/responses", json=body("requests")).raise_for_status()
    urllib.request.urlopen(f"{URL}/responses", b'{"model": "m", "input": "urllib"}')
    subprocess.run([sys.executable, "-c", PROGRAM], env=EARLY_ENVIRONMENT, check=True)

@pytest.mark.relay
async def test_async_clients():
    stream = await ASYNC_ON_IMPORT.responses.create(**body("async"), stream=True)
    assert [event async for event in stream][-1].response.output_text == "Yes."
    result = await agents.Runner.run(agents.Agent("Pilot", model="m"), "agents")
    assert result.final_output == "Yes."

def test_what_is_not_the_upstream(relay):
    reply = openai.OpenAI(base_url=os.environ["OTHER"]).responses.create(**body("unrelated"))
    assert reply.output_text == "From the gateway."
    assert requests.get(URL.removesuffix("/v1") + "/health").ok
    mock = httpx2.MockTransport(lambda request: httpx2.Response(200, text=str(request.url)))
    assert httpx2.Client(transport=mock).get(f"{URL}/models").text == f"{URL}/models"
    assert relay.exchanges == []
"""

UNMOVABLE = """
import contextlib, http.client, os, socket, urllib.parse, urllib.request
import openai, pytest

URL = os.environ["OPENAI_BASE_URL"]
PORT = urllib.parse.urlsplit(URL).port
CLIENT = openai.OpenAI()
OPEN = http.client.HTTPConnection("127.0.0.1", PORT)
OPEN.connect()

@pytest.fixture(scope="session")
def websocket():
    with CLIENT.responses.connect() as connection:
        yield connection

def test_unmarked(websocket):
    pass

@pytest.mark.relay
class TestStopped:
    def test_open_websocket(self, websocket):
        with contextlib.suppress(Exception):
            websocket.response.create(model="m", input="open")

    def test_open_connection(self):
        with contextlib.suppress(Exception):
            OPEN.request("POST", "/v1/responses", "{}")

    def test_own_proxy(self):
        proxy = urllib.request.ProxyHandler({"http": os.environ["OTHER"]})
        with contextlib.suppress(Exception):
            urllib.request.build_opener(proxy).open(f"{URL}/responses", b"{}")

    def test_bare_socket(self):
        with contextlib.suppress(Exception), socket.socket() as bare:
            bare.connect(("127.0.0.1", PORT))
            bare.sendall(b"GET /v1/models HTTP/1.1\\r\\nhost: x\\r\\n\\r\\n")

def test_unmarked_afterwards():
    OPEN.request("GET", "/v1/afterwards")
    assert OPEN.getresponse().status == 200
"""


@pytest.fixture(autouse=True)
def _variables(project, upstream, gateway, monkeypatch):
    upstream.model = lambda context: [said("Yes.")]
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-fake")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("OTHER", gateway.url)


@pytest.mark.slow
def test_every_client_of_a_marked_test_goes_through_the_relay(
    project, pytester, upstream, gateway, recorded
):
    pytester.makepyfile(test_it=CLIENTS)
    asyncio = ["-p", "pytest_asyncio.plugin", "--asyncio-mode=auto"]
    project(*asyncio, "--relay-mode=once").assert_outcomes(passed=6, warnings=0)
    asked = [call.body["input"] for call in upstream.calls if call.body]
    unmarked = [text for text in asked if "unmarked" in text]
    assert (len(unmarked), len(asked)) == (6, 18)
    assert recorded() == sorted((text for text in asked if text not in unmarked), key=str)

    upstream.calls.clear()
    project(*asyncio).assert_outcomes(passed=6, warnings=0)
    assert [call.body["input"] for call in upstream.calls if call.body] == unmarked
    assert [call.body["input"] for call in gateway.calls] == ["unrelated"] * 2
    # The relay would have asked for an unencoded reply.
    over_http = [call.request for call in upstream.calls if not call.socket]
    assert all("gzip" in request.headers["accept-encoding"] for request in over_http)


@pytest.mark.slow
def test_what_cannot_be_moved_is_stopped_and_fails_its_test(project, pytester, upstream, gateway):
    pytester.makepyfile(test_it=UNMOVABLE)
    result = project()
    result.assert_outcomes(passed=2, failed=4)
    stopped = f"to 127.0.0.1:{upstream.port} was stopped, since it would have gone round the relay."
    kinds = ["a message on a WebSocket", "a request", "a request", "a connection"]
    result.stdout.fnmatch_lines([f"relay: {kind} {stopped}" for kind in kinds])
    assert [call.request.path for call in upstream.calls] == ["/v1/afterwards"]
    assert len(upstream.upgrades) == 1
    assert gateway.calls == []


@pytest.mark.slow
def test_a_server_in_the_recording_is_replayed_where_no_variable_names_it(
    project, pytester, gateway, monkeypatch
):
    pytester.makepyfile(
        test_it=f"""
        import requests

        def test_it(relay):
            reply = requests.post("{gateway.url}/v1/responses", json={{"input": "Dover"}})
            assert "From the gateway." in reply.text
        """
    )
    monkeypatch.setenv("OPENAI_BASE_URL", f"{gateway.url}/v1")
    project("--relay-mode=once").assert_outcomes(passed=1)
    monkeypatch.delenv("OPENAI_BASE_URL")
    project().assert_outcomes(passed=1, warnings=0)
    assert len(gateway.calls) == 1


def test_each_upstream_is_reached_through_the_users_proxy(project, pytester, stack, monkeypatch):
    proxy = stack.enter_context(Canned())
    pytester.makepyfile(
        test_it="""
        import requests

        def test_it(relay):
            for host in ("one.invalid", "two.invalid"):
                requests.post(f"https://{host}/v1/responses", json={"input": "Dover"})
        """
    )
    monkeypatch.setenv("OPENAI_BASE_URL", "https://one.invalid/v1")
    monkeypatch.setenv("OPENAI_API_BASE", "https://two.invalid/v1")
    monkeypatch.setenv("https_proxy", f"http://u:p@127.0.0.1:{proxy.port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    project("--relay-mode=once").assert_outcomes(passed=1)
    asked = [(request.path, request.headers["proxy-authorization"]) for request in proxy.requests]
    assert asked == [("one.invalid:443", "Basic dTpw"), ("two.invalid:443", "Basic dTpw")]

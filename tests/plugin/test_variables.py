"""Whichever variable names a server, and whenever it is set, a key reaches only its own server.

`relay_upstream` names `upstream`, which so plays the server that is used when nothing is set.
"""

import os

import pytest

# It loads settings and reads its variables in the ways of the real frameworks.
FRAMEWORK = """
import json, os, sys, urllib.request

def load(override=False):
    for line in open(".env"):
        name, value = line.strip().split("=")
        if override:
            os.environ[name] = value
        else:
            os.environ.setdefault(name, value)

def ask(text, *names, key="OPENAI_API_KEY"):
    url = next(os.environ[name] for name in names or ["OPENAI_BASE_URL"] if name in os.environ)
    body = json.dumps({"model": "m", "input": text}).encode()
    headers = {"authorization": "Bearer " + os.environ[key]}
    return urllib.request.urlopen(urllib.request.Request(url + "/responses", body, headers)).read()
"""
HEAD = """
import os, subprocess, sys, pytest
from framework import ask, load

def run(code):
    return subprocess.run([sys.executable, "-c", "from framework import *; " + code]).returncode
"""


@pytest.fixture(autouse=True)
def _framework(pytester):
    pytester.makepyfile(framework=FRAMEWORK)


@pytest.fixture
def dotenv(pytester, gateway):
    settings = f"OPENAI_BASE_URL={gateway.url}/gate\nOPENAI_API_KEY=sk-gate\nOWN_KEY=sk-own\n"
    (pytester.path / ".env").write_text(settings)


def keys(server):
    return {call.request.headers["authorization"] for call in server.calls}


@pytest.mark.parametrize(
    ("on_import", "in_test"),
    [
        ("load()", "pass"),
        ("", "load()"),
        ("", "load(override=True)"),
        ("", "monkeypatch.setenv('OPENAI_BASE_URL', 'GATE'); load()"),
    ],
)
@pytest.mark.slow
def test_a_gateways_key_goes_to_the_gateway(
    project, pytester, upstream, gateway, recorded, dotenv, on_import, in_test
):
    suite = f"""
{on_import}
def test_it(relay, monkeypatch):
    {in_test}
    assert b"From the gateway." in ask("here")
    assert run("ask('program')") == 0
    assert os.system(sys.executable + ''' -c "import framework; framework.ask('shell')"''') == 0

def test_unmarked():
    assert os.environ["OPENAI_API_KEY"] == "sk-gate"
    assert os.environ.get("OPENAI_BASE_URL", "GATE") == "GATE"
"""
    pytester.makepyfile(test_it=HEAD + suite.replace("GATE", f"{gateway.url}/gate"))
    project("--relay-mode=once").assert_outcomes(passed=2, warnings=0)
    assert recorded() == ["here", "program", "shell"]
    assert [call.request.path for call in gateway.calls] == ["/gate/responses"] * 3
    assert (keys(gateway), upstream.calls) == ({"Bearer sk-gate"}, [])


def test_a_key_from_a_file_whose_server_was_hidden_is_stopped(
    project, pytester, upstream, gateway, dotenv
):
    suite = """
def test_it(relay):
    run("load(); ask('program', key='OWN_KEY')")
"""
    pytester.makepyfile(test_it=HEAD + suite)
    result = project("--relay-mode=once")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["relay: * OWN_KEY in *.env would have gone to 127.0.0.1:*"])
    result.stdout.no_fnmatch_line("*sk-own*")
    assert upstream.calls == gateway.calls == []


@pytest.mark.slow
def test_each_variable_leads_through_the_relay_to_its_own_server(
    project, pytester, upstream, gateway, recorded, monkeypatch
):
    suite = """
EARLY = os.environ["OPENAI_API_BASE"]

def test_it(relay, monkeypatch):
    ask("sdk")
    assert b"From the gateway." in ask("framework", "OPENAI_API_BASE", "OPENAI_BASE_URL")
    assert run("ask('program', 'OPENAI_API_BASE')") == 0
    monkeypatch.setenv("CACHED", EARLY)
    ask("cached", "CACHED")
"""
    pytester.makepyfile(test_it=HEAD + suite)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
    monkeypatch.setenv("OPENAI_API_BASE", f"{gateway.url}/gate")
    project("--relay-mode=once").assert_outcomes(passed=1, warnings=0)
    project().assert_outcomes(passed=1, warnings=0)
    assert recorded() == ["cached", "framework", "program", "sdk"]
    assert [call.body["input"] for call in upstream.calls] == ["sdk"]
    assert [call.body["input"] for call in gateway.calls] == ["framework", "program", "cached"]


@pytest.mark.slow
def test_our_variable_never_takes_a_client_from_the_server_of_another(
    project, pytester, upstream, gateway, recorded
):
    suite = f"""
@pytest.fixture(autouse=True)
def settings(monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", "{gateway.url}/gate")

def test_here(relay):
    ask("here", "OPENAI_BASE_URL", "OPENAI_API_BASE")

def test_program(relay):
    run("ask('program', 'OPENAI_BASE_URL', 'OPENAI_API_BASE')")
"""
    pytester.makepyfile(test_it=HEAD + suite)
    result = project("--relay-mode=once")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["relay: a request was stopped *name different servers*"])
    assert recorded() == [call.body["input"] for call in gateway.calls] == ["here"]
    assert upstream.calls == []


@pytest.mark.slow
def test_an_upstream_that_is_no_url_stops_recording_but_not_replay(project, pytester, monkeypatch):
    pytester.makepyfile(test_it=HEAD + "def test_it(relay):\n    ask('here')")
    project("--relay-mode=once").assert_outcomes(passed=1)
    monkeypatch.setenv("OPENAI_BASE_URL", "your-url-here")
    project().assert_outcomes(passed=1)
    result = project("--relay-mode=rewrite")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["relay: OPENAI_BASE_URL takes an http:// or https:// URL*"])


REAL = """
import aiohttp, dotenv, pytest
from langchain_openai import ChatOpenAI

def model():
    return ChatOpenAI(model="m", use_responses_api=True)

@pytest.mark.relay
def test_loaded_late():
    dotenv.load_dotenv(".env")
    assert model().invoke("late").text == "From the gateway."

def test_unmarked():
    global CACHED
    CACHED = model()

@pytest.mark.relay
async def test_made_earlier():
    assert (await CACHED.ainvoke("cached")).text == "From the gateway."
    async with aiohttp.ClientSession() as session:
        reply = await session.post(f"{CACHED.openai_api_base}/responses", json={"input": "aiohttp"})
        assert "From the gateway." in await reply.text()
"""


@pytest.fixture(scope="module")
def real_packages(install):
    return install("aiohttp", "langchain-openai", "python-dotenv")


@pytest.mark.install
@pytest.mark.timeout(900)
def test_real_langchain_dotenv_and_aiohttp(
    real_packages, project, pytester, upstream, gateway, recorded, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(real_packages), prepend=os.pathsep)
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    (pytester.path / ".env").write_text(f"OPENAI_API_BASE={gateway.url}/v1\nOPENAI_API_KEY=sk-gate")
    pytester.makepyfile(test_it=REAL)
    asyncio = ["-p", "pytest_asyncio.plugin", "--asyncio-mode=auto"]
    project(*asyncio, "--relay-mode=once").assert_outcomes(passed=3)
    project(*asyncio).assert_outcomes(passed=3)
    assert len(recorded()) == len(gateway.calls) == 3
    assert gateway.calls[0].request.headers["authorization"] == "Bearer sk-gate"
    assert upstream.calls == []

"""The plugin with every endpoint, both forms of recording, injected faults and unused replies."""

import pytest

from tests.harness import retrieval
from tests.plugin.test_plugin import AGENT

RETRIEVAL = f"""
import pytest
from agent import research

@pytest.mark.parametrize("form", ["flows", "yaml"])
def test_it(relay, form):
    assert research() == {retrieval.LEARNT}
    transports = [exchange.facts["transport"] for exchange in relay.exchanges]
    assert transports == ["http", "socket", "socket"]
"""

# Its clients have the upstream's own address, and two tests share a socket.
SOCKETS = """
import asyncio, openai, pytest

CLIENT, ASYNC = openai.OpenAI(api_key="k"), openai.AsyncOpenAI(api_key="k")

def answer(socket, text):
    socket.response.create(model="m", input=text)
    return next(event for event in socket if event.type in ("response.completed", "error"))

@pytest.fixture(scope="module")
def socket():
    with CLIENT.responses.connect() as socket:
        yield socket

@pytest.mark.parametrize("text", "ab")
def test_shared(relay, socket, text):
    relay.inject("1:429")
    assert answer(socket, text).status == 429
    assert answer(socket, text).response.output_text == "Seen 1."
    assert [exchange.status for exchange in relay.exchanges] == [429, 200]

@pytest.mark.relay
def test_async():
    async def ask():
        async with ASYNC.responses.connect() as socket:
            await socket.response.create(model="m", input="c")
            return (await socket.recv()).type
    assert asyncio.run(ask()) == "response.created"
"""


@pytest.fixture
def upstream(stack):
    return stack.enter_context(retrieval.RetrievalUpstream())


def recordings(pytester):
    return sorted(file.name for file in pytester.path.glob("flows/*/*"))


@pytest.mark.slow
def test_a_retrieval_agent_and_sockets_replay_offline_in_both_forms(
    project, pytester, upstream, monkeypatch
):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
    pytester.makepyfile(agent=retrieval.AGENT, test_it=RETRIEVAL, test_sockets=SOCKETS)
    text = pytester.path / "flows" / "test_it" / "test_it[yaml].yaml"
    text.parent.mkdir(parents=True)
    text.with_name("test_it[flows].flows").touch()  # A recording that is made anew keeps its form.
    project("--relay-mode=rewrite").assert_outcomes(passed=5, warnings=0)
    assert recordings(pytester)[1:3] == ["test_it[flows].flows", text.name]
    assert "Und in Büsum?" in text.read_text()
    assert [call.body["input"] for call in upstream.calls[-3:]] == [*"abc"]
    upstream.__exit__()
    project("--relay-strict").assert_outcomes(passed=5, warnings=0)


@pytest.mark.slow
def test_faults_unused_replies_and_unowned_recordings(project, pytester, upstream):
    tests = """
        import os, pytest
        from agent import ask

        def test_retry(relay):
            relay.inject("2:429")
            assert [bool(ask(text)) for text in "abb"] == [True, False, True]
            assert [exchange.status for exchange in relay.exchanges] == [200, 429, 200]
            assert relay.exchanges[1].facts["decision"] == "injected fault"

        @pytest.mark.relay
        def test_shrinks():
            assert all(map(ask, QUESTIONS))

        @pytest.mark.relay
        def test_NAME():
            assert ask("a")
        """
    pytester.makepyfile(agent=AGENT, test_it=tests.replace("QUESTIONS", '"ab"'))
    earlier = pytester.path / "flows" / "test_it" / "test_shrinks.flows"
    earlier.parent.mkdir(parents=True)
    earlier.touch()
    result = project("--relay-mode=rewrite", "-o", "relay_format=yaml")
    assert recordings(pytester) == ["test_NAME.yaml", "test_retry.yaml", "test_shrinks.yaml"]
    result.assert_outcomes(passed=3, warnings=0)
    result.stdout.no_fnmatch_line("*no test owns*")
    assert len(upstream.calls) == 5

    pytester.makepyfile(test_it=tests.replace("QUESTIONS", '"a"').replace("NAME", "renamed"))
    (pytester.mkdir("flows/test_gone") / "test_old.yaml").touch()
    (pytester.mkdir("flows/samples") / "mine.flows").touch()
    unused = "*test_shrinks.yaml: 1 recorded reply was not used: flow 2 (POST /team/api/responses)."
    result = project("-k", "shrinks")
    result.assert_outcomes(passed=1, warnings=1)
    result.stdout.fnmatch_lines([unused])
    listed = [
        "*no test owns*",
        "flows/test_gone/test_old.yaml",
        "flows/test_it/test_NAME.yaml",
        "=*",
    ]
    result.stdout.fnmatch_lines(listed, consecutive=True)

    result = project("--relay-strict", "test_it.py::test_retry", "test_it.py::test_shrinks")
    result.assert_outcomes(passed=2, errors=1)
    result.stdout.fnmatch_lines([unused, "To record it, run: pytest --relay-mode=rewrite *"])
    result.stdout.no_fnmatch_line("flows/test_it/*")
    assert len(upstream.calls) == 5

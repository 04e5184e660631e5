"""The plugin with every endpoint, both forms of recording, injected faults and unused replies."""

import pytest

from tests.harness import retrieval
from tests.plugin.test_plugin import AGENT


@pytest.fixture
def upstream(stack):
    return stack.enter_context(retrieval.RetrievalUpstream())


def recordings(pytester):
    return sorted(file.name for file in pytester.path.glob("flows/*/*"))


def test_a_retrieval_agent_replays_offline_in_both_forms(project, pytester, upstream):
    pytester.makepyfile(
        agent=retrieval.AGENT,
        test_it=f"""
        import pytest
        from agent import research

        @pytest.mark.parametrize("form", ["flows", "yaml"])
        def test_it(relay, form):
            assert research() == {retrieval.LEARNT}
            transports = [exchange.facts["transport"] for exchange in relay.exchanges]
            assert transports == ["http", "socket", "socket"]
        """,
    )
    for form in ("flows", "yaml"):
        words = ["--relay-mode=once", "-o", f"relay_format={form}", "-k", form]
        project(*words).assert_outcomes(passed=1, warnings=0)
    assert recordings(pytester) == ["test_it[flows].flows", "test_it[yaml].yaml"]
    upstream.__exit__()
    project("--relay-strict").assert_outcomes(passed=2, warnings=0)


def test_the_sockets_of_clients_made_on_import_are_moved_to_the_relay(
    project, pytester, upstream, monkeypatch
):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
    pytester.makepyfile(
        test_it="""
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
    )
    project("--relay-mode=once").assert_outcomes(passed=3, warnings=0)
    assert [call.body["input"] for call in upstream.calls] == [*"abc"]
    upstream.__exit__()
    project("--relay-strict").assert_outcomes(passed=3, warnings=0)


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
    result = project("--relay-mode=once")
    result.assert_outcomes(passed=3, warnings=0)
    result.stdout.no_fnmatch_line("*no test owns*")
    assert len(upstream.calls) == 5

    pytester.makepyfile(test_it=tests.replace("QUESTIONS", '"a"').replace("NAME", "renamed"))
    (pytester.mkdir("flows/test_gone") / "test_old.yaml").touch()
    (pytester.mkdir("flows/samples") / "mine.flows").touch()
    unused = (
        "*test_shrinks.flows: 1 recorded reply was not used: flow 2 (POST /team/api/responses)."
    )
    result = project("-k", "shrinks")
    result.assert_outcomes(passed=1, warnings=1)
    result.stdout.fnmatch_lines([unused])
    listed = [
        "*no test owns*",
        "flows/test_gone/test_old.yaml",
        "flows/test_it/test_NAME.flows",
        "=*",
    ]
    result.stdout.fnmatch_lines(listed, consecutive=True)

    result = project("--relay-strict", "test_it.py::test_retry", "test_it.py::test_shrinks")
    result.assert_outcomes(passed=2, errors=1)
    result.stdout.fnmatch_lines([unused, "To record it, run: pytest --relay-mode=rewrite *"])
    result.stdout.no_fnmatch_line("flows/test_it/*")
    assert len(upstream.calls) == 5

    words = ["--relay-mode=rewrite", "-o", "relay_format=yaml", "-k", "shrinks"]
    project(*words).assert_outcomes(passed=1, warnings=0)
    assert [name for name in recordings(pytester) if "shrinks" in name] == ["test_shrinks.yaml"]

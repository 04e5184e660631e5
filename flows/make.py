"""Records each file in this folder through a real mitmdump. `just flows` runs it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx2
import openai

from benchmarks import servers
from benchmarks.servers import Server
from flows import harbour, reword
from responses_relay import cli
from tests.harness import clients, processes
from tests.harness.upstream import Upstream, failing, tool_loop, user

HERE = Path(__file__).parent


@contextmanager
def recording(name: str, upstream: str, flows: int, **options: Any) -> Iterator[str]:
    """Gives the relay's URL, and waits for this many flows."""
    file = HERE / f"{name}.flows"
    file.unlink(missing_ok=True)
    with (
        TemporaryDirectory() as folder,
        processes.Relay(upstream, Path(folder), relay_record=file, **options) as relay,
    ):
        yield relay.url
        print(file.name, *relay.lines(flows), sep="\n  ")


class Quiz:
    """Asks for capitals with the openai SDK, resending its whole history."""

    def __init__(self, url: str, server: Server, stream: bool = True) -> None:
        self._client = clients.sdk(url)
        self._request = {"model": server.model, "temperature": 0, "stream": stream}
        self._history: list[Any] = []

    def ask(self, country: str) -> str:
        self._history.append(user(f"What is the capital of {country}?"))
        response = self._client.responses.create(input=self._history, **self._request)
        if self._request["stream"]:
            response = list(response)[-1].response
        self._history += [item.model_dump(exclude_none=True) for item in response.output]
        return str(response.id)


def record_codex(name: str, upstream: str, flows: int) -> None:
    scripts = [reword.__file__, processes.SCRIPT]
    with recording(name, upstream, flows, scripts=scripts) as url, TemporaryDirectory() as home:
        processes.codex(url, Path(home), reword.JOB)


def with_stand_in() -> None:
    """The small model cannot call tools, and no real server fails for good on demand."""
    with Upstream() as upstream:
        harbours = ("Dover", "Calais", "Ostend")
        upstream.model = tool_loop(3, "tide", lambda step: {"harbour": harbours[step - 1]})
        with recording("agent-loop", upstream.url, 4) as url:
            clients.run_agent(url, streamed=True)
        cli.main(["convert", str(HERE / "agent-loop.flows"), str(HERE / "agent-loop.yaml")])

        upstream.model = tool_loop(7, arguments=lambda step: {"cmd": f"cat tides/{step}"})
        record_codex("codex-job", upstream.url, 8)
        upstream.tamper = failing(message="No model can take this job.", keep_items=True)
        record_codex("terminal-failure", upstream.url, 2)


def with_cache() -> None:
    """The stand-in counts the tokens, and plays the prompt cache."""
    with Upstream() as upstream, recording("cache-break", upstream.url, harbour.TURNS) as url:
        harbour.serve(upstream)
        harbour.run(url)


def with_ogx(ogx: Server) -> None:
    with recording("refused-delta", ogx.url, 4) as url:
        quiz = Quiz(url, ogx)
        quiz.ask("France")
        parent = quiz.ask("Italy")
        clients.sdk(ogx.url).responses.delete(parent)  # The relay does not see this.
        quiz.ask("Spain")
        quiz.ask("Japan")
    with recording("never-stream", ogx.url, 2, relay_store="never") as url:
        quiz = Quiz(url, ogx)
        quiz.ask("France")
        quiz.ask("Italy")


def with_llama(llama: Server) -> None:
    with recording("llama-server", llama.url, 3) as url:
        quiz = Quiz(url, llama, stream=False)
        quiz.ask("France")
        quiz.ask("Italy")
        question = [user("What is the capital of Spain?")]
        chat = clients.sdk(url).chat.completions
        list(chat.create(model=llama.model, messages=question, temperature=0, stream=True))
    with (
        recording("cut-stream", llama.url, 1) as url,
        suppress(httpx2.TransportError, openai.APIConnectionError),
    ):
        story = "Tell a long story about the sea."
        events = clients.sdk(url).responses.create(model=llama.model, input=story, stream=True)
        for number, _ in enumerate(events):
            if number == 10:
                llama.running.process.kill()


def main() -> None:
    with_stand_in()
    with_cache()
    with servers.llama() as llama:
        with servers.ogx(llama.url) as ogx:
            with_ogx(ogx)
        with_llama(llama)


if __name__ == "__main__":
    main()

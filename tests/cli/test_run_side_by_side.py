"""An agent that sends one prompt five times at once, and has the model choose among the replies."""

import random
import sys

import pytest

from tests.harness.upstream import said

pytestmark = pytest.mark.slow

BEST_OF_FIVE = """
import asyncio
from agents import Agent, Runner

async def main():
    translator = Agent(name="translator", model="m", instructions="Translate.")
    runs = await asyncio.gather(*(Runner.run(translator, "High tide") for _ in range(5)))
    drafts = "\\n".join(run.final_output for run in runs)
    best = await Runner.run(Agent(name="judge", model="m", instructions="Choose."), drafts)
    print(sorted(drafts.splitlines()), best.final_output)

asyncio.run(main())
"""


@pytest.mark.parametrize("name", ["job.flows", "job.yaml"])
def test_a_best_of_five_replays_as_it_ran(user, upstream, name):
    delays = [*random.Random(name).sample([0.1, 0.2, 0.3, 0.4, 0.5], 5), 0.0]
    upstream.model = lambda context: [said(f"Draft {len(upstream.calls)}")]
    upstream.tamper = lambda call, events: [events[0], delays.pop(0), *events[1:]]
    variables = {"OPENAI_API_KEY": "sk-fake", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    agent = ["--upstream", f"{upstream.url}/v1", "--", sys.executable, "-c", BEST_OF_FIVE]
    recorded = user.run("--record", name, *agent, env=variables)
    assert recorded.returncode == 0, recorded.stderr
    for _ in range(3):
        replayed = user.run("--replay", name, "--strict", *agent, env=variables)
        assert (replayed.returncode, replayed.stdout) == (0, recorded.stdout), replayed.stderr

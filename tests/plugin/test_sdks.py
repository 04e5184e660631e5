"""The plugin with the openai SDK, the Agents SDK and a Node subprocess."""

import functools
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.harness import processes
from tests.harness.upstream import tool_loop

pytestmark = pytest.mark.node

SUITE = """
import subprocess
import agents, openai, pytest

pytestmark = pytest.mark.relay
NODE = '''
const client = new (require("openai").OpenAI)();
client.responses.create({model: "m", input: "Node"}).then(r => console.log(r.output_text));
'''

ON_IMPORT = openai.OpenAI(api_key="sk-set-on-import")

def test_openai():
    events = list(ON_IMPORT.responses.create(model="m", input="Dover", stream=True))
    assert events[-1].response.output_text == "Finished after 0 steps."

async def test_agents():
    @agents.function_tool
    def tide(harbour: str) -> str:
        return "noon"

    result = await agents.Runner.run(agents.Agent("Pilot", model="m", tools=[tide]), "When?")
    assert result.final_output == "Finished after 2 steps."

def test_node():
    assert subprocess.check_output(["node", "-e", NODE]) == b"Finished after 0 steps.\\n"
"""


def model(context):
    steps = 2 if context[0]["content"] == "When?" else 0
    return tool_loop(steps, "tide", lambda step: {"harbour": "Dover"})(context)


@pytest.fixture
def record_and_replay(pytester, upstream, monkeypatch):
    def check(run):
        upstream.model = model
        pytester.makepyfile(test_sdks=SUITE)
        monkeypatch.setenv("NODE_PATH", str(processes.ROOT / ".tools" / "node_modules"))
        monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
        with monkeypatch.context() as recording:
            recording.setenv("OPENAI_API_KEY", "sk-only-for-recording")
            run("--asyncio-mode=auto", "--relay-mode=once").assert_outcomes(passed=3)
        assert len(upstream.calls) == 5
        upstream.__exit__()
        run("--asyncio-mode=auto").assert_outcomes(passed=3)
        files = list(pytester.path.glob("flows/test_sdks/*.yaml"))
        assert [b"only-for-recording" in file.read_bytes() for file in files] == [False] * 3

    return check


def test_real_sdks_record_and_replay(project, record_and_replay):
    record_and_replay(lambda *words: project("-p", "pytest_asyncio.plugin", *words))


@pytest.fixture(scope="module")
def installed_pytest(tmp_path_factory):
    """Of wider scope than `pytester`, which hides the home folder and pip's settings in it."""
    folder = tmp_path_factory.mktemp("wheel")
    run = functools.partial(subprocess.run, cwd=folder, check=True)
    run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", processes.ROOT])
    run([sys.executable, "-m", "venv", folder])
    packages = [
        *folder.glob("*.whl"),
        "pytest-asyncio",
        f"openai-agents=={version('openai-agents')}",
    ]
    run([folder / "bin" / "pip", "install", "-q", "--no-compile", *packages])
    return folder / "bin" / "pytest"


@pytest.mark.install
@pytest.mark.timeout(900)
def test_an_installed_wheel_brings_the_plugin(installed_pytest, pytester, record_and_replay):
    record_and_replay(lambda *words: pytester.run(installed_pytest, *words))

"""Real servers, which `just` installs: llama-server, OGX, Ollama and LiteLLM."""

import json
import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2

from tests.harness import processes

TOOLS = processes.ROOT / ".tools"
# The small model's own template drops tools in silence. This one is ChatML with Hermes-style calls.
TEMPLATE_WITH_TOOLS = "tools.jinja"
# The same for Ollama, whose templates are Go's.
_OLLAMA_TEMPLATE = """{{ if .Tools }}<|im_start|>system
{{ range .Tools }}{{ . }}
{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
LITELLM_KEY = f"sk-{secrets.token_hex(32)}"
LITELLM_SETTINGS = {
    "LITELLM_MASTER_KEY": LITELLM_KEY,  # It does not start without one.
    "LITELLM_MODE": "PRODUCTION",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
}


@dataclass(frozen=True)
class Server:
    url: str
    model: str
    running: processes.Process


class Peer(processes.Process):
    """A proxy to compare the relay with. It has a `port`, as the relay does."""

    def __init__(self, command: list[object], env: dict[str, str], home: str) -> None:
        self.port = processes.free_port()
        command = [*command, "--port", self.port]
        super().__init__(command, env, cwd=home)  # type: ignore[no-untyped-call]
        self.until(lambda: processes.listens(self.port), 180)  # type: ignore[no-untyped-call]


def _answers(url: str) -> bool:
    try:
        return httpx2.get(url, trust_env=False).is_success
    except httpx2.TransportError:
        return False


@contextmanager
def llama(template: str | None = None) -> Iterator[Server]:
    """It keeps no conversation. With one slot and no prompt cache, its answers repeat exactly.

    `template` names a file in this folder, to be used in place of the model's own template.
    """
    env = processes.environment()
    if template:
        env["LLAMA_ARG_CHAT_TEMPLATE_FILE"] = str(Path(__file__).with_name(template))
    port = processes.free_port()
    command = [TOOLS / "llama/bin/llama-server", "-m", TOOLS / "smol.gguf", "-a", "smol"]
    options = f"--host 127.0.0.1 --port {port} -c 4096 -t 1 -np 1 --no-cache-prompt --offline"
    with processes.Process([*command, *options.split()], env) as running:
        url = f"http://127.0.0.1:{port}"
        running.until(lambda: _answers(f"{url}/health"), 120)
        yield Server(url, "smol", running)


@contextmanager
def ogx(backend_url: str) -> Iterator[Server]:
    """It keeps conversations, and honours `previous_response_id`."""
    port = processes.free_port()
    config = (processes.SHARED / "tools/ogx.yaml").read_text()
    config = config.replace("24020", str(port)).replace("http://127.0.0.1:24010", backend_url)
    with TemporaryDirectory() as home:
        Path(home, "ogx.yaml").write_text(config)
        env = processes.environment(HOME=home, OTEL_SDK_DISABLED="true", HF_HUB_OFFLINE="1")
        command = [TOOLS / "ogx/bin/ogx", "run", "ogx.yaml"]
        with processes.Process(command, env, cwd=home) as running:
            url = f"http://127.0.0.1:{port}"
            running.until(lambda: _answers(f"{url}/v1/models"), 180)
            yield Server(url, "llama/smol", running)


@contextmanager
def ollama(window: int) -> Iterator[Server]:
    """It cuts a prompt to `window` tokens. Its model is not loaded until it is asked."""
    port = processes.free_port()
    program = TOOLS / "ollama/bin/ollama"
    with TemporaryDirectory() as home:
        env = processes.environment(
            HOME=home,
            OLLAMA_HOST=f"127.0.0.1:{port}",
            OLLAMA_NO_CLOUD="1",
            OLLAMA_CONTEXT_LENGTH=str(window),
        )
        lines = [f"FROM {TOOLS / 'smol.gguf'}", f'TEMPLATE """{_OLLAMA_TEMPLATE}"""']
        # The small model would ramble for minutes, so each reply is one word.
        lines += ['PARAMETER stop " "', "PARAMETER num_thread 1", "PARAMETER temperature 0"]
        Path(home, "Modelfile").write_text("\n".join(lines))
        with processes.Process([program, "serve"], env, cwd=home) as running:
            url = f"http://127.0.0.1:{port}"
            running.until(lambda: _answers(f"{url}/api/version"), 120)
            create = [str(program), "create", "smol"]
            subprocess.run(create, env=env, cwd=home, check=True, capture_output=True)
            yield Server(url, "smol", running)


def litellm_command() -> str | None:
    return shutil.which("litellm", path=f"{TOOLS}/litellm/bin:{os.environ['PATH']}")


@contextmanager
def litellm(
    backend_url: str, route: str, mcp_url: str = "", **parameters: object
) -> Iterator[Server]:
    """It serves the model `m` by this route, such as `deepseek/m`, and wants `LITELLM_KEY`.

    The MCP server at `mcp_url` is a hosted tool whose `server_url` is `litellm_proxy`.
    """
    model = {"model": route, "api_base": f"{backend_url}/v1", "api_key": "sk-fake", **parameters}
    config: dict[str, object] = {"model_list": [{"model_name": "m", "litellm_params": model}]}
    if mcp_url:
        config["mcp_servers"] = {"mail": {"url": mcp_url, "transport": "http"}}
    with TemporaryDirectory() as home:
        Path(home, "config.yaml").write_text(json.dumps(config))
        env = processes.environment(HOME=home, **LITELLM_SETTINGS)
        command: list[object] = [litellm_command(), "--config", "config.yaml"]
        with Peer([*command, "--host", "127.0.0.1"], env, home) as running:
            yield Server(f"http://127.0.0.1:{running.port}", "m", running)

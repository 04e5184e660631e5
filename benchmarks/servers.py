"""Real servers with a small model, from `just servers`: llama-server, and OGX in front of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2

from tests.harness import processes

TOOLS = processes.ROOT / ".tools"


@dataclass(frozen=True)
class Server:
    url: str
    model: str
    running: processes.Process


def _answers(url: str) -> bool:
    try:
        return httpx2.get(url, trust_env=False).is_success
    except httpx2.TransportError:
        return False


@contextmanager
def llama() -> Iterator[Server]:
    """It keeps no conversation. With one slot and no prompt cache, its answers repeat exactly."""
    port = processes.free_port()
    command = [TOOLS / "llama/bin/llama-server", "-m", TOOLS / "smol.gguf", "-a", "smol"]
    options = f"--host 127.0.0.1 --port {port} -c 4096 -t 1 -np 1 --no-cache-prompt --offline"
    with processes.Process([*command, *options.split()]) as running:
        url = f"http://127.0.0.1:{port}"
        running.until(lambda: _answers(f"{url}/health"), 120)
        yield Server(url, "smol", running)


@contextmanager
def ogx(backend: Server) -> Iterator[Server]:
    """It keeps conversations, and honours `previous_response_id`."""
    port = processes.free_port()
    config = (processes.SHARED / "tools/ogx.yaml").read_text()
    config = config.replace("24020", str(port)).replace("http://127.0.0.1:24010", backend.url)
    with TemporaryDirectory() as home:
        Path(home, "ogx.yaml").write_text(config)
        env = processes.environment(HOME=home, OTEL_SDK_DISABLED="true", HF_HUB_OFFLINE="1")
        command = [TOOLS / "ogx/bin/ogx", "run", "ogx.yaml"]
        with processes.Process(command, env, cwd=home) as running:
            url = f"http://127.0.0.1:{port}"
            running.until(lambda: _answers(f"{url}/v1/models"), 180)
            yield Server(url, "llama/smol", running)

"""Each layer imports only what is below it, and mitmproxy's private API stays in one folder."""

import ast
import importlib.util

import pytest

from tests.harness.processes import ROOT

PACKAGE = ROOT / "addons" / "responses_relay"
ABOVE = ("mitmproxy", "websockets", "responses_relay.proxy", "responses_relay.cli")
IO = ("asyncio", "logging", "os", "pathlib", "socket", "time", "threading.Thread", "subprocess")
PRIVATE = ("mitmproxy.proxy", "mitmproxy.hooks", "mitmproxy.optmanager")
# mitmproxy documents these.
PUBLIC = ("mitmproxy.proxy.mode_specs", "mitmproxy.proxy.server_hooks.ServerConnectionHookData")
FORBIDDEN = {
    "core": (*ABOVE, *IO, "responses_relay.state", "responses_relay.engine"),
    "state": (*ABOVE, "responses_relay.engine"),
    "engine": ABOVE,
    "proxy/compat": ("responses_relay.core", "responses_relay.engine"),
    "proxy": (*PRIVATE, "responses_relay.cli"),
    "": PRIVATE,
}


def within(name, modules):
    return any(f"{name}.".startswith(f"{module}.") for module in modules)


def wrong_imports(path, source):
    package = ".".join(["responses_relay", *path.split("/")[:-1]])
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    layer = next(folder for folder in FORBIDDEN if path.startswith(folder))
    allowed = PUBLIC if layer in ("proxy", "") else ()
    return [name for name in names if within(name, FORBIDDEN[layer]) and not within(name, allowed)]


def test_each_layer_imports_only_what_is_below_it():
    files = {f.relative_to(PACKAGE).as_posix(): f.read_text() for f in PACKAGE.rglob("*.py")}
    assert "core/wire/sse.py" in files
    assert {path: found for path in files if (found := wrong_imports(path, files[path]))} == {}


@pytest.mark.parametrize(
    ("path", "planted"),
    [
        ("proxy/http/hooks.py", "from mitmproxy.proxy import layers"),
        ("proxy/http/hooks.py", "from mitmproxy import proxy"),
        ("cli/report.py", "import mitmproxy.proxy.layers.http"),
        ("core/wire/sse.py", "import mitmproxy"),
        ("core/wire/sse.py", "def late():\n    from time import monotonic"),
        ("core/wire/sse.py", "from ...proxy import flows"),
        ("state/memory.py", "from responses_relay import engine"),
        ("proxy/compat/stream.py", "from responses_relay.exchange.attempt import State"),
    ],
)
def test_a_planted_import_is_found(path, planted):
    assert wrong_imports(path, planted)

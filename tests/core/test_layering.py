import ast

import pytest

from tests.harness.processes import ROOT

OUTSIDE = {"mitmproxy", "responses_relay.proxy"}
FORBIDDEN = {
    "core": OUTSIDE
    | {
        "asyncio",
        "logging",
        "os",
        "pathlib",
        "socket",
        "time",
        "responses_relay.state",
        "responses_relay.engine",
    },
    "state": OUTSIDE | {"responses_relay.engine"},
    "engine": OUTSIDE,
    "proxy": {"mitmproxy.proxy.layer"},
}


@pytest.mark.parametrize("package", FORBIDDEN)
def test_each_layer_imports_only_what_is_below_it(package):
    for file in (ROOT / "addons" / "responses_relay" / package).glob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text())))
        names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        names += [
            alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names
        ]
        wrong = [name for name in names if name.startswith(tuple(FORBIDDEN[package]))]
        assert "compat" in file.parts or not wrong, file

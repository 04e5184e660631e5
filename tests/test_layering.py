"""No import runs upward, and mitmproxy, its private API and I/O stay in the modules named here."""

import ast
import importlib.util
import re
import sys
from collections import Counter

import pytest

from tests.harness.processes import ROOT

PACKAGE = ROOT / "addons" / "responses_relay"
FILES = {f.relative_to(PACKAGE).as_posix(): f.read_text() for f in PACKAGE.rglob("*.py")}
FLOORS = [
    {"support", "portable"},
    {"api"},
    {"config"},
    {"storage", "dialects"},
    {"delta"},
    {"exchange"},
    {"usage"},
    {"flows"},
    {"recording"},
    {"replay"},
    {"compare"},
    {"views", "checking"},
    {"proxy"},
    {"launch"},
    {"cli", "pytest_plugin"},
]
FLOOR = {folder: number for number, folders in enumerate(FLOORS) for folder in folders}
HOSTS = ("proxy/", "launch/", "cli/", "pytest_plugin/")

MITMPROXY = ("mitmproxy", "websockets")
USES_MITMPROXY = (
    *HOSTS,
    "flows.py",
    "checking/client.py",
    "support/websocket_client.py",
    *(f"recording/{name}.py" for name in ("dryrun", "files", "recorder", "scrub")),
    *("replay/player.py", "replay/reply_script.py"),
    *("recording/appending.py", "recording/har.py", "recording/text/", "recording/turns.py"),
    *("recording/endings.py", "recording/parsing.py"),
    *(f"views/{name}.py" for name in ("contentviews", "flow_notes", "socket_view")),
    "views/socket_messages.py",
    "views/report/reading.py",
)
IO = ("asyncio", "logging", "os", "pathlib", "socket", "time", "threading.Thread", "subprocess")
USES_IO = (
    *HOSTS,
    *(
        "support/faults.py",
        "support/worker.py",
        "support/clock.py",
        "support/progress.py",
        "support/websocket_client.py",
        "storage/local.py",
        "storage/state/",
    ),
    *("checking/client.py", "exchange/services.py", "exchange/sources.py", "usage/price_file.py"),
    *("recording/files.py", "recording/recorder.py", "replay/player.py"),
    *("recording/appending.py", "recording/har.py", "recording/locking.py"),
    *("portable/recording_names.py", "usage/file/", "views/report/reading.py"),
)
PRIVATE = ("mitmproxy.proxy", "mitmproxy.hooks", "mitmproxy.optmanager")
# mitmproxy documents these.
PUBLIC = ("mitmproxy.proxy.mode_specs", "mitmproxy.proxy.server_hooks.ServerConnectionHookData")


def within(name, modules):
    return any(f"{name}.".startswith(f"{module}.") for module in modules)


def imports(path, source):
    package = ".".join(["responses_relay", *path.split("/")[:-1]])
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def is_wrong(path, name):
    if within(name, ["responses_relay"]):
        here, there = path.split("/")[0].removesuffix(".py"), name.split(".")[1]
        if path.startswith("proxy/compat/"):  # It decides nothing, so it needs no rule.
            return not within(name, ["responses_relay.proxy.compat", "responses_relay.flows"])
        return here != there and FLOOR[there] >= FLOOR[here]
    if within(name, PRIVATE) and not within(name, PUBLIC):
        return not path.startswith("proxy/compat/")
    if within(name, MITMPROXY):
        return not path.startswith(USES_MITMPROXY)
    return within(name, IO) and not path.startswith(USES_IO)


def wrong_imports(path, source):
    return [name for name in imports(path, source) if is_wrong(path, name)]


def test_each_folder_imports_only_what_is_below_it():
    assert "api/sse.py" in FILES
    assert {path: found for path in FILES if (found := wrong_imports(path, FILES[path]))} == {}


@pytest.mark.parametrize(
    ("path", "planted"),
    [
        ("proxy/hooks.py", "from mitmproxy.proxy import layers"),
        ("proxy/hooks.py", "from mitmproxy import proxy"),
        ("cli/report.py", "import mitmproxy.proxy.layers.http"),
        ("exchange/driver.py", "import mitmproxy"),
        ("api/sse.py", "def late():\n    from time import monotonic"),
        ("api/sse.py", "from ..proxy import hooks"),
        ("recording/turns.py", "from responses_relay.replay import volatile"),
        ("storage/kept.py", "from responses_relay import dialects"),
        ("proxy/compat/stream.py", "from responses_relay.exchange.states import Stage"),
    ],
)
def test_a_planted_import_is_found(path, planted):
    assert wrong_imports(path, planted)


def test_the_plugins_own_package_needs_only_pytest_and_its_two_folders():
    own = ["responses_relay.portable", "responses_relay.pytest_plugin"]
    for path, source in FILES.items():
        if path.startswith(("portable/", "pytest_plugin/")):
            ast.parse(source, feature_version=(3, 10))
            assert not re.search(r"(from|import) responses_relay", source), path
            allowed = [*own, "pytest", *sys.stdlib_module_names]
            assert [name for name in imports(path, source) if not within(name, allowed)] == []


def test_a_types_name_stands_once():
    names = re.findall(r"^(?:class|type) _?(\w+)", "\n".join(FILES.values()), re.MULTILINE)
    assert [name for name, count in Counter(names).items() if count > 1] == []


def test_one_addon_plans_requests():
    """A suite's two only answer its routes, and say whose request it is."""
    hook = re.compile(r"def request\(self, flow")
    found = sorted(path for path in FILES for _ in hook.findall(FILES[path]))
    assert found == ["launch/per_test/routes.py", "launch/per_test/suite.py", "proxy/hooks.py"]

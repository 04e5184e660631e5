import contextlib
import importlib.util
import os
import re
import shutil
import signal

import pytest
from hypothesis import HealthCheck, settings
from mitmproxy import certs

from tests.harness import certificates, processes
from tests.harness.upstream import Upstream

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Under `nohup` or `&` these are ignored, which the programs that the tests signal would inherit.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, signal.SIG_DFL)

# Early releases of Python 3.12 print this for each connection that is open when mitmproxy exits.
ASYNCIO_AT_EXIT = re.compile(
    r"handle: <Handle StreamReaderProtocol.*\nTraceback.*\n(  .*\n)+asyncio.*CancelledError\n"
)

OLD_PYTHON = processes.ROOT / ".tools" / "python3.10" / "bin" / "python"

NEEDS = {
    "browser": lambda: processes.tool("chromium") and importlib.util.find_spec("playwright"),
    "codex": lambda: processes.tool("codex"),
    "haproxy": lambda: processes.tool("haproxy"),
    "install": lambda: os.environ.get("RELAY_TEST_ALL"),
    "node": lambda: processes.tool("node") and processes.tool("opencode"),
    "python310": lambda: os.environ.get("RELAY_TEST_ALL") and OLD_PYTHON.exists(),
    "redis": lambda: processes.tool("redis-server"),
    "shared": processes.SHARED.is_dir,
    "slow": lambda: os.environ.get("RELAY_TEST_ALL"),
    "systemd": lambda: processes.tool("systemd-analyze"),
    "vitest": lambda: processes.tool("node") and (processes.ROOT / ".tools" / "vitest").is_dir(),
}


def pytest_runtest_setup(item):
    for mark in item.iter_markers():
        if mark.name in NEEDS and not NEEDS[mark.name]():
            pytest.skip(f"marked {mark.name}, which is not available here")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("RELAY_TEST_ALL"):
        report.outcome, report.longrepr = "failed", f"no test may be skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """mitmproxy's own, made once since that takes longer than most tests."""
    folder = tmp_path_factory.mktemp("authority")
    certs.CertStore.from_store(folder, "mitmproxy", 2048)
    return folder


@pytest.fixture(scope="session")
def old_python():
    """The oldest Python that the plugin's own package supports."""
    return OLD_PYTHON


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    return certificates.make(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def confdir(tmp_path, authority):
    return shutil.copytree(authority, tmp_path / "confdir")


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def upstream(stack):
    return stack.enter_context(Upstream())


@pytest.fixture
def start(confdir, upstream):
    """Starts real mitmdumps, and fails the test if one of them logs a crash."""
    relays = []

    def start(*arguments, target=None, faults=0, **options):
        relay = processes.Relay(target or upstream.url, confdir, *arguments, forked=True, **options)
        relays.append((relay, faults))
        return relay

    yield start
    for relay, _ in relays:
        relay.stop()
        print(relay.log[-20_000:])
    for relay, faults in relays:
        assert "Traceback" not in ASYNCIO_AT_EXIT.sub("", relay.log)
        assert relay.log.count("internal fault") == faults


@pytest.fixture
def redis(tmp_path):
    redis = processes.Redis(tmp_path)
    yield redis
    redis.server.process.kill()
    redis.server.process.wait()

"""Real programs on loopback: mitmdump with or without the relay, Redis and Codex."""

import atexit
import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.harness import forks

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "addons" / "relay.py"
SHARED = ROOT.parent / "shared"
BIN = Path(sys.executable).parent
LOOPBACK = "127.0.0.1,localhost,[::1]"
"""For `relay_delta_hosts`. The stand-in keeps all history, unless a test says otherwise."""

# `run` notes its turns in the state folder. No test or benchmark may write to the user's own.
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="relay-state-")
atexit.register(shutil.rmtree, os.environ["XDG_STATE_HOME"], ignore_errors=True)


def tool(name):
    folders = [ROOT / ".tools" / "node_modules" / ".bin", os.environ["PATH"], "/usr/sbin"]
    if "RELAY_TEST_TOOLS" in os.environ:  # Other versions than those that CI has.
        folders.insert(0, os.environ["RELAY_TEST_TOOLS"])
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out waiting"
        time.sleep(0.01)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def environment(**extra):
    kept = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    for name in ("PYTEST_CURRENT_TEST", "PYTHONDONTWRITEBYTECODE"):
        kept.pop(name, None)
    return kept | {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"} | extra


def settings(options):
    values = {k: v if isinstance(v, list) else [v] for k, v in options.items()}
    texts = ((k, str(v).lower() if isinstance(v, bool) else v) for k in values for v in values[k])
    return [word for name, value in texts for word in ("--set", f"{name}={value}")]


def run_mitmdump(confdir, *arguments, **options):
    """Runs to its end, without a listener."""
    command = [BIN / "mitmdump", "-n", "-s", SCRIPT, *settings({"confdir": confdir} | options)]
    with Process([*command, *arguments], forked=True) as running:
        return running.process.wait(60), running.log


class Process:
    def __init__(self, command, env=None, forked=False, **options):
        """A mitmdump that is measured must not be `forked`, since it would share its memory."""
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        command = list(map(str, command))
        if forked and command[0] == str(BIN / "mitmdump"):
            env = env or environment()
            self.process = forks.Mitmdump(command[1:], self._log.name, env, **options)
            return
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env=env or environment(),
            **options,
        )

    @property
    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    @property
    def usage(self):
        return psutil.Process(self.process.pid)

    def until(self, ready, seconds=30):
        def check():
            assert self.process.poll() is None, self.log
            return ready()

        try:
            return wait_for(check, seconds)
        except BaseException:
            self.process.kill()
            raise

    def stop(self):
        for _ in range(5):  # asyncio loses a signal that comes while its wake-up socket is full.
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(3)
                return
        self.process.kill()
        raise AssertionError("it did not stop")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Relay(Process):
    """`target` is an upstream's URL, or a mitmproxy mode. Loopback is listed for deltas."""

    def __init__(
        self, target, confdir, *arguments, program=None, scripts=(SCRIPT,), forked=False, **options
    ):
        mode = f"reverse:{target}" if target.startswith("http") else target
        command = [*(program or [BIN / "mitmdump"]), *(w for s in scripts for w in ("-s", s))]
        listed = {"relay_delta_hosts": LOOPBACK} if program or SCRIPT in scripts else {}
        command += [*settings({"confdir": confdir} | listed | options), *arguments]
        for attempts_left in (2, 1, 0):  # Another process may take the port first.
            self.port = free_port()
            listen = ["--mode", f"{mode}@127.0.0.1:{self.port}"]
            super().__init__([*command, *listen], forked=forked, cwd=confdir)
            try:
                self.until(self._ready)
                break
            except AssertionError:
                if not attempts_left or "already in use" not in self.log:
                    raise
        self.url = f"http://127.0.0.1:{self.port}"

    def _ready(self):
        bound = self.usage.net_connections("tcp")
        return any(c.status == "LISTEN" and c.laddr.port == self.port for c in bound)

    def lines(self, count=0):
        """The line of each exchange so far, once there are at least `count`."""

        def found():
            return re.findall(r"relay: (.*) \[.*\]$", self.log, re.MULTILINE)

        wait_for(lambda: len(found()) >= count)
        return found()


class Redis:
    def __init__(self, folder, password="open-sesame"):
        self.port, self._folder, self._password = free_port(), folder, password
        self.url = f"redis://:{password}@127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", self.port, "--dir", self._folder, "--save", ""]
        options += ["--appendonly", "yes", "--requirepass", self._password]
        self.server = Process([tool("redis-server"), *options])
        self.server.until(lambda: "Ready to accept" in self.server.log)


CODEX_CONFIG = """
model = "gpt-5.5"
model_provider = "relay"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", trace_exporter = "none", metrics_exporter = "none" }
[features]
plugins = false
apps = false
remote_plugin = false
daemon_auto_start = false
daemon_updates = false
[model_providers.relay]
name = "relay"
env_key = "RELAY_KEY"
"""


def codex(url, home, job="Do the job.", sockets=False, more=""):
    """Runs the Codex CLI with its calls home switched off. Returns its status and output."""
    (home / "work").mkdir(parents=True, exist_ok=True)
    provider = f'base_url = "{url}/v1"\nsupports_websockets = {str(sockets).lower()}\n'
    (home / "config.toml").write_text(CODEX_CONFIG + provider + more)
    done = subprocess.run(
        [tool("codex"), "exec", "--skip-git-repo-check", "-s", "read-only", job],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=150,
        cwd=home / "work",
        env=environment(HOME=str(home), CODEX_HOME=str(home), RELAY_KEY="sk-fake-codex-key"),
    )
    return done.returncode, done.stdout + done.stderr

"""Real mitmdumps that start in a moment: each is forked from a process that has done the imports.

The imports take most of a second, which is longer than most tests.
"""

import functools
import multiprocessing
import os
import subprocess
import sys
from multiprocessing import forkserver
from unittest import mock

# Each fork runs the main module again, and that is pytest's.
_IMPORTS = ["pytest", "mitmproxy.tools.main", "mitmproxy.tools.dump", "responses_relay.proxy.hooks"]
_IMPORTS += ["genai_prices.data"]  # For the summary at exit.


@functools.cache
def _context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([*_IMPORTS, __name__])
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
        forkserver.ensure_running()
    return context


def _mitmdump(arguments, log, env, cwd):
    from cryptography.hazmat.primitives import serialization
    from mitmproxy.tools.main import mitmdump

    # Checking the authority's key would be half of the start.
    serialization.load_pem_private_key = functools.partial(
        serialization.load_pem_private_key, unsafe_skip_rsa_key_validation=True
    )
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    for number in (1, 2):
        os.dup2(output, number)
    sys.stdout = sys.stderr = open(1, "w", 1, encoding="utf-8")  # noqa: SIM115
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd or ".")
    sys.exit(mitmdump(arguments))


class Mitmdump:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, log, env, cwd=None):
        self._process = _context().Process(target=_mitmdump, args=(arguments, log, env, cwd))
        self._process.start()
        self.pid = self._process.pid
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("mitmdump", timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)

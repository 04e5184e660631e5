"""Running `responses-relay` from this checkout, with a home and a temporary folder of its own."""

import subprocess
import sys

from tests.harness import processes

PROGRAM = [sys.executable, "-m", "responses_relay.cli"]


class User:
    listed = processes.LOOPBACK

    def __init__(self, folder, confdir):
        self.folder, self.confdir = folder, confdir
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        inherited = processes.environment(PYTHONPATH=str(processes.ROOT / "addons"))
        self.environment = {
            name: value
            for name, value in inherited.items()
            if not name.startswith(("OPENAI_", "CODEX_", "PYTEST_"))
        } | {"HOME": str(folder), "TMPDIR": str(self.temporary)}

    def command(self, *words):
        settings = [f"--set=confdir={self.confdir}", f"--set=relay_delta_hosts={self.listed}"]
        return [*PROGRAM, "run", *settings, *map(str, words)]

    def start(self, *words, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            self.command(*words),
            env=self.environment | (env or {}),
            text=True,
            **{"cwd": self.folder, "start_new_session": True} | pipes | options,
        )

    def run(self, *words, stdin="", **options):
        process = self.start(*words, **options)
        output = process.communicate(stdin, timeout=120)
        return subprocess.CompletedProcess(words, process.returncode, *output)

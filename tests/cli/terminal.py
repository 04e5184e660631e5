"""A pseudo-terminal that is its program's controlling one."""

import contextlib
import os
import re
import select
import subprocess
import sys
import termios

from tests.harness.processes import wait_for

_TAKE_OVER = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, command, **options):
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (40, 160))
        launcher = [sys.executable, "-c", _TAKE_OVER]
        self.process = subprocess.Popen([*launcher, *command], stdin=slave, **options)
        os.close(slave)
        self._shown = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.text)
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    @property
    def text(self):
        with contextlib.suppress(OSError):  # The program has closed it.
            while select.select([self._master], [], [], 0)[0]:
                if not (data := os.read(self._master, 65536)):
                    break
                self._shown += data
                if b"\x1b[6n" in data:  # Where is the cursor?
                    self.type("\x1b[1;1R")
        return re.sub(r"\x1b\[[0-9;?<>]* ?[a-zA-Z]", "", self._shown.decode(errors="replace"))

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._master)[3] & termios.ECHO)

    def expect(self, text):
        """A full-screen program may move the cursor in place of writing a space."""
        wait_for(lambda: text.replace(" ", "") in self.text.replace(" ", ""), 30)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def submit(self, line):
        """Pastes the line, since Codex takes a quickly typed Enter for part of a paste."""
        self.type(f"\x1b[200~{line}\x1b[201~")
        self.expect(line)
        self.type("\r")

    def status(self):
        wait_for(lambda: self.text and self.process.poll() is not None, 60)
        return self.process.returncode

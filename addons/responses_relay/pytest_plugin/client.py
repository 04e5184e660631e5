"""A relay that serves this suite: having it listen, calling its routes, and stopping it."""

import http.client
import json
import os
import selectors
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..portable import VERSION
from . import program

_MISUSE = 2
"""The status of a relay that does not know our command line."""


class RelayError(Exception):
    """A problem that fails a test. `code` is that of a route's refusal."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class _Connection(http.client.HTTPConnection):
    """It keeps its methods when we, or a test's mocks, replace those of its base."""

    request = http.client.HTTPConnection.request
    putrequest = http.client.HTTPConnection.putrequest
    getresponse = http.client.HTTPConnection.getresponse


class RelayClient:
    """Calls one relay, whose `process` waits to be told its `folder`. Raises `RelayError`."""

    def __init__(self, process: subprocess.Popen[bytes], folder: Path, log: Path) -> None:
        self.process = process
        self._log = log
        self._lock = threading.Lock()
        self._connection: _Connection | None = None
        self._owner = os.getpid()
        self._shown = set(os.environ.items())
        try:
            self._tell(folder)
            started = self._first_line()
        except BaseException:
            self.process.kill()
            self.close()
            raise
        url = urlsplit(started["url"])
        self.nowhere = f"http://{url.netloc}/v1"
        """An address at the relay that replays, and refuses to record."""
        self._root = url.path
        self._headers = {"authorization": f"Bearer {started['secret']}"}
        # It stays open, so that a test may forbid new connections.
        self._connection = _Connection(url.netloc)

    def _tell(self, folder: Path) -> None:
        """The tests' modules may have changed the directory or the variables since it started."""
        assert self.process.stdin
        told = {"folder": str(folder), "directory": os.curdir, "variables": dict(os.environ)}
        with suppress(FileNotFoundError):  # The working directory may have been deleted.
            told["directory"] = os.getcwd()
        with suppress(OSError):  # Its first line, or the lack of one, says why it does not read.
            self.process.stdin.write(json.dumps(told).encode() + b"\n")
            self.process.stdin.flush()

    def _first_line(self) -> Any:
        assert self.process.stdout and isinstance(self.process.args, list)
        name = self.process.args[0]
        line = self.process.stdout.readline()
        if not line and self.process.wait() not in (0, _MISUSE):
            raise RelayError(f"{self._death()}\n{program.how_to_install()}", "died")
        try:
            started = dict(json.loads(line))
        except (TypeError, ValueError):
            started = {}
        if "error" in started:
            raise RelayError(started["error"])
        if started.get("version") != VERSION:
            found = f"version {started['version']}" if "version" in started else "another version"
            raise RelayError(
                f"this test needs responses-relay {VERSION}, but {name} is {found}.\n"
                + program.how_to_install()
            )
        return started

    def get(self, route: str) -> Any:
        return self._call("GET", route, None)

    def post(self, route: str, **fields: object) -> Any:
        return self._call("POST", route, json.dumps(fields).encode())

    def show(self, variables: Mapping[str, str]) -> None:
        """Show the relay the variables that it has not seen, since some may be secrets."""
        new = {name: value for name, value in variables.items() if (name, value) not in self._shown}
        new.pop("PYTEST_CURRENT_TEST", None)
        if new and os.getpid() == self._owner:  # A fork must leave our connection alone.
            self.post("/secrets", variables=new)
            self._shown.update(new.items())

    def _call(self, method: str, route: str, body: bytes | None) -> Any:
        connection = self._connection
        assert connection
        with self._lock:
            try:
                if connection.sock and _was_closed(connection.sock):
                    connection.close()
                connection.request(method, self._root + route, body, self._headers)
                reply = connection.getresponse()
                answer = json.loads(reply.read())
            except (OSError, http.client.HTTPException):
                self.process.kill()
                self.process.wait()
                raise RelayError(self._death(), "died") from None
            except BaseException:  # An interrupted call's answer would be taken for the next one's.
                connection.close()
                raise
        if reply.status != 200:
            raise RelayError(answer["error"]["message"], answer["error"]["code"])
        return answer

    def _death(self) -> str:
        return f"the relay stopped unexpectedly; its log is {self._log}"

    def close(self) -> bool:
        """Stops the relay. False if it had died, or had to be killed."""
        if self._connection:
            self._connection.close()
        try:
            self.process.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.communicate()
        return self.process.returncode == 0


def _was_closed(socket: Any) -> bool:
    """Between calls there is nothing to read, unless the relay has closed an idle connection."""
    with selectors.DefaultSelector() as selector:
        selector.register(socket, selectors.EVENT_READ)
        return bool(selector.select(0))

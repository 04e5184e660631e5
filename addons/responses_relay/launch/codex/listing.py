"""Asking an upstream for a model's window, through the run's relay.

So each request takes the same proxy and authorities as any other. That for `/models` is also
recorded, and a replay finds the window that the recorded run had, and compacts at the same turns.
"""

import http.client
import json
import socket
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from urllib.parse import quote

from responses_relay.checking.models import (
    LARGEST_LIST,
    named,
    ollama_api,
    read_loaded,
    read_models,
    window_of,
)
from responses_relay.launch.errors import say

_SECONDS = 1.5
_SECONDS_TO_LOAD = 60


def user_agent(model: str) -> str:
    """Our user agent, by which a replay knows that its recording asked for this model's window."""
    return f"responses-relay (window of {quote(model, errors='replace')})"


@dataclass(frozen=True)
class Listing:
    """The requests that find one model's window. If any fails, the window is just not known."""

    relay: str
    """A host and port."""
    base: str
    """The path of the upstream's base URL at the relay."""
    query: str
    headers: Mapping[str, str]
    model: str

    def window(self, recorded_agents: Sequence[str] | None) -> tuple[int | None, bool]:
        """The window, if it is known, and whether it was sought as Ollama's.

        `recorded_agents` is None unless the run is a replay.
        """
        models = read_models(self._get(f"{self.base}/models"))
        window = window_of(models or [], self.model)
        if window or not models:
            return window, False
        if recorded_agents is None:
            return self._window_in_ollama(), True
        prefix = f"{user_agent(self.model)} "
        noted = [agent.removeprefix(prefix) for agent in recorded_agents]
        return next((int(text) for text in noted if text.isdecimal()), None), True

    def _window_in_ollama(self) -> int | None:
        """Ollama chooses a window as it loads a model, which Codex is about to have it do."""
        api = ollama_api(self.base)
        if not (api and self.model):
            return None
        loaded = read_loaded(self._get(f"{api}/ps"))
        if loaded is None:
            return None
        if not named(loaded, self.model):
            say("waiting for Ollama to load the model, to learn its window")
            self._load_model(api)
            loaded = read_loaded(self._get(f"{api}/ps")) or []
        model = named(loaded, self.model)
        if model and model.window:
            # A recording holds nothing from outside the base URL, so it gets the window this way.
            self._get(f"{self.base}/models", note=str(model.window))
        return model.window if model else None

    def _get(self, path: str, note: str = "") -> bytes:
        """The body of a successful reply, else nothing. The note goes into the user agent."""
        agent = f"{user_agent(self.model)} {note}".rstrip()
        return self._ask(path, {"user-agent": agent}, None, _SECONDS)

    def _load_model(self, api: str) -> None:
        """A request with no prompt only has Ollama load the model."""
        headers = {"user-agent": user_agent(self.model), "content-type": "application/json"}
        self._ask(f"{api}/generate", headers, json.dumps({"model": self.model}), _SECONDS_TO_LOAD)

    def _ask(self, path: str, headers: dict[str, str], body: str | None, seconds: float) -> bytes:
        target = f"{path}?{self.query}".removesuffix("?")
        try:
            return _send(self.relay, target, {**self.headers, **headers}, body, seconds)
        except (OSError, ValueError, http.client.HTTPException):
            return b""


def _send(
    relay: str, target: str, headers: Mapping[str, str], body: str | None, seconds: float
) -> bytes:
    with closing(http.client.HTTPConnection(relay, timeout=seconds)) as connection:
        connection.connect()
        # A socket's timeout starts anew with each byte, so it would not stop a slow reply.
        deadline = threading.Timer(seconds, _hang_up, [connection.sock])
        deadline.start()
        try:
            connection.request("POST" if body else "GET", target, body, headers)
            with connection.getresponse() as reply:
                if reply.status != 200:
                    return b""
                return reply.read(LARGEST_LIST)
        finally:
            deadline.cancel()


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)

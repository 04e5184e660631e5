"""Lowering Codex's window to the model's. It assumes a large one, and a job dies if that is wrong.

It is never raised: Codex may stay below the model's own because input costs more above that.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import SplitResult, urlencode

from responses_relay.checking.models import RAISE_ON_OLLAMA, TOO_SMALL_FOR_CODEX
from responses_relay.launch.codex import catalog, listing
from responses_relay.launch.codex.providers import Providers
from responses_relay.launch.codex.tables import Table, table_at, text_at
from responses_relay.launch.errors import say

_WINDOW = "model_context_window"
_COMPACT_AT = "model_auto_compact_token_limit"
_OUTPUT = "tool_output_token_limit"

# Codex cuts a tool's output to this for a model that it does not know, and else to 10,000 tokens.
_LEAST_USUAL_OUTPUT = 2_500
_ROOM_FOR_ANY_OUTPUT = 128_000


def limits_for(window: int) -> dict[str, int]:
    """Codex compacts after an output has passed the limit, and sends all of that to be summed up.

    So the last quarter is for outputs, which Codex counts only by their bytes, and the summary.
    """
    limits = {_WINDOW: window, _COMPACT_AT: window * 3 // 4}
    if window < _ROOM_FOR_ANY_OUTPUT:
        limits[_OUTPUT] = min(window // 16, _LEAST_USUAL_OUTPUT)
    return limits


class Window:
    """For one start of Codex. What it learns and says is noted in the run's folder, for others."""

    def __init__(self, providers: Providers, folder: Path, is_wrapper: bool) -> None:
        """A wrapper may yet change the provider or its key, so no key is sent on its behalf."""
        self._is_wrapper = is_wrapper
        self._providers = providers
        self._folder = folder
        self._table = providers.config.with_project()
        self.model = providers.config.command.last("--model", "-m") or text_at(self._table, "model")

    @property
    def is_set(self) -> bool:
        """A catalog of models gives their windows too."""
        return _WINDOW in self._table or "model_catalog_json" in self._table

    def settings(self, route: SplitResult, upstream: str, recorded: list[str] | None) -> Table:
        """`route` is the relay's address for `upstream`. A limit that the user has set stays.

        In a replay, `recorded` has the user agents that asked the recorded upstream for its models.
        """
        window, is_ollamas = self._find(route, upstream, recorded)
        if window is None:
            problem = "the upstream does not give this model's window"
            if self._is_wrapper:
                problem += " without a key, and a script in Codex's place may change the key"
            self._say_once(
                f"{problem}, so a long job may overflow it. "
                f"Give Codex -c {_WINDOW}=TOKENS, or put that in its config.toml."
            )
            return {}
        if not self._is_lower(window):
            self._say_once(f"the upstream lists {window:,} tokens; Codex's window is not raised")
            return {}
        message = f"the model's window is {window:,} tokens"
        if window < TOO_SMALL_FOR_CODEX:
            message += ", which is little: Codex's usual prompt takes about 10,000"
            message += f". {RAISE_ON_OLLAMA}" if is_ollamas else ""
        self._say_once(message)
        limits = limits_for(window)
        if window > catalog.USUAL_WINDOW and not self._providers.config.command.is_batch:
            # After /model it would raise another model's. A limit for compacting cannot.
            del limits[_WINDOW]
        return {key: value for key, value in limits.items() if key not in self._table}

    def _is_lower(self, window: int) -> bool:
        """Whether Codex assumes more. It is asked only where the answer depends on the model.

        A wrapper may do anything with its arguments, so that waits until it has started Codex.
        """
        if window < catalog.USUAL_WINDOW:
            return True
        if self._is_wrapper:
            return False
        config = self._providers.config
        program = config.command.program
        ask = partial(catalog.assumed_window, program, config.environment, self.model)
        return window < self._noted("assumed", [program, self.model], ask)

    def _find(
        self, route: SplitResult, upstream: str, recorded: list[str] | None
    ) -> tuple[int | None, bool]:
        headers = {}
        parameters = {}
        if not self._is_wrapper:
            headers = self._providers.headers()
            definition = self._providers.definition(self._providers.chosen)
            parameters = table_at(definition, "query_params")
        query = "&".join(filter(None, [route.query, urlencode(parameters)]))
        asked = listing.Listing(route.netloc, route.path.rstrip("/"), query, headers, self.model)
        ask = partial(asked.window, recorded)
        return self._noted("window", [upstream, query, self.model, headers], ask)

    def _noted[T](self, kind: str, subject: object, ask: Callable[[], T]) -> T:
        """The answer that an earlier start of Codex got, else a new one."""
        note = self._note(kind, subject)
        with suppress(OSError, ValueError):
            known: T = json.loads(note.read_text())
            return known
        answer = ask()
        note.write_text(json.dumps(answer))
        return answer

    def _say_once(self, message: str) -> None:
        with suppress(FileExistsError):
            self._note("said", message).touch(exist_ok=False)
            say(message)

    def _note(self, kind: str, subject: object) -> Path:
        digest = hashlib.sha256(json.dumps(subject).encode()).hexdigest()
        return self._folder / f"{digest[:16]}.{kind}"

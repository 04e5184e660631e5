"""Lowering Codex's window to the model's. It assumes a large one, and a job dies if that is wrong.

It is never raised: Codex may stay below the model's own because input costs more above that.
"""

from functools import partial
from pathlib import Path
from urllib.parse import SplitResult, urlencode

from responses_relay.checking.models import RAISE_ON_OLLAMA, TOO_SMALL_FOR_CODEX
from responses_relay.launch.codex import catalog, listing
from responses_relay.launch.codex.providers import Providers
from responses_relay.launch.codex.questions import RunNotes
from responses_relay.launch.codex.tables import Table, table_at, text_at

_WINDOW = "model_context_window"
_COMPACT_AT = "model_auto_compact_token_limit"
_OUTPUT = "tool_output_token_limit"

# Codex cuts a tool's output to this for a model that it does not know, and else to 10,000 tokens.
_LEAST_USUAL_OUTPUT = 2_500
_ROOM_FOR_ANY_OUTPUT = 128_000


def limits_for(window: int) -> dict[str, int]:
    """Codex's settings for a model with this window.

    Codex compacts after an output has passed the limit, and sends all of that to be summed up.
    So the last quarter is for outputs, which Codex counts only by their bytes, and the summary.
    """
    limits = {_WINDOW: window, _COMPACT_AT: window * 3 // 4}
    if window < _ROOM_FOR_ANY_OUTPUT:
        limits[_OUTPUT] = min(window // 16, _LEAST_USUAL_OUTPUT)
    return limits


class Window:
    """The model's window, and the settings that follow from it, for one start of Codex."""

    def __init__(self, providers: Providers, folder: Path) -> None:
        self._providers = providers
        self._config = providers.config
        self._notes = RunNotes(folder)
        self._table = self._config.with_project()
        self.model = self._config.command.last("--model", "-m") or text_at(self._table, "model")

    @property
    def is_set(self) -> bool:
        """Whether the user has set the window, as a catalog of models does too."""
        return _WINDOW in self._table or "model_catalog_json" in self._table

    def settings(self, route: SplitResult, upstream: str, recorded: list[str] | None) -> Table:
        """The limits to give Codex, less those that the user has set.

        `route` is the relay's address for `upstream`.
        In a replay, `recorded` has the user agents that asked the recorded upstream for its models.
        """
        window, is_ollamas = self._find(route, upstream, recorded)
        if window is None:
            problem = "the upstream does not give this model's window"
            if self._config.is_wrapper:
                problem += " without a key, and a script in Codex's place may change the key"
            self._notes.say_once(
                f"{problem}, so a long job may overflow it. "
                f"Give Codex -c {_WINDOW}=TOKENS, or put that in its config.toml."
            )
            return {}
        if not self._is_lower(window):
            self._notes.say_once(
                f"the upstream lists {window:,} tokens; Codex's window is not raised"
            )
            return {}
        message = f"the model's window is {window:,} tokens"
        if window < TOO_SMALL_FOR_CODEX:
            message += ", which is little: Codex's usual prompt takes about 10,000"
            message += f". {RAISE_ON_OLLAMA}" if is_ollamas else ""
        self._notes.say_once(message)
        limits = limits_for(window)
        if window > catalog.USUAL_WINDOW and not self._config.command.is_batch:
            # After /model it would raise another model's. A limit for compacting cannot.
            del limits[_WINDOW]
        return {key: value for key, value in limits.items() if key not in self._table}

    def _is_lower(self, window: int) -> bool:
        """Whether Codex assumes more. It is asked only where the answer depends on the model.

        A wrapper may do anything with its arguments, so that waits until it has started Codex.
        """
        if window < catalog.USUAL_WINDOW:
            return True
        if self._config.is_wrapper:
            return False
        program = self._config.command.program
        ask = partial(catalog.assumed_window, program, self._config.environment, self.model)
        return window < self._notes.answer("assumed", [program, self.model], ask)

    def _find(
        self, route: SplitResult, upstream: str, recorded: list[str] | None
    ) -> tuple[int | None, bool]:
        """The window that the upstream gives, if any, and whether Ollama was asked for it."""
        headers = {}
        parameters = {}
        # A wrapper may yet change the provider or its key, so no key is sent on its behalf.
        if not self._config.is_wrapper:
            headers = self._providers.headers()
            definition = self._providers.definition(self._providers.chosen)
            parameters = table_at(definition, "query_params")
        query = "&".join(filter(None, [route.query, urlencode(parameters)]))
        asked = listing.Listing(route.netloc, route.path.rstrip("/"), query, headers, self.model)
        ask = partial(asked.window, recorded)
        return self._notes.answer("window", [upstream, query, self.model, headers], ask)

"""The window that Codex assumes for a model, by the catalog that it comes with."""

import re
from collections.abc import Mapping, Sequence

from responses_relay.checking.models import ListedModel, read_models
from responses_relay.launch.codex.questions import ask_codex

USUAL_WINDOW = 272_000
"""What Codex assumes for a model that it does not know, and the least for one that it does."""
_SECONDS = 5
_AFTER_PROVIDER = re.compile(r"[\w-]+/([^/]+)", re.ASCII)


def assumed_window(program: Sequence[str], environment: Mapping[str, str], model: str) -> int:
    """The window that this Codex assumes for the model.

    Codex takes the longest entry that starts the name, else the name less its `provider/`.
    """
    catalog = _bundled(program, environment)
    names = [model]
    if found := _AFTER_PROVIDER.fullmatch(model):
        names.append(found[1])
    for name in names:
        entries = [entry for entry in catalog if name.startswith(entry.name)]
        if entries:
            return max(entries, key=lambda entry: len(entry.name)).window or USUAL_WINDOW
    return USUAL_WINDOW


def _bundled(program: Sequence[str], environment: Mapping[str, str]) -> list[ListedModel]:
    """The catalog, which Codex prints without asking any server. Empty if it cannot."""
    done = ask_codex([*program, "debug", "models", "--bundled"], environment, _SECONDS)
    if not done:
        return []
    return read_models(done.stdout) or []

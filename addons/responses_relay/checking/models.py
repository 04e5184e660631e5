"""A server's answer to `GET /models`, and the windows that it gives."""

from dataclasses import dataclass
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.jsontext import integer_at, list_at, object_at, string_at

LARGEST_LIST = 16 * 1024**2
_WINDOW_FIELDS = (
    "context_length",
    "context_size",
    "context_window",
    "loaded_context_length",
    "max_context_length",
    "max_input_tokens",
    "max_model_len",
    "n_ctx",
)


@dataclass(frozen=True)
class ListedModel:
    name: str
    aliases: tuple[str, ...]
    window: int | None


def read_models(body: bytes) -> list[ListedModel] | None:
    """None if this is no list of models."""
    try:
        listing = jsontext.loads(body)
    except jsontext.Unparsable:
        return None
    if isinstance(listing, dict):
        listing = listing.get("data", listing.get("models"))
    if not isinstance(listing, list):
        return None
    models = []
    for entry in listing:
        name = string_at(entry, "id") or string_at(entry, "slug") or string_at(entry, "name")
        if name:
            aliases = [alias for alias in list_at(entry, "aliases") if isinstance(alias, str)]
            models.append(ListedModel(name, tuple(aliases), _window_in(entry)))
    return models


def _window_in(entry: Any) -> int | None:
    """Of several, the smallest holds: a model may be loaded with less than it was trained for."""
    holders = (entry, object_at(entry, "meta"), object_at(entry, "top_provider"))
    sizes = [integer_at(holder, field) for holder in holders for field in _WINDOW_FIELDS]
    return min(filter(None, sizes), default=None)


def named(models: list[ListedModel], name: str) -> ListedModel | None:
    exact = [model for model in models if model.name == name]
    near = [model for model in models if name in model.aliases or model.name == f"{name}:latest"]
    return next(iter(exact + near), None)


def window_of(models: list[ListedModel], name: str) -> int | None:
    """A server that has one model, as llama-server has, answers any other name with that one."""
    model = named(models, name)
    if model:
        return model.window
    if len(models) == 1:
        return models[0].window
    return None

"""A server's answer to `GET /models`, or Ollama's to `GET /api/ps`, and the windows in them."""

from dataclasses import dataclass
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.jsontext import integer_at, list_at, object_at, string_at

LARGEST_LIST = 16 * 1024**2
RAISE_ON_OLLAMA = "To raise it, restart Ollama with OLLAMA_CONTEXT_LENGTH=32768 or more."
TOO_SMALL_FOR_CODEX = 16_384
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
    """The models that a reply lists, or None if it is no list of models."""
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


def read_loaded(body: bytes) -> list[ListedModel] | None:
    """The models in Ollama's memory, or None if this is not Ollama's list of them."""
    is_ollamas = (jsontext.load_object(body) or {}).keys() == {"models"}
    return read_models(body) if is_ollamas else None


def _window_in(entry: Any) -> int | None:
    """A model's window. Of several, the smallest holds: it may be loaded with less than all."""
    holders = (entry, object_at(entry, "meta"), object_at(entry, "top_provider"))
    sizes = [integer_at(holder, field) for holder in holders for field in _WINDOW_FIELDS]
    return min(filter(None, sizes), default=None)


def named(models: list[ListedModel], name: str) -> ListedModel | None:
    exact = [model for model in models if model.name == name]
    near = [model for model in models if name in model.aliases or model.name == f"{name}:latest"]
    return next(iter(exact + near), None)


def ollama_api(base: str) -> str | None:
    """The path of Ollama's own API, which is beside `/v1`. None if `base` has another end."""
    root, _, version = base.rstrip("/").rpartition("/")
    return f"{root}/api" if version == "v1" else None


def window_of(models: list[ListedModel], name: str) -> int | None:
    """The window of the model that answers to this name.

    A server that has one model, as llama-server has, answers any other name with that one.
    """
    model = named(models, name)
    if model:
        return model.window
    if len(models) == 1:
        return models[0].window
    return None

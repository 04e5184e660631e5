"""What mitmproxy's options keep to themselves: which are set, and which wait to be declared."""

from typing import Any

from mitmproxy import ctx, optmanager


def is_unset(option: str) -> bool:
    """Whether the option exists and nobody has set it, not even to its default."""
    known = dict(ctx.options.items()).get(option)
    return known is not None and known.value is optmanager.unset


def unset(option: str) -> None:
    """Have an option count again as one that nobody has set."""
    dict(ctx.options.items())[option].reset()
    ctx.options.changed.send(updated={option})


def undeclared() -> dict[str, Any]:
    """The values given for options that no addon has declared. From `--set`, each is a list."""
    return {str(name): getattr(value, "val", value) for name, value in ctx.options.deferred.items()}


def replace_undeclared(option: str, value: object) -> None:
    """Change the value that the option gets once its addon has loaded."""
    ctx.options.deferred[option] = value

"""A request to any endpoint, live or recorded, as its route and its fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from responses_relay.api import endpoints, items
from responses_relay.api.endpoints import Api
from responses_relay.api.jsontext import Object, string_at


@dataclass(frozen=True)
class ParsedRequest:
    """A request as it was sent, or as it would have been over HTTP."""

    MODEL_APIS: ClassVar = (Api.RESPONSES, Api.CHAT, Api.COMPACT)

    route: str
    """The method, the path, and the part of the query that says what is asked."""
    body: Object
    secrets: Sequence[str] = ()
    """The credentials in its headers, and the secrets of the variables that the relay knows."""
    conversation: str | None = None
    supplied: frozenset[int] = frozenset()
    """The indexes of the items that came from a parent's replies, which the client never echoed."""
    stand_ins: frozenset[str] = frozenset()
    """The ordinary values of variables for secrets, such as the dummy key that CI is given."""

    @property
    def model_api(self) -> Api | None:
        """The API by which it asks a model. None for an upload, embeddings and the like."""
        api = endpoints.api_at(self.route)
        return api if self.route.startswith("POST ") and api in self.MODEL_APIS else None

    @property
    def is_to_model(self) -> bool:
        return self.model_api is not None

    @property
    def list_name(self) -> str:
        if isinstance(self.body.get("messages"), list):
            return "messages"
        if isinstance(self.body.get("items"), list) and not self.is_to_model:
            return "items"  # Those of a stored conversation.
        return "input"

    @property
    def has_items(self) -> bool:
        """Whether it has a list of items. Only to a model is a text short for one message."""
        listed = self.body.get(self.list_name)
        return isinstance(listed, list) or (isinstance(listed, str) and self.is_to_model)

    @property
    def items(self) -> list[Any]:
        return items.items_in(self.body[self.list_name]) if self.has_items else []

    @property
    def parent(self) -> str | None:
        return string_at(self.body, "previous_response_id")

    @property
    def is_warm_up(self) -> bool:
        """Whether it only readies a socket, and asks for no output."""
        return self.body.get("generate") is False

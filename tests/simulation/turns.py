"""What a client meant by a request, and what the upstream made of it."""

from dataclasses import dataclass, field
from enum import StrEnum

from tests.simulation.reading import Item

RETRY_SECONDS = 4


class Wire(StrEnum):
    HTTP = "HTTP"
    SOCKET = "a native socket"
    BRIDGE = "the bridge"


@dataclass(frozen=True)
class Route:
    """How the relay is set up for a conversation."""

    wire: Wire
    policy: str
    dialect: str | None = None
    cache_key: bool = False
    as_run: bool = False
    """The bridge carries only what it would under `run`."""
    retries: bool = False
    """It has `relay_retry`, for `RETRY_SECONDS`."""

    @property
    def private(self) -> bool:
        return self.policy in ("never", "local")


@dataclass(frozen=True)
class Run:
    """One call of the model."""

    id: str
    context: list[Item]
    on_socket: bool
    echoed: bool = True
    """False if it was given a parent and its reply does not name it."""
    lost_history: bool = False


@dataclass(frozen=True)
class Busy:
    """One answer of a server that was too busy to run a turn."""

    status: int | None
    """None if it began a response, and failed it."""
    response_id: str | None
    at: float
    asked: float = 0
    """The seconds of its `Retry-After`."""


@dataclass
class Turn:
    """One sending of a request."""

    key: str
    route: Route
    body: Item
    context: list[Item]
    """What the model should see."""
    own_parent: str | None = None
    """The client's own `previous_response_id`, where the relay is to pass it on."""
    delta_due: bool = False
    expected_error: str | None = None
    """Why the client may get an error."""
    parents: list[str | None] = field(default_factory=list)
    """Of each request that reached the upstream."""
    runs: list[Run] = field(default_factory=list)
    sent_at: float = 0
    turned_away: list[Busy] = field(default_factory=list)
    ends_busy: bool = False
    """The latest request was turned away."""
    is_out_of_quota: bool = False

    @property
    def may_act(self) -> bool:
        return any(tool["type"] == "mcp" for tool in self.body.get("tools", ()))

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["turn"])


class Finding(Exception):
    """A promise that the relay broke."""

    def __init__(self, what: str, turn: Turn) -> None:
        super().__init__(f"{what}, in turn {turn.name}")
        self.turn = turn

"""What the processes of a run know of its relay."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunningRelay:
    """The facts that repointing needs. They are kept in a file, so they hold no secret."""

    folder: str
    address: str
    """Its host and port, where it takes both HTTP and HTTPS."""
    authority: str
    """The certificate that signs its own."""
    upstream: str
    upstream_was_given: bool
    offline: bool
    recorded_agents: list[str] | None
    """Those whose lists of models an offline replay has. None if the upstream can be asked."""

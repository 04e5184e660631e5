"""What the processes of a run know of its relay, and the authorities that Codex trusts."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

CA_VARIABLE = "CODEX_CA_CERTIFICATE"


@dataclass(frozen=True)
class RunningRelay:
    """It is kept in a file, so it holds no secret."""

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


def read_authorities(file: str) -> bytes:
    """Codex too carries on without a file that it cannot read."""
    with suppress(OSError):
        if Path(file).is_file():
            return Path(file).read_bytes()
    return b""

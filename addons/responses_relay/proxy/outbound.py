"""What a connection that mitmproxy does not make needs, to reach an upstream as mitmproxy would."""

import ssl

from responses_relay.flows import Slot
from responses_relay.proxy.compat import system_store

PROXY_LOGIN = Slot[str]("proxy_login")
"""On a flow, the `user:password` for its parent proxy. It wins over `upstream_auth`."""
TRUSTS_SYSTEM = Slot[bool]("trusts_system")
"""On the master, if the system's store counts beside the authorities in mitmproxy's options."""


def tls_context(file: str | None, folder: str | None, trusts_system: bool) -> ssl.SSLContext:
    """A client's context that verifies its server. Raises `OSError`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if trusts_system and system_store.is_a_service():
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(file, folder)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # A trusted authority need be no root.
    return context

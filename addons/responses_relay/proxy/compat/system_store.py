"""Asking macOS or Windows whether it trusts a server's certificates.

Their store is a service with rules of its own, such as an authority that is present but distrusted,
so a copy of it in a file would trust too much. truststore asks that service for Python's own TLS.
mitmproxy's is another, so it needs the function beneath, which truststore keeps private.
"""

import importlib
import platform
import ssl
from collections.abc import Sequence

# truststore's module for other systems has the same function, which accepts anything.
_MODULES = {"Darwin": "truststore._macos", "Windows": "truststore._windows"}


def is_a_service() -> bool:
    return platform.system() in _MODULES


def accepts(chain: Sequence[bytes], host: str) -> bool:
    """Whether the system trusts a chain, in DER as the server sent it. Any failure is a no."""
    if not (chain and host):
        return False
    try:
        verify = importlib.import_module(_MODULES[platform.system()])._verify_peercerts_impl
        verify(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), list(chain), server_hostname=host)
    except Exception:
        return False
    return True

"""A certificate authority, and a certificate from it for 127.0.0.1."""

import ipaddress
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from mitmproxy import certs


@dataclass(frozen=True)
class Certificates:
    authority: Path
    server: Path


def make(folder):
    store = certs.CertStore.from_store(folder, "upstream", 2048)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    entry = store.get_cert("stand-in", [address])
    key = entry.privatekey.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "server.pem").write_bytes(key + entry.cert.to_pem())
    return Certificates(folder / "upstream-ca-cert.pem", folder / "server.pem")

"""The certificate authorities that a client trusts, by its variables and the system's store.

The openai SDK trusts SSL_CERT_FILE or SSL_CERT_DIR in place of the system's store. Codex adds its
file to that store, and so does Node.
"""

import binascii
import os
import re
import ssl
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import certifi

from responses_relay.launch.codex.ca_file import CA_VARIABLE
from responses_relay.proxy.compat import system_store

_REPLACING = ("SSL_CERT_FILE", "SSL_CERT_DIR")
_VARIABLES = (*_REPLACING, CA_VARIABLE, "NODE_EXTRA_CA_CERTS")
# A Python from uv or conda was built with other places than those of the system that it runs on.
_LINUX_STORES = (
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
)
_CERTIFICATE = re.compile(rb"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----([^-]+)-----END \1-----")


@dataclass(frozen=True)
class Authorities:
    named: frozenset[tuple[str, str]]
    """Each variable, with a file or a folder that it names."""
    has_system: bool
    """Whether the system's store counts too, and with it the public authorities."""

    @classmethod
    def of(cls, environment: Mapping[str, str], for_codex: bool = False) -> "Authorities":
        named = frozenset(
            (name, path) for name, value in named_in(environment).items() for path in _paths(value)
        )
        return cls(named, for_codex or not any(name in _REPLACING for name, _ in named))

    def __or__(self, other: "Authorities") -> "Authorities":
        return Authorities(self.named | other.named, self.has_system or other.has_system)

    def problems(self) -> list[str]:
        """A sentence for each variable that names nothing to trust."""
        return [
            f"{name} names {path}, which has no certificate that can be read"
            for name, path in sorted(self.named)
            if not any(_certificates_in([path]))
        ]

    def pem(self) -> bytes:
        """All of them that are in files, each once."""
        paths = [path for _, path in sorted(self.named)]
        if self.has_system:
            paths += [certifi.where(), *_system_paths()]
        return b"".join(_certificates_in(paths))


def named_in(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that name authorities, with paths that hold in any working directory."""
    return {
        name: os.pathsep.join(map(os.path.abspath, _paths(environment[name])))
        for name in _VARIABLES
        if environment.get(name)
    }


def _paths(value: str) -> list[str]:
    """The paths in a variable. SSL_CERT_DIR may have several."""
    return [value] if os.path.exists(value) else list(filter(None, value.split(os.pathsep)))


def _system_paths() -> list[str]:
    if system_store.is_a_service():
        return []
    built_in = ssl.get_default_verify_paths()
    return [built_in.openssl_cafile, built_in.openssl_capath, *_LINUX_STORES]


def _certificates_in(paths: list[str]) -> Iterator[bytes]:
    """Each certificate once, as PEM. A damaged one is left out, or OpenSSL would refuse all."""
    seen = set()
    for file in _files_in(paths):
        with suppress(OSError), open(file, "rb") as opened:
            for label, text in _CERTIFICATE.findall(opened.read()):
                if text not in seen and _is_base64(text):
                    seen.add(text)
                    yield b"-----BEGIN %s-----%s-----END %s-----\n" % (label, text, label)


def _is_base64(text: bytes) -> bool:
    try:
        return bool(binascii.a2b_base64(text.translate(None, b" \t\r\n"), strict_mode=True))
    except binascii.Error:
        return False


def _files_in(paths: list[str]) -> Iterator[str]:
    """Each regular file at or in these paths, once. A pipe would keep us waiting."""
    seen = set()
    for path in dict.fromkeys(map(os.path.realpath, paths)):
        names = [path]
        with suppress(OSError):
            names = [os.path.join(path, name) for name in sorted(os.listdir(path))]
        for name in names:
            with suppress(OSError):
                found = os.stat(name)
                if stat.S_ISREG(found.st_mode) and (found.st_dev, found.st_ino) not in seen:
                    seen.add((found.st_dev, found.st_ino))
                    yield name

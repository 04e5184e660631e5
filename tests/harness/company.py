"""A company's network, and imitations of the macOS and Windows laptops on it."""

import contextlib
import select
import socket
import socketserver
import threading

HOST = "model.company.test"
"""No resolver knows it, so only the proxy can reach it."""


class Proxy(socketserver.ThreadingTCPServer):
    """Tunnels to `HOST`, which is a port on loopback. It notes every head, and refuses the rest."""

    daemon_threads = True

    def __init__(self, port, login=""):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.port, self.login, self.heads = port, login, []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    @property
    def asked(self):
        return {" ".join(head.split()[:2]) for head in self.heads}

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        near = self.request
        head = near.recv(65536).decode(errors="replace")
        self.server.heads.append(head)
        if self.server.login not in head:
            return near.sendall(b"HTTP/1.1 407 Log in\r\ncontent-length: 0\r\n\r\n")
        if not head.startswith(f"CONNECT {HOST}:"):
            return near.sendall(b"HTTP/1.1 400 Refused\r\ncontent-length: 0\r\n\r\n")
        far = socket.create_connection(("127.0.0.1", self.server.port))
        with far, contextlib.suppress(OSError):
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                source = select.select([near, far], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return None
                (far if source is near else near).sendall(data)


def with_system_store(folder, authority):
    """The start of a command for which Linux's store has this authority. /etc is untouched."""
    store = folder / "store"
    store.mkdir(exist_ok=True)
    (store / "ca-certificates.crt").write_bytes(authority.read_bytes())
    mount = 'mount --bind "$0" /etc/ssl/certs && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(store)]


# urllib and truststore take the same paths as on macOS, down to the calls into the system.
_MACOS = """
import contextlib, platform, ssl, sys, types

settings = sys.modules["_scproxy"] = types.ModuleType("_scproxy")
settings._get_proxies = lambda: dict.fromkeys(["http", "https"], PROXY) if PROXY else {}
settings._get_proxy_settings = lambda: {
    "exclude_simple": False, "exceptions": ("*.local", "169.254/16", "127.0.0.1")
}
real, sys.platform = sys.platform, "darwin"
import urllib.request
sys.platform = real

@contextlib.contextmanager
def leave_it_to_the_keychain(context):
    before = context.check_hostname, context.verify_mode
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    yield
    context.check_hostname, context.verify_mode = before

def ask_the_keychain(context, chain, server_hostname=None):
    from cryptography import x509
    leaf = x509.load_der_x509_certificate(chain[0])
    names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    try:
        leaf.verify_directly_issued_by(x509.load_pem_x509_certificate(AUTHORITY))
        assert server_hostname in [str(name.value) for name in names]
    except Exception:
        raise ssl.SSLCertVerificationError("The keychain does not trust it.") from None

keychain = sys.modules["truststore._macos"] = types.ModuleType("truststore._macos")
keychain._configure_context = leave_it_to_the_keychain
keychain._verify_peercerts_impl = ask_the_keychain
platform.system = lambda: "Darwin"
"""

# SIGUSR1 and SIGUSR2 stay for mitmproxy, which goes by `os.name`, and O_NONBLOCK for shutil.
_WINDOWS = """
import os, signal, sys

for name in "fcntl grp pty pwd resource syslog termios tty".split():
    sys.modules[name] = None
for name in "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGXFSZ".split():
    delattr(signal, name)
for name in "pthread_kill pthread_sigmask sigwait sigwaitinfo".split():
    delattr(signal, name)
for name in '''O_NOFOLLOW chown fchown fork getegid geteuid getgid getpgid getpgrp getuid
        killpg mkfifo pread pwrite setsid statvfs tcgetpgrp'''.split():
    delattr(os, name)
"""


def macos(folder, proxy="", authority=None):
    """A folder for PYTHONPATH, with this proxy in System Settings and this in the keychain."""
    pem = authority.read_bytes() if authority else b""
    return _site(folder / "macos", f"PROXY, AUTHORITY = {proxy!r}, {pem!r}{_MACOS}")


def windows(folder):
    """A folder for PYTHONPATH, with which Python lacks what it lacks on Windows."""
    return _site(folder / "windows", _WINDOWS)


def _site(folder, code):
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(code)
    return folder

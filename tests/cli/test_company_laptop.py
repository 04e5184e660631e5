"""Behind a private authority and a proxy, what works directly works through the relay."""

import datetime
import json
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from responses_relay.launch.authorities import Authorities
from responses_relay.launch.proxy_choice import proxy_among
from tests.cli import PROGRAM
from tests.cli.codex_setup import CODEX, JOB, STAMP, make_home, received
from tests.harness import company, processes
from tests.harness.checked import Checked
from tests.harness.company import HOST
from tests.harness.upstream import Upstream, tool_loop

URL = f"https://{HOST}/v1"
TUNNEL = {f"CONNECT {HOST}:443"}
TALK = """
import openai
client, items = openai.OpenAI(api_key="sk-sdk"), []
for text in "abc":
    items.append({"role": "user", "content": text})
    items += client.responses.create(model="m", input=items, store=False).to_dict()["output"]
print("Done.")
"""
SDK = [sys.executable, "-c", TALK]
# It prints the status and the body of one request, and starts sooner than the SDK.
POST = """
import json, os, sys, urllib.request
body = json.dumps({"model": "m", "input": "Hi"}).encode()
try:
    reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/responses", body)
except urllib.error.HTTPError as error:
    reply = error
print(json.dumps([reply.status, reply.headers["x-should-retry"], json.load(reply)]))
"""


def issue(name, issuer=None, is_authority=True, days=30):
    """A key and its certificate. `issuer` is another such pair."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer, signed_by = (issuer[0], issuer[1].subject) if issuer else (key, subject)
    end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days)
    signers_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    builder = (
        x509.CertificateBuilder(signed_by, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(end - datetime.timedelta(60))
        .not_valid_after(end)
        .add_extension(x509.BasicConstraints(is_authority, None), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(signers_id, False)
    )
    if is_authority:
        builder = builder.add_extension(x509.KeyUsage(*[False] * 5, True, True, False, False), True)
    else:
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    return key, builder.sign(signer, hashes.SHA256())


class Laptop:
    """Its company inspects TLS with an authority that is no root, behind a proxy."""

    def __init__(self, user, stack):
        self.user, self._stack = user, stack
        user.listed = HOST
        for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"):
            user.environment.pop(name, None)
        root = issue("Root")
        self._issuer = issue("Inspection", root)
        self.root = self._write("root.pem", root[1])
        self.authority = self._write("authority/company.pem", self._issuer[1])
        self.stranger = self._write("stranger.pem", issue("Stranger")[1])
        self.prefix = []
        self.serve()

    def _write(self, name, certificate, key=b""):
        file = self.user.folder / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(key + certificate.public_bytes(serialization.Encoding.PEM))
        return file

    def serve(self, kind=Upstream, name=HOST, days=30):
        key, certificate = issue(name, self._issuer, is_authority=False, days=days)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        text = key.private_bytes(*form, serialization.NoEncryption())
        chain = self._write("server.pem", certificate, text)
        chain.write_bytes(chain.read_bytes() + self.authority.read_bytes())
        self.server = self._stack.enter_context(kind(chain))
        self.proxy = self._stack.enter_context(company.Proxy(self.server.port))
        self.user.environment |= {"OPENAI_BASE_URL": URL, "HTTPS_PROXY": self.proxy.url}

    def be_linux(self):
        self.prefix = company.with_system_store(self.user.folder, self.root)

    def be_macos(self, trusted=None):
        del self.user.environment["HTTPS_PROXY"]
        site = company.macos(self.user.folder, self.proxy.url, trusted or self.authority)
        self.user.environment["PYTHONPATH"] += f":{site}"

    def codex_home(self, dotenv, **options):
        """Only the `.env` in it names the proxy."""
        self.user.environment.pop("HTTPS_PROXY", None)
        self.user.environment |= make_home(self.user, URL, **options)
        (self.user.folder / ".codex" / ".env").write_text(dotenv.replace("URL", self.proxy.url))

    def directly(self, *words, **variables):
        return subprocess.run(
            [*self.prefix, *map(str, words)],
            env=self.user.environment | {name: str(value) for name, value in variables.items()},
            cwd=self.user.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def run(self, *words, **variables):
        return self.directly(*self.user.command(STAMP, *words), **variables)

    def post(self, *options, **variables):
        done = self.run(*options, "--", sys.executable, "-c", POST, **variables)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture
def laptop(user, stack):
    return Laptop(user, stack)


@pytest.mark.slow
@pytest.mark.parametrize("system", [Laptop.be_linux, Laptop.be_macos])
def test_the_sdk_is_served_over_http_and_the_bridge_by_the_systems_store(laptop, system):
    system(laptop)
    assert laptop.directly(*SDK).stdout == "Done.\n"
    laptop.server.calls.clear()
    done = laptop.run("--", *SDK)
    assert done.stdout == "Done.\n", done.stderr
    assert received(laptop.server) == {("/v1/responses", "sk-sdk")}
    assert [bool(call.socket) for call in laptop.server.calls] == [False, True, True]
    assert laptop.proxy.asked == TUNNEL


@pytest.mark.slow
@pytest.mark.parametrize("system", [Laptop.be_linux, Laptop.be_macos])
def test_check_uses_the_systems_store(laptop, system):
    laptop.serve(Checked)
    system(laptop)
    done = laptop.directly(*PROGRAM, "check", URL, "--json")
    assert json.loads(done.stdout)["socket_history"] == "kept", done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("system", [Laptop.be_linux, Laptop.be_macos])
def test_a_test_is_recorded_by_the_systems_store(laptop, system):
    system(laptop)
    body = "".join(f"    {line}\n" for line in [*TALK.splitlines(), f"exec({POST!r})"])
    (laptop.user.folder / "test_it.py").write_text(f"def test_it(relay):\n{body}")
    words = ["-m", "pytest", "-p", "responses_relay.pytest_plugin", "--relay-mode=once"]
    done = laptop.directly(sys.executable, *words, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    assert done.returncode == 0, done.stdout
    assert (len(laptop.server.calls), laptop.proxy.asked) == (4, TUNNEL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["SSL_CERT_FILE", "SSL_CERT_DIR", "CODEX_CA_CERTIFICATE", "NODE_EXTRA_CA_CERTS"]
)
def test_an_authority_that_a_variable_names_is_trusted(laptop, name):
    path = laptop.authority.parent if name.endswith("DIR") else laptop.authority
    assert laptop.post(**{name: path})[0] == 200


@pytest.mark.slow
@pytest.mark.parametrize("system", [Laptop.be_linux, Laptop.be_macos])
def test_a_named_file_takes_the_place_of_the_systems_store(laptop, system):
    system(laptop)
    assert laptop.post(SSL_CERT_FILE=laptop.stranger)[0] == 400
    assert laptop.post(SSL_CERT_FILE="missing.pem")[0] == 400
    assert laptop.post(f"--set=ssl_verify_upstream_trusted_ca={laptop.stranger}")[0] == 400
    assert laptop.server.calls == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("certificate", "system", "cure"),
    [
        ({}, lambda laptop: None, "SSL_CERT_FILE"),
        ({}, lambda laptop: laptop.be_macos(laptop.stranger), "SSL_CERT_FILE"),
        ({"name": "other.test"}, Laptop.be_macos, "certificate"),
        ({"name": "other.test"}, Laptop.be_linux, "Use a name"),
        ({"days": -1}, Laptop.be_linux, "clock"),
    ],
)
def test_a_bad_certificate_gets_json_with_its_cure_and_no_retry(laptop, certificate, system, cure):
    laptop.serve(**certificate)
    system(laptop)
    status, should_retry, body = laptop.post()
    assert (status, should_retry, body["error"]["code"]) == (400, "false", "upstream_certificate")
    assert (cure in body["error"]["message"], laptop.server.calls) == (True, [])


def test_a_server_that_is_down_gets_json_that_may_be_retried(laptop):
    status, should_retry, body = laptop.post(f"--upstream=http://127.0.0.1:{processes.free_port()}")
    assert (status, should_retry, body["error"]["code"]) == (502, None, "upstream_unreachable")
    assert "that the server runs" in body["error"]["message"]


def test_a_proxy_that_wants_a_login_is_named(laptop):
    laptop.proxy.login = "Basic"
    status, _, body = laptop.post()
    assert (status, "USER:PASSWORD" in body["error"]["message"]) == (400, True)


@pytest.mark.slow
def test_the_commands_other_traffic_keeps_the_systems_proxy(laptop):
    laptop.be_macos()
    code = "import httpx2, os; httpx2.get('http://other.test/'); print(os.environ['NO_PROXY'])"
    done = laptop.run("--", sys.executable, "-c", code)
    assert done.stdout == "127.0.0.1,.local,169.254.0.0/16\n", done.stderr
    assert laptop.proxy.asked == {"GET http://other.test/"}


def test_a_proxy_that_a_program_loads_from_its_env_file_gets_no_key(laptop, upstream):
    del laptop.user.environment["HTTPS_PROXY"]
    (laptop.user.folder / ".env").write_text(f"HTTP_PROXY={laptop.proxy.url}\nNO_PROXY=lan\n")
    code = f"import dotenv; dotenv.load_dotenv('.env'){POST}print(os.environ['NO_PROXY'])"
    done = laptop.run("--upstream", upstream.url, "--", sys.executable, "-c", code)
    assert done.stdout.endswith("\nlan,127.0.0.1\n"), done.stderr
    assert (len(upstream.calls), laptop.proxy.heads) == (1, [])


BOTH = "HTTP_PROXY=URL\nHTTPS_PROXY=URL\n"


@pytest.mark.codex
@pytest.mark.slow
@pytest.mark.parametrize(
    ("dotenv", "sockets", "wrapper"),
    [
        (BOTH, "false", []),
        (BOTH, "true", ["env"]),
        ("all_proxy=URL\nno_proxy=lan", "false", []),
        (f"{BOTH}NO_PROXY=lan,127.0.0.0/8", "false", []),
        (f"{BOTH}NO_PROXY=localhost,lan", "true", []),
        ("HTTPS_PROXY=URL\nNO_PROXY=lan", "false", []),
    ],
)
def test_codex_is_served_by_the_systems_store_and_the_proxy_in_its_home(
    laptop, dotenv, sockets, wrapper
):
    laptop.be_linux()
    laptop.codex_home(dotenv, more=f"supports_websockets = {sockets}\n")
    laptop.server.model = tool_loop(2)
    finished = "Finished after 2 steps.\n"
    assert laptop.directly(CODEX, *JOB.split()).stdout == finished
    laptop.server.calls.clear()
    laptop.server.upgrades.clear()
    done = laptop.run("--", *wrapper, CODEX, *JOB.split())
    assert done.stdout == finished, done.stderr
    assert {key for _, key in received(laptop.server)} == {"sk-codex"}
    assert laptop.proxy.asked == TUNNEL


@pytest.mark.codex
@pytest.mark.slow
def test_a_scripts_codex_has_its_own_authority_and_its_homes_proxy_login(laptop):
    laptop.proxy.login = "Basic bWU6cEBzcw=="
    laptop.codex_home(f"HTTPS_PROXY={laptop.proxy.url.replace('//', '//me:p%40ss@')}")
    laptop.server.model = tool_loop(2)
    script = f"CODEX_CA_CERTIFICATE={laptop.authority} codex {JOB} && ! grep -rq p%40ss $TMPDIR"
    done = laptop.run("--", "sh", "-c", script)
    assert (done.returncode, done.stdout) == (0, "Finished after 2 steps.\n"), done.stderr
    assert laptop.server.deltas == 1


@pytest.mark.codex
@pytest.mark.slow
@pytest.mark.parametrize("wrapper", [[], ["env"]])
def test_codexs_turns_take_the_systems_proxy_even_if_no_proxy_is_set(laptop, wrapper):
    laptop.be_macos()
    laptop.codex_home("")
    laptop.server.model = tool_loop(1)
    done = laptop.run("--", *wrapper, CODEX, *JOB.split(), NO_PROXY="lan")
    assert (done.stdout, laptop.proxy.asked) == ("Finished after 1 steps.\n", TUNNEL), done.stderr


@pytest.mark.codex
def test_codex_is_not_started_if_its_home_would_send_the_key_to_the_proxy(laptop):
    laptop.codex_home(f"{BOTH}NO_PROXY=lan")
    done = laptop.run("--", CODEX, *JOB.split())
    assert (done.returncode, laptop.proxy.heads) == (125, [])
    assert f"add 127.0.0.1 to NO_PROXY in {laptop.user.folder}/.codex/.env" in done.stderr


@pytest.mark.codex
@pytest.mark.slow
@pytest.mark.parametrize("sockets", ["false", "true"])
def test_codex_shows_a_certificate_error_and_does_not_retry(laptop, sockets):
    laptop.codex_home(BOTH, more=f"supports_websockets = {sockets}\n")
    done = laptop.run("--", CODEX, *JOB.split())
    before_summary = done.stderr.partition("\nrelay: no reply")[0]
    assert (done.returncode, "SSL_CERT_FILE" in before_summary) == (1, True), done.stderr
    assert "Reconnecting" not in done.stderr


@pytest.mark.parametrize(
    ("url", "listed", "is_direct"),
    [
        ("https://a.lan", "", False),
        ("https://a.lan", "other, .lan", True),
        ("https://a.lan", "*.LAN", True),
        ("https://a.lan", "other,*", True),
        ("https://a.plan", "lan", False),
        ("https://a.lan:8443", "a.lan:8443", True),
        ("https://a.lan:8443", "a.lan:443", False),
        ("https://10.1.2.3", "10.0.0.0/8", True),
        ("https://11.1.2.3", "10.0.0.0/8", False),
        ("https://[fd00::1]", "[fd00::1]", True),
        ("https://localhost", "", True),
    ],
)
def test_no_proxy_is_read_as_the_clients_read_it(url, listed, is_direct):
    proxy = proxy_among({"all": "p:1", "no": listed}, urlsplit(url))
    assert proxy == (None if is_direct else "http://p:1")


def test_a_damaged_certificate_spoils_no_other(tmp_path, tls):
    good = tls.authority.read_bytes()
    (tmp_path / "a.pem").write_bytes(good.replace(b"\n", b"\n?", 1))
    (tmp_path / "b.pem").write_bytes(b"A comment.\n" + good + good)
    assert Authorities.of({"SSL_CERT_DIR": f"{tmp_path}:{tmp_path}/gone"}).pem() == good

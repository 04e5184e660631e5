"""mitmproxy's private names stand only in `proxy/compat/`. The test of layering holds imports."""

import logging
import re
import shutil

import certifi
import pytest
from mitmproxy import tls
from mitmproxy.addons.tlsconfig import TlsConfig
from mitmproxy.proxy.context import Context
from mitmproxy.test import taddons, tflow

from responses_relay.proxy.compat import master, servers
from tests.harness.processes import ROOT

PACKAGE = ROOT / "addons" / "responses_relay"
PRIVATE = [
    r"options\.deferred",
    r"addons\.(chain|lookup|register)\b",
    r'addons\.get\("(proxyserver|upstreamauth|tlsconfig|dumper)"',
    r"getattr\(ctx\.master",
    r"mitmproxy\.tools",
    "LegacyLogEvents",
    "MitmFormatter",
]


@pytest.mark.parametrize("pattern", PRIVATE)
def test_a_private_name_is_used_only_in_compat(pattern):
    users = [file for file in PACKAGE.rglob("*.py") if re.search(pattern, file.read_text())]
    assert {file.parent for file in users} == {PACKAGE / "proxy" / "compat"}


async def test_the_handler_for_the_old_log_hook_has_a_reader_only_with_such_an_addon():
    class Old:
        def add_log(self, entry):
            pass

    before = set(logging.root.handlers)
    with taddons.context() as host:
        [handler] = set(logging.root.handlers) - before
        assert not master.has_reader(handler)
        host.master.addons.add(Old())
        assert master.has_reader(handler)


async def test_the_first_connection_need_not_read_the_authorities_once_tls_is_prepared(tmp_path):
    authorities = shutil.copy(certifi.where(), tmp_path)
    addon = TlsConfig()
    with taddons.context(addon) as host:
        host.options.mode = ["reverse:https://127.0.0.1:1"]
        host.options.ssl_verify_upstream_trusted_ca = authorities
        servers.prepare_tls()
        (tmp_path / "cacert.pem").unlink()
        upstream = tflow.tserver_conn()
        start = tls.TlsData(upstream, Context(tflow.tclient_conn(), host.options))
        addon.tls_start_server(start)
        assert start.ssl_conn

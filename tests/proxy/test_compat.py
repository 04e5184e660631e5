"""mitmproxy's private names stand only in `proxy/compat/`. The test of layering holds imports."""

import logging
import re

import pytest
from mitmproxy.test import taddons

from responses_relay.proxy.compat import master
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

"""A relay that has no room for its file of authorities."""

import shutil

import pytest

from tests.cli.test_company_laptop import SDK, Laptop


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs prlimit")
def test_it_starts_trusts_no_server_and_says_why(user, stack):
    laptop = Laptop(user, stack)
    laptop.prefix = ["prlimit", "--fsize=70000"]
    done = laptop.run("--no-usage", "--", *SDK, NODE_EXTRA_CA_CERTS=laptop.authority)
    assert "cannot write the trusted authorities to a file: File too large" in done.stderr
    assert laptop.server.calls == []

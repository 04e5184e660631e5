"""Finding the `responses-relay` that serves the tests, and saying how to install it."""

import json
import os
import shlex
import shutil
import sys
import sysconfig
from importlib import metadata
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ..portable import VERSION

_NAME = "responses-relay"
_OWN_PACKAGE = "pytest-responses-relay"


def find() -> tuple[list[str], dict[str, str]] | None:
    """The command and its environment. This environment's own relay comes before one on PATH."""
    variables = dict(os.environ, PYTHONUTF8="1", PYTHONUNBUFFERED="1")
    if __name__.startswith("responses_relay."):  # The plugin came with the relay.
        return [sys.executable, "-P", "-m", "responses_relay.cli"], variables
    own = shutil.which(_NAME, path=sysconfig.get_path("scripts"))
    if own:
        return [own], variables
    other = shutil.which(_NAME)
    if not other:
        return None
    for name in ("PYTHONPATH", "PYTHONHOME"):  # They are meant for another Python.
        variables.pop(name, None)
    return [other], variables


def how_to_install() -> str:
    return f"To install it, run: uv tool install --force --python 3.13 {_source()}"


def _source() -> str:
    """The relay is in no package index, so it comes from where this plugin came from."""
    try:
        origin = json.loads(metadata.distribution(_OWN_PACKAGE).read_text("direct_url.json") or "")
    except (metadata.PackageNotFoundError, ValueError):
        return f"SOURCE, where SOURCE is the git URL, checkout or wheel of {_NAME} {VERSION}"
    url = origin["url"]
    if "vcs_info" in origin:
        return shlex.quote(f"git+{url}@{origin['vcs_info']['commit_id']}")
    source = url
    if "subdirectory" not in origin:
        source = url.rstrip("/").rpartition("/")[0]
    if url.endswith(".whl"):
        source += f"/responses_relay-{VERSION}-py3-none-any.whl"
    if source.startswith("file:"):
        source = url2pathname(urlsplit(source).path)
    return shlex.quote(source)

"""The systemd unit in the manual, as it stands there."""

import configparser
import re
import shlex
import string
import subprocess

import pytest

from responses_relay.proxy.service import stopping
from responses_relay.recording import files
from tests.harness import clients, processes
from tests.harness.clients import Conversation

pytestmark = pytest.mark.systemd


@pytest.fixture
def unit():
    page = (processes.ROOT / "docs" / "deployment.md").read_text()
    return re.search(r"```ini\n(.*?)```", page, re.DOTALL)[1]


def test_systemd_accepts_the_unit(unit, tmp_path):
    file = tmp_path / "responses-relay.service"
    file.write_text(unit)
    command = [processes.tool("systemd-analyze"), "verify", file]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert file.name not in done.stderr  # A line that it cannot read is only warned of.


def test_the_units_commands_serve_rotate_and_stop(unit, upstream, confdir):
    port = processes.free_port()
    unit = unit.replace("https://api.openai.com", upstream.url).replace("8080", str(port))
    parsed = configparser.ConfigParser(interpolation=None)
    parsed.read_string(unit.replace("/opt/responses-relay/bin", str(processes.BIN)))
    service = parsed["Service"]
    assert service.getint("TimeoutStopSec") > stopping.MOST_SECONDS
    name, _, value = service["Environment"].partition("=")
    environment = {name: value, "STATE_DIRECTORY": str(confdir)}

    def command(key, **more):
        return shlex.split(string.Template(service[key]).substitute(environment, **more))

    (confdir / "config.yaml").write_text("relay_record: traffic.flows")
    with processes.Process(command("ExecStart"), env=environment, cwd=confdir) as relay:
        relay.until(lambda: processes.listens(port))
        talk = Conversation(clients.http(f"http://127.0.0.1:{port}"))
        talk.say("a")
        (confdir / "traffic.flows").rename(confdir / "monday.flows")
        subprocess.run(command("ExecReload", MAINPID=relay.process.pid), check=True)
        relay.until(lambda: "opened traffic.flows anew" in relay.log)
        talk.say("b")
    assert relay.process.returncode == 0
    for name in ("monday.flows", "traffic.flows"):
        assert len(list(files.read(confdir / name))) == 1

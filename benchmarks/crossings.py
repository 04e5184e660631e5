"""Which of our files one streamed delta crosses, and in how many calls, inside a real mitmdump."""

import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import rig
from tests.harness import clients, processes
from tests.harness.upstream import Upstream

# It counts from one `GET /_count` to the next.
_COUNTER = """
import collections, json, sys
from mitmproxy import http
calls = collections.Counter()
def count(frame, event, argument):
    if event == "call" and "/responses_relay/" in frame.f_code.co_filename:
        calls[frame.f_code.co_filename.rpartition("/responses_relay/")[2]] += 1
def requestheaders(flow):
    if flow.request.path == "/_count":
        sys.setprofile(None)
        flow.response = http.Response.make(200, json.dumps(calls))
        calls.clear()
def response(flow):
    if flow.request.path == "/_count":
        sys.setprofile(count)
"""


def count() -> Counter[str]:
    """The delta comes on a new connection, as each of Codex's does."""
    with TemporaryDirectory() as folder, Upstream() as upstream:
        upstream.model = rig.answer
        counter = Path(folder, "counter.py")
        counter.write_text(_COUNTER)
        with processes.Relay(
            upstream.url, Path(folder), scripts=[processes.SCRIPT, counter]
        ) as relay:
            agent = rig.Agent(relay.port, rig.history(100_000, "counted"))
            agent.turn()
            agent.turn()
            agent.connection.close()
            relay.lines(2)
            clients.http(relay.url).get("/_count")
            agent.turn()
            assert relay.lines(3)[-1].startswith("delta")
            return Counter(json.loads(clients.http(relay.url).get("/_count").text))


def main() -> None:
    calls = count()
    rig.table(["File", "Calls"], [[name, str(number)] for name, number in sorted(calls.items())])
    print(f"{len(calls)} files, {calls.total():,} calls")


if __name__ == "__main__":
    main()

"""Unloading the script leaves mitmproxy and the interpreter as they were."""

from tests.harness import clients, processes
from tests.harness.clients import Conversation

PROBE = """
import gc, json, logging, sys
from mitmproxy import contentviews, ctx, http
from mitmproxy.proxy.layers.http import HttpLayer

def host():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    filtered = [*loggers, *logging.root.handlers]
    # mitmproxy has no way to take back an addon's own options.
    options = [name for name in ctx.options.keys() if not name.startswith("relay_")]
    return {
        "options": {name: repr(getattr(ctx.options, name)) for name in options},
        "filters": [repr(one) for each in filtered for one in getattr(each, "filters", [])],
        "chain": [type(addon).__name__ for addon in ctx.master.addons.chain],
        "addons": sorted(ctx.master.addons.lookup),
        "views": contentviews.registry.available_views(),
        "dumper": sorted(vars(ctx.master.addons.get("dumper"))),
        "make_stream": id(HttpLayer.make_stream),
        "gc": [gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 10_000],
        "switch": sys.getswitchinterval(),
    }

def request(flow):
    if flow.request.path == "/scripts":
        ctx.options.scripts = ctx.options.scripts[:1] + flow.request.json()
    if flow.request.path in ("/scripts", "/host"):
        flow.response = http.Response.make(200, json.dumps(host()))
"""


def test_the_host_is_left_as_it_was_found(start, upstream, tmp_path):
    probe = tmp_path / "probe.py"
    probe.write_text(PROBE)
    client = clients.http(start(scripts=[probe], relay_delta_hosts=processes.LOOPBACK).url)

    def host():
        return client.get("/host").json()

    before = host()
    for _ in range(2):
        client.post("/scripts", json=[str(processes.SCRIPT)])
        processes.wait_for(lambda: "relay" in host()["addons"])
        talk = Conversation(client, stream=True)
        talk.say("large " * 200_000)
        talk.say("small")
        loaded = host()
        changed = {name for name in before if loaded[name] != before[name]}
        assert changed >= {"options", "chain", "views", "make_stream", "dumper", "filters"}
        client.post("/scripts", json=[])
        # A thread may still be reading the large prompt, to see whether the server has cut it.
        processes.wait_for(lambda: host()["gc"] == before["gc"])
        assert host() == before
    assert upstream.deltas == 2

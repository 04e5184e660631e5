import json
import re

import httpx2
import pytest
from mitmproxy import io
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import clients
from tests.harness.caching import PromptCache
from tests.harness.clients import Conversation, SocketConversation, response_in
from tests.harness.processes import run_mitmdump
from tests.harness.recorded import run_report
from tests.harness.upstream import failing


def samples_in(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_metrics_count_what_happened_and_hold_no_user_text(start, upstream):
    relay = start()
    talk = Conversation(clients.http(relay.url), stream=True)
    talk.say("private " * 100)
    talk.say("b")
    upstream.refuse = "400"
    talk.fields["private_field"] = 1
    talk.say("c")
    upstream.tamper = failing(message="private")
    talk.post("d")
    talk.post("d")
    text = talk.client.get("/_relay/metrics").text
    values = samples_in(text)
    assert values["relay_exchanges_total", "delta", "completed"] == 1
    assert values["relay_misses_total", "settings changed"] == 1
    assert values["relay_resends_total",] == values["relay_replayed_failures_total",] == 1
    assert values["relay_saved_bytes_total",] > 800
    assert values["relay_tokens_total", "input"] == 10 + 30 + 50 + 70
    assert values["relay_first_event_seconds_count",] == 4
    assert "private" not in text
    assert not any("_relay" in call.request.path for call in upstream.calls)


def test_a_regular_proxy_answers_only_for_itself(start, upstream):
    relay = start(target="regular")
    assert clients.http(relay.url).get("/_relay/health").json() == {"status": "ok", "state": "ok"}
    assert upstream.calls == []
    clients.http(upstream.url, proxy=relay.url).get("/_relay/health")
    assert len(upstream.calls) == 1


class Chain(Conversation):
    """Sends only what is new, and names its parent."""

    def say(self, text):
        body = {"model": "m", **self.fields, "input": text}
        response = response_in(self.client.post("/v1/responses", json=body))
        self.fields["previous_response_id"] = response["id"]


def test_a_cache_break_shows_everywhere_under_each_policy_and_transport(
    start, upstream, stack, tmp_path
):
    upstream.tamper = PromptCache().tamper
    file, prices = tmp_path / "run.flows", tmp_path / "prices.json"
    prices.write_text('{"m": {"input_mtok": 10, "cache_read_mtok": 1, "output_mtok": 20}}')
    ways = {"client": "store=client", "never": "store=never", "always": "store=always"}
    ways |= {"local": "store=local", "bridge": "bridge=true"}
    relay = start(
        relay_route=[f"|~hq x-way:.{way}|{options}" for way, options in ways.items()],
        relay_record=file,
        relay_prices=prices,
        relay_cache_key=True,
    )

    def client(way):
        client = clients.http(relay.url)
        client.headers["x-way"] = way
        return client

    talks = [Conversation(client(way), stream=True) for way in ways]
    talks += [Chain(client("client")), Chain(client("local"))]
    talks.append(SocketConversation(stack.enter_context(clients.socket(relay.url))))
    for number, talk in enumerate(talks):
        sent = len(upstream.calls)
        for day in ("Monday", "Monday", "Friday", "Friday"):
            talk.fields["instructions"] = f"{number}. It is {day}."
            talk.say("private " * 1000)
        assert len({call.body["prompt_cache_key"] for call in upstream.calls[sent:]}) == 1

    lines = relay.lines(4 * len(talks))
    broken = ["cache break: instructions" in line for line in lines]
    assert broken == [False, False, True, False] * len(talks)
    values = samples_in(clients.http(relay.url).get("/_relay/metrics").text)
    relay.stop()
    report = json.loads(run_report(file, "--json", "--prices", prices)[1])
    total = report["total"]
    assert values["relay_cache_breaks_total", "instructions"] == total["cache_breaks"] == len(talks)
    assert values["relay_cache_lost_tokens_total", "instructions"] == total["lost_tokens"]
    assert values["relay_tokens_total", "reasoning"] == total["reasoning_tokens"] > 0

    flows = io.read_flows_from_paths([file])
    assert [flow.marked == ":money_with_wings:" for flow in flows] == broken
    assert {flow.metadata["relay"]["transport"] for flow in flows} == {"http", "bridged", "socket"}
    for conversation in report["conversations"]:
        own = [flow for flow in flows if conversation["id"] in flow.comment]
        assert len(own) == len(conversation["turns"]) == 4
        assert "cache break" in own[2].comment
        assert own[3].metadata["relay"]["conversation_input_tokens"] == conversation["input_tokens"]

    def figures(text):
        return re.findall(r"^(?:conversation .*|  (?:\w+ tokens|cost|cache break) .*)", text, re.M)

    summary = relay.log.partition("relay: summary")[2]
    assert figures(summary) == figures(run_report(file, "--prices", prices)[1])
    assert f"${total['cost']:.2f} (list-price estimate)" in summary
    assert "private" not in summary and "Friday" not in summary


def test_bad_prices_stop_the_relay_at_its_start(confdir, tmp_path):
    status, output = run_mitmdump(confdir, relay_prices=tmp_path / "none.json")
    assert status and "relay_prices: cannot read the prices" in output


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize(("method", "path"), [("POST", "responses"), ("GET", "models")])
def test_a_relay_with_no_mode_tells_a_client_that_uses_it_as_a_base_url(start, host, method, path):
    relay = start(target="regular")
    url = f"http://{host}:{relay.port}/v1/{path}"
    reply = httpx2.request(method, url, json={"model": "m", "input": "a"}, trust_env=False)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "no_upstream")
    assert "--mode reverse:" in reply.json()["error"]["message"]
    relay.until(lambda: "--mode reverse:" in relay.log)

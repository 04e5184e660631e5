from prometheus_client.parser import text_string_to_metric_families

from tests.harness import clients
from tests.harness.clients import Conversation
from tests.harness.upstream import failing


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
    families = text_string_to_metric_families(text)
    values = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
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

"""`relay_otel`, against a collector of our own on loopback."""

import contextlib
import json
import os
import socket
import sys
import threading
import time

import pytest
from mitmproxy import ctx, http
from mitmproxy.exceptions import OptionsError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from responses_relay.proxy.sinks.spans import sender
from tests.harness import clients
from tests.harness.hooks import hooks, request
from tests.harness.server import Reply, Server
from tests.harness.upstream import JSON, said

TRACE = "0af7651916cd43dd8448eb211c80319c"
KEY = "sk-private-0123456789"
ANSWER = {
    "id": "resp_1",
    "model": "gpt-5.5-2026-04-23",
    "status": "completed",
    "output": [said("A private answer.")],
    "usage": {
        "input_tokens": 1000,
        "input_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 100},
        "output_tokens": 50,
        "output_tokens_details": {"reasoning_tokens": 20},
    },
}


class Collector(Server):
    def __init__(self):
        super().__init__()
        self.requests = []
        self.reply = Reply(200, {"content-length": "0"})

    def respond(self, request):
        self.requests.append(request)
        return self.reply

    @property
    def batches(self):
        exports = (ExportTraceServiceRequest.FromString(one.raw) for one in self.requests)
        return [batch for export in exports for batch in export.resource_spans]

    @property
    def spans(self):
        return [span for one in self.batches for scope in one.scope_spans for span in scope.spans]


def attributes(holder):
    values = {one.key: one.value for one in holder.attributes}
    return {key: getattr(value, value.WhichOneof("value")) for key, value in values.items()}


@pytest.fixture(autouse=True)
def collector(stack, monkeypatch):
    for name in list(os.environ):
        if name.startswith("OTEL_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    collector = stack.enter_context(Collector())
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setattr(sender, "_LAST_WAIT_SECONDS", 30)
    return collector


@contextlib.contextmanager
def relay():
    with hooks(relay_otel=True) as driven:

        async def ask(status=200, answer=ANSWER, headers=(), **fields):
            body = json.dumps({"model": "gpt-5.5", "input": "A private question.", **fields})
            url = f"https://api.openai.com/v1/responses?key={KEY}"
            asked = request("POST", url, body, authorization=f"Bearer {KEY}", **dict(headers))
            await driven.send(asked, http.Response.make(status, json.dumps(answer), JSON))

        yield ask
        ctx.master.addons.get("relay").spans.close()


async def test_an_exchange_is_a_span_under_the_clients_own(collector):
    headers = {"traceparent": f"00-{TRACE}-{'1' * 16}-01", "tracestate": "a=b", "thread-id": "t-1"}
    before = time.time_ns()
    with relay() as ask:
        await ask(headers=headers)
    (span,) = collector.spans
    assert (span.name, span.kind, span.status.code) == ("chat gpt-5.5", span.SPAN_KIND_CLIENT, 0)
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, "1" * 16)
    assert span.trace_state == "a=b"
    assert before < span.start_time_unix_nano <= span.end_time_unix_nano < time.time_ns()
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-5.5",
        "gen_ai.response.model": "gpt-5.5-2026-04-23",
        "gen_ai.response.id": "resp_1",
        "gen_ai.conversation.id": "t-1",
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.cache_read.input_tokens": 600,
        "gen_ai.usage.cache_write.input_tokens": 100,
        "gen_ai.usage.output_tokens": 50,
        "gen_ai.usage.reasoning.output_tokens": 20,
        "server.address": "api.openai.com",
    }
    assert expected.items() <= attributes(span).items()
    assert attributes(collector.batches[0].resource)["service.name"] == "responses-relay"


async def test_a_failure_has_a_code_and_no_span_has_text(collector):
    with relay() as ask:
        await ask(prompt_cache_key="private words", instructions="Private rules.")
        await ask(400, {"error": {"code": "bad_prompt", "message": "A private quote."}}, input="2")
        await ask(503, {"error": {"code": f"A private code {KEY}"}}, input="3")
    spans = collector.spans
    errors = [(span.status.code, attributes(span).get("error.type")) for span in spans]
    assert errors == [(0, None), (2, "bad_prompt"), (2, "503")]
    assert len({attributes(span)["session.id"] for span in spans}) == 3
    assert not any("gen_ai.conversation.id" in attributes(span) for span in spans)
    assert not any(b"rivate" in one.raw for one in collector.requests)


async def test_a_malformed_parent_is_ignored_and_an_unsampled_one_obeyed(collector, caplog):
    with relay() as ask:
        await ask(headers={"traceparent": "nonsense"})
        await ask(headers={"traceparent": f"00-{TRACE}-{'1' * 16}-01", "tracestate": "?"})
        await ask(headers={"traceparent": f"00-{TRACE}-{'2' * 16}-00"})
    assert [span.parent_span_id.hex() for span in collector.spans] == ["", "1" * 16]
    assert "WARNING" not in caplog.text


async def test_the_standard_variables_apply(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{collector.url}/mine")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=tides")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "service.name=harbour")
    with relay() as ask:
        await ask()
    (sent,) = collector.requests
    assert (sent.path, sent.headers["x-team"]) == ("/mine", "tides")
    assert attributes(collector.batches[0].resource)["service.name"] == "harbour"


@pytest.mark.parametrize("variable", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none"])
async def test_the_standard_variables_switch_it_off(collector, monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    with relay() as ask:
        await ask()
    assert collector.requests == []


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL=http/json", "http/protobuf or grpc, not 'http/json'"),
        ("OTEL_TRACES_EXPORTER=pigeon", "'pigeon', which is not installed"),
        ("OTEL_BSP_MAX_QUEUE_SIZE=0", "an OTEL_ variable has a bad value"),
    ],
)
async def test_a_variable_that_cannot_be_obeyed_is_refused(monkeypatch, variable, cause):
    monkeypatch.setenv(*variable.split("="))
    with pytest.raises(OptionsError, match=cause), relay():
        pass


async def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.delitem(sys.modules, sender.__name__)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(OptionsError, match="the `otel` extra"), relay():
        pass


@pytest.mark.parametrize("trouble", ["closed", "silent", "refusing"])
async def test_a_collector_in_trouble_costs_one_warning(collector, monkeypatch, caplog, trouble):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "a private header")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "2")
    answers = threading.Event()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        if trouble == "closed":
            address = f"http://127.0.0.1:{closed.getsockname()[1]}"
            monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", address)
        elif trouble == "silent":
            collector.reply = Reply(200, {}, [answers])
            monkeypatch.setattr(sender, "_LAST_WAIT_SECONDS", 0.05)
        else:
            collector.reply.status = 401
        with relay() as ask:
            await ask()
            await ask()
        assert caplog.text.count("does not take spans") == 1
        assert "private" not in caplog.text
        answers.set()
        for thread in threading.enumerate():
            if thread.name == "relay-spans-end":
                thread.join()


def test_each_turn_on_a_socket_has_its_own_parent_and_is_sent_at_the_exit(collector, start):
    running = start(relay_otel=True)
    with clients.socket(running.url) as connection:
        for digit in "12":
            metadata = {"ws_request_header_traceparent": f"00-{TRACE}-{digit * 16}-01"}
            turn = {"type": "response.create", "model": "m", "input": digit}
            connection.send(json.dumps(turn | {"client_metadata": metadata}))
            clients.until_final(connection)
    running.lines(2)
    running.stop()
    assert [span.parent_span_id.hex() for span in collector.spans] == ["1" * 16, "2" * 16]

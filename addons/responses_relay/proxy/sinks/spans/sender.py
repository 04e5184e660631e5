"""OpenTelemetry's SDK, set up by its standard variables. It sends from a thread of its own."""

import logging
import os
import threading
import time
from importlib.metadata import entry_points

from mitmproxy.exceptions import OptionsError
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from responses_relay.proxy.log import warn
from responses_relay.proxy.sinks.spans.contents import SpanContents

_LAST_WAIT_SECONDS = 1.0
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_SDK_LOG = logging.getLogger("opentelemetry")


class SpanSender:
    """Sends spans by the SDK. Making one raises `OptionsError`, or the SDK's `ImportError`."""

    def __init__(self) -> None:
        self._trouble = _SdkTrouble()
        self._trouble.listen()
        try:
            self._provider = _provider()
        except BaseException:
            self._trouble.stop_listening()
            raise
        self._tracer = self._provider.get_tracer("responses-relay")
        self._propagator = TraceContextTextMapPropagator()

    def send(self, contents: SpanContents) -> None:
        span = self._tracer.start_span(
            contents.name,
            self._propagator.extract(contents.parent, Context()),
            SpanKind.CLIENT,
            contents.attributes,
            start_time=contents.started,
        )
        if contents.failed:
            span.set_status(StatusCode.ERROR)
        span.end(contents.ended)

    def close(self) -> None:
        """Send the last spans, for a second or until an attempt fails. The SDK would take 30."""
        failures = self._trouble.failures
        shutdown = threading.Thread(target=self._shut_down, name="relay-spans-end", daemon=True)
        shutdown.start()
        deadline = time.monotonic() + _LAST_WAIT_SECONDS
        while shutdown.is_alive():
            if self._trouble.failures > failures or time.monotonic() > deadline:
                self._trouble.warn_of_loss()
                return
            shutdown.join(0.01)

    def _shut_down(self) -> None:
        self._provider.shutdown()
        self._trouble.stop_listening()


class _SdkTrouble(logging.Handler):
    """One warning for all of the SDK's, which come at each retry and may quote a key."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.failures = 0
        self._warned: set[str] = set()

    def listen(self) -> None:
        _SDK_LOG.addHandler(self)
        _SDK_LOG.propagate = False

    def stop_listening(self) -> None:
        _SDK_LOG.removeHandler(self)
        _SDK_LOG.propagate = not _SDK_LOG.handlers

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "opentelemetry.trace.span":  # A client's `tracestate` is malformed.
            return
        is_sending = record.name.endswith(("exporter", "_shared_internal"))
        if is_sending:
            self.failures += 1
            self.warn_of_loss()
        else:
            self._warn_once(f"{record.name} ignores a bad value in an OTEL_ variable.")

    def warn_of_loss(self) -> None:
        self._warn_once("the OpenTelemetry collector does not take spans, so some may be lost.")

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            warn(warning)


def _provider() -> TracerProvider:
    try:
        service = OTELResourceDetector().detect().attributes.get(SERVICE_NAME, "responses-relay")
        resource = Resource.create({SERVICE_NAME: service})
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for exporter in _exporters():
            provider.add_span_processor(BatchSpanProcessor(exporter))
    except ValueError:  # Its text may quote a key.
        raise OptionsError("relay_otel: an OTEL_ variable has a bad value") from None
    return provider


def _exporters() -> list[SpanExporter]:
    names = _variable("OTEL_TRACES_EXPORTER") or "otlp"
    return [_exporter(name) for name in names.replace(",", " ").split() if name != "none"]


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
        protocol = protocol or "http/protobuf"
        if protocol not in _OTLP_EXPORTERS:
            raise OptionsError(f"relay_otel sends http/protobuf or grpc, not {protocol!r}")
        name = _OTLP_EXPORTERS[protocol]
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry.load()()
        return exporter
    if name in _OTLP_EXPORTERS.values():
        package = f"opentelemetry-exporter-{name.replace('_', '-')}"
        raise OptionsError(f"relay_otel needs the package {package}")
    raise OptionsError(f"relay_otel: OTEL_TRACES_EXPORTER names {name!r}, which is not installed")


def _variable(*names: str) -> str:
    """The value of the first of these variables that is set, in lower case."""
    values = (os.environ.get(name, "").strip().lower() for name in names)
    return next(filter(None, values), "")

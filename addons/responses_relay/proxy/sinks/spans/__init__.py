"""Each exchange as an OpenTelemetry span. The SDK is imported only when `relay_otel` is set."""

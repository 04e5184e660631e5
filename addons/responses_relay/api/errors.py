"""The relay's own errors, in OpenAI's envelope."""

from dataclasses import dataclass

from responses_relay.api.jsontext import Object, dumps


@dataclass(frozen=True)
class ApiError:
    status: int
    message: str
    code: str | None = None
    type: str | None = "invalid_request_error"
    param: str | None = None

    def envelope(self) -> Object:
        fields = {"type": self.type, "code": self.code, "message": self.message}
        return {"error": {**fields, "param": self.param}}

    def body(self) -> bytes:
        return dumps(self.envelope())

    def frame(self, lane: str | None) -> bytes:
        """As a WebSocket message. Codex hangs on one that has no status."""
        frame: Object = {"type": "error", "status": self.status}
        if lane is not None:
            frame["stream_id"] = lane
        return dumps(frame | self.envelope())


FAULT = ApiError(
    500,
    "A fault in the relay kept this request from being sent safely.",
    "relay_fault",
    "server_error",
)


def unreadable_request(message: str, oversized: bool) -> ApiError:
    if oversized:
        return ApiError(413, message, "request_too_large")
    return ApiError(400, message, "invalid_json")

"""Checking the reply to a delta: does the upstream really have the parent?

Servers word their refusals too differently to match on, so a delta is refused by any reply that
does not show that it was read. Each method gives the reason for a refusal, or None.
"""

from responses_relay.core.context import Context
from responses_relay.core.delta.backoff import Parents
from responses_relay.core.delta.checkpoints import Delta
from responses_relay.core.reply.outcome import Usage
from responses_relay.core.wire import items
from responses_relay.core.wire.jsontext import Object, list_at, string_at
from responses_relay.core.wire.request import Request

NO_ECHO = "the reply does not name its parent"
# The whole request would get these too, unless they are about the parent.
_NOT_REFUSALS = (401, 403, 408, 429)


class Check:
    def __init__(
        self, context: Context, caller: bytes, model: bytes | None, delta: Delta, request: Request
    ) -> None:
        """`model` is the key for evidence about a socket server, and None over HTTP."""
        self.delta = delta
        self._backoff, self._evidence = context.backoff, context.evidence
        self._caller, self._model, self._request = caller, model, request
        self._unechoed = self._learnt = False
        self._tokens: int | None = None

    def status(self, status: int, body: bytes = b"") -> str | None:
        if status < 400:
            return None
        parent = self.delta.parent.encode(errors="replace")
        named = parent in body or b"previous_response" in body.lower().replace(b" ", b"_")
        return f"HTTP {status}" if named or status not in _NOT_REFUSALS else None

    def response(self, response: Object) -> str | None:
        """`response` is the object in the first event, or the JSON reply."""
        known = self._evidence.known(self._model) if self._model else None
        if response.get("previous_response_id") == self.delta.parent:
            self._learn(Parents.ECHOED)
        elif known is not Parents.READ:
            self._unechoed = self._model is not None and known is None
            return NO_ECHO
        return None

    def worth_finishing(self) -> bool:
        """Whether this refused reply's token count may show that the parent was read after all.

        Not with MCP tools: what they do would be done twice.
        """
        return self._unechoed and "mcp" not in self._tool_types()

    def lost_history(self, usage: Usage) -> bool:
        """With reasoning, hosted tools or compaction, servers rightly count fewer tokens."""
        before = self.delta.parent_tokens
        if not before or usage.input is None or usage.input >= before:
            return False
        plain = not self._request.history.kinds.translate(None, items.PLAIN)
        return plain and self._tool_types() <= {"function"}

    def _tool_types(self) -> set[str | None]:
        return {string_at(tool, "type") for tool in list_at(self._request.fields, "tools")}

    def replaced(self, usage: Usage) -> None:
        """The delta is given up. `usage` is its own, as far as it was read."""
        self._tokens = usage.input
        if not self._unechoed:
            self._learn(None)

    def conclude(self, usage: Usage | None, refused: bool) -> None:
        """`usage` is of the answer that the client got, and None if there was none.

        A refusal counts only if the whole request fared better.
        """
        found = None
        if self._unechoed and usage:
            # A server that gives every request the same count shows nothing by it.
            telling = self._tokens and self._tokens != self.delta.parent_tokens
            found = Parents.READ if telling and self._tokens == usage.input else Parents.IGNORED
        self._learn(found)
        if usage and refused and not found:
            self._backoff.refused(self._caller)
        elif usage and not refused:
            self._backoff.accepted(self._caller)

    def _learn(self, found: Parents | None) -> None:
        """Only once: by the second time, another turn may be the one that is finding out."""
        if self._model and not self._learnt:
            self._learnt = True
            self._evidence.end(self._model, found)

"""The result of `check`, the options that follow from it, and both as text or JSON."""

from collections.abc import Iterator
from dataclasses import dataclass

from responses_relay.api.jsontext import Object
from responses_relay.api.text import counted
from responses_relay.checking.verdicts import Recall, ToolFate, Verdict

_UNSAFE = (Recall.PARTIAL, Recall.LOST)
_WORDS: dict[object, str] = {
    True: "yes",
    False: "no",
    None: "unknown",
    ToolFate.REACHES: "reach the model",
    ToolFate.DROPPED: "dropped in silence",
}


@dataclass(frozen=True)
class Findings:
    url: str
    model: str
    responses: Verdict[bool]
    chat: Verdict[bool]
    tool_kinds: dict[str, Verdict[ToolFate]]
    """By the Responses API if the server has it, and else by chat."""
    tools_by_chat: Verdict[ToolFate] | None
    """Tried only where the Responses API does not bring every kind to the model."""
    cached_tokens: bool | None
    context_window: int | None
    history: Verdict[Recall]
    socket_history: Verdict[Recall]
    requests: int
    notes: list[str]

    @property
    def tools(self) -> bool | None:
        fate = self.tool_kinds["function"].value
        if fate is None:
            return None
        return fate is ToolFate.REACHES

    @property
    def options(self) -> dict[str, str]:
        """Each with its reason."""
        if not self.responses.value:
            return {"relay_chat=true": "only chat completions answered"}
        options = {}
        if self._needs_chat_for_tools:
            options["relay_chat=true"] = "more tools reach the model by chat completions"
        history = self.history.value
        on_socket = self.socket_history.value
        if history in _UNSAFE:
            options["relay_delta=false"] = "the model would miss history, with no error"
        elif history is None:
            options["relay_delta=false"] = "the server has not shown that it keeps history"
        elif history is Recall.REFUSED and on_socket is Recall.KEPT and not options:
            options["relay_bridge=true"] = "only a socket keeps history"
        elif history is Recall.REFUSED:
            options["relay_store=local"] = "only for clients that chain by id; it keeps their text"
        if on_socket in _UNSAFE and "relay_delta=false" not in options:
            options["relay_bridge=false"] = "a socket loses history"
        return options

    @property
    def _needs_chat_for_tools(self) -> bool:
        """A kind that is refused gets an error that says so, and few clients offer it."""
        if not self.tools_by_chat or self.tools_by_chat.value is not ToolFate.REACHES:
            return False
        return self.tools is False or self._is_any_kind(ToolFate.DROPPED)

    def _is_any_kind(self, fate: ToolFate) -> bool:
        return any(verdict.value is fate for verdict in self.tool_kinds.values())

    def plain(self) -> Object:
        return {
            "url": self.url,
            "model": self.model,
            "responses": self.responses.value,
            "chat": self.chat.value,
            "tools": self.tools,
            "tool_kinds": {kind: verdict.value for kind, verdict in self.tool_kinds.items()},
            "cached_tokens": self.cached_tokens,
            "context_window": self.context_window,
            "history": self.history.value,
            "socket_history": self.socket_history.value,
            "notes": [*self.notes, *self._advice()],
            "options": list(self.options),
        }

    def lines(self) -> Iterator[str]:
        yield f"{self.model} at {self.url}, in {counted(self.requests, 'request')}"
        yield ""
        yield _row("Responses API", self.responses)
        yield _row("Chat completions", self.chat)
        for kind, verdict in self.tool_kinds.items():
            yield _row(f"Tools: {kind}", verdict)
        if self.tools_by_chat:
            yield _row("Tools by chat", self.tools_by_chat)
        yield _row("Reports cached tokens", Verdict(self.cached_tokens))
        window = Verdict[str](None, "/models does not give it")
        if self.context_window:
            window = Verdict(f"{self.context_window:,} tokens")
        yield _row("Context window", window)
        yield _row("History over HTTP", self.history)
        yield _row("History on a socket", self.socket_history)
        yield ""
        yield from self.notes
        yield from self._advice()
        for option, reason in self.options.items():
            yield f"{option}: {reason}."
        settings = " ".join(f"--set {option}" for option in self.options)
        yield f"Options to use: {settings or 'none; the defaults suit this server'}"

    def _advice(self) -> Iterator[str]:
        is_refused = self._is_any_kind(ToolFate.REFUSED)
        if self.tools is False and "relay_chat=true" not in self.options:
            yield "No option brings tools to this model. Try another model or chat template."
        elif is_refused and self.tools_by_chat and not self._needs_chat_for_tools:
            yield "Codex offers a kind of tool that is refused here, so give it relay_chat=true."
        if self.socket_history.value in _UNSAFE:
            yield "Keep clients off this server's socket: for Codex, supports_websockets = false."


def _row[T](label: str, verdict: Verdict[T]) -> str:
    row = f"{label:<23}{_WORDS.get(verdict.value, verdict.value)}"
    if verdict.evidence:
        return f"{row} ({verdict.evidence})"
    return row

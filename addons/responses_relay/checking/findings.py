"""The result of `check`, the options that follow from it, and both as text or JSON."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from responses_relay.api.jsontext import Object
from responses_relay.checking.verdicts import Recall, ToolFate, Verdict
from responses_relay.support.text import counted

_WORDS: dict[object, str] = {
    True: "yes",
    False: "no",
    None: "unknown",
    ToolFate.REACHES: "reach the model",
    ToolFate.DROPPED: "dropped in silence",
}


@dataclass(frozen=True)
class Way:
    """What becomes of a delta over HTTP, or on a socket."""

    verdict: Verdict[Recall]
    is_closed: bool = False
    """The server refused to open a socket."""
    is_confirmed: bool = False
    """Replies say that they are stored and name their parent, which the relay needs over HTTP."""
    loss: str = "the history"

    @property
    def keeps(self) -> bool:
        return self.verdict.value is Recall.KEPT

    @property
    def loses(self) -> bool:
        return self.verdict.value in (Recall.PARTIAL, Recall.LOST)

    @property
    def refuses(self) -> bool:
        return self.is_closed or self.verdict.value is Recall.REFUSED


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
    over_http: Way
    on_socket: Way
    is_openais: bool
    """Such a host gets deltas unlisted."""
    entry: str | None
    """Of `relay_delta_hosts`, for this server and model."""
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
        """The options that suit the server, each with its reason."""
        if not self.responses.value:
            return {"relay_chat=true": "only chat completions answered"}
        options = {}
        if self._needs_chat_for_tools:
            options["relay_chat=true"] = "more tools reach the model by chat completions"
        needs_bridge = not options and self.on_socket.keeps and not self.over_http.is_confirmed
        if self.is_openais and (self.over_http.loses or self.on_socket.loses):
            options["relay_delta=false"] = "the model would miss history, with no error"
        elif self._takes_deltas and self.entry and not self.is_openais:
            options[f"relay_delta_hosts={self.entry}"] = "the server kept all that was tried"
        if self._takes_deltas and needs_bridge and (self.entry or self.is_openais):
            options["relay_bridge=true"] = "deltas can go only on a socket"
        elif self.over_http.refuses:
            options["relay_store=local"] = "only for clients that chain by id; it keeps their text"
        return options

    @property
    def _takes_deltas(self) -> bool:
        """Whether the server may be listed for deltas.

        One listing opens both ways, so each must keep all or refuse, and one must work.
        """
        is_safe = all(way.keeps or way.refuses for way in (self.over_http, self.on_socket))
        works_over_http = self.over_http.keeps and self.over_http.is_confirmed
        return is_safe and (works_over_http or self.on_socket.keeps)

    @property
    def _needs_chat_for_tools(self) -> bool:
        """Whether chat completions bring the model tools that the Responses API does not.

        A kind that is refused gets an error that says so, and few clients offer it.
        """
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
            "history": self.over_http.verdict.value,
            "socket_history": self.on_socket.verdict.value,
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
        window = Verdict[str](None, "the server does not give it")
        if self.context_window:
            window = Verdict(f"{self.context_window:,} tokens")
        yield _row("Context window", window)
        yield _row("History over HTTP", self.over_http.verdict)
        yield _row("History on a socket", self.on_socket.verdict)
        yield ""
        yield from self.notes
        yield from self._advice()
        for option, reason in self.options.items():
            yield f"{option}: {reason}."
        settings = " ".join(f"--set {shlex.quote(option)}" for option in self.options)
        yield f"Options to use: {settings or 'none; the defaults suit this server'}"

    def _advice(self) -> Iterator[str]:
        is_refused = self._is_any_kind(ToolFate.REFUSED)
        if self.tools is False and "relay_chat=true" not in self.options:
            yield "No option brings tools to this model. Try another model or chat template."
        elif is_refused and self.tools_by_chat and not self._needs_chat_for_tools:
            yield "Codex offers a kind of tool that is refused here, so give it relay_chat=true."
        if self.responses.value:
            yield from self._advice_on_deltas()

    def _advice_on_deltas(self) -> Iterator[str]:
        for where, way in (("over HTTP", self.over_http), ("on a socket", self.on_socket)):
            if way.loses:
                yield f"A delta {where} loses {way.loss}."
            elif not (way.keeps or way.refuses):
                yield f"A delta {where} was not shown to be safe: {way.verdict.evidence}."
        if self.over_http.keeps and not self.over_http.is_confirmed:
            yield (
                "Over HTTP, replies do not both say store: true and name their parent, so the "
                "relay sends no delta that way, or sends it again whole."
            )
        if self._takes_deltas and not (self.entry or self.is_openais):
            yield "This model's name cannot be written in an option, so it cannot be listed."
        elif not (self._takes_deltas or self.is_openais):
            yield "Do not list this server for deltas. Unlisted, it gets each request whole."
        if self.on_socket.loses:
            yield "Keep clients off this server's socket: for Codex, supports_websockets = false."


def _row[T](label: str, verdict: Verdict[T]) -> str:
    row = f"{label:<23}{_WORDS.get(verdict.value, verdict.value)}"
    if verdict.evidence:
        return f"{row} ({verdict.evidence})"
    return row

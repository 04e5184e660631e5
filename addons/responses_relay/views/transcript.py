"""Requests and replies as text for a person. `facts` is a report's plain data, if there is one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from responses_relay.api import assembly, items, jsontext, sse
from responses_relay.api.config import Api, Policy
from responses_relay.api.jsontext import Object, list_at
from responses_relay.api.observer import Observer, observer_for
from responses_relay.api.outcome import Cut, Failure
from responses_relay.api.text import clip, counted, size
from responses_relay.dialects.base import Outgoing
from responses_relay.usage import breaks
from responses_relay.usage.prompt import tool_name
from responses_relay.views import item_text
from responses_relay.views.layout import block, divider, row

type Facts = Mapping[str, Any]

# The most lines for one text.
_WHOLE, _LONG, _SHORT, _TITLE_ONLY = 2000, 80, 6, 0
_PAGE = 400  # mitmweb puts all after line 512 behind a button.
_LONG_FIELDS = ("input", "messages", "instructions", "tools", "client_metadata")
_TOLD = {policy.value: policy.upstream_store for policy in Policy}


def request(body: Object, facts: Facts) -> str:
    listed = items.items_in(body.get("input", body.get("messages")))
    # Counted from the end, since `local` may have put items in front.
    held = len(listed) - facts["items_sent"] if facts.get("parent") else 0
    head = [*_journey(facts), *_settings(body, _changes(body, facts))]
    answers = [n for n, item in enumerate(listed) if items.kind_of(item) in items.FROM_MODEL]
    first_new = held if held > 0 else max(answers, default=-1) + 1
    # The history gives way until what is new in this turn is on the first page.
    for earlier in (_LONG, _SHORT, _TITLE_ONLY):
        lines = list(head)
        if instructions := item_text.parts(body.get("instructions") or None):
            lines += block("instructions", instructions, max(earlier, _SHORT))
        for index, item in enumerate(listed):
            if held > 0 and index in (0, held):
                lines += divider("sent upstream" if index else "left out: the upstream has these")
            most = _LONG if index >= first_new else min(earlier, _SHORT if held > 0 else _LONG)
            lines += item_text.lines(item, f"[{index + 1}] ", most)
        if len(lines) <= _PAGE:
            break
    return "\n".join(lines)


def translated(sent: Outgoing) -> str:
    """The path alone is shown, since a query may hold a key."""
    body = jsontext.load_object(sent.body) or dict(parse_qsl(sent.body.decode(errors="replace")))
    if "inputs" in body:  # Petals' prompt.
        body["input"] = [{"type": "prompt", "input": body.pop("inputs")}]
    return "\n".join(
        [*divider(f"sent upstream to {urlsplit(sent.target).path}"), request(body, {})]
    )


def _journey(facts: Facts) -> Iterator[str]:
    if "decision" not in facts:
        return
    received = f"{counted(facts['items'], 'item')}, {size(facts['bytes_received'])}"
    sent = f"{counted(facts['items_sent'], 'item')}, {size(facts['bytes_sent'])}"
    how = ", as ".join(filter(None, (facts["transport"], facts.get("dialect"))))
    yield from row("client sent", received)
    if facts["bytes_sent"]:
        yield from row("went upstream", f"{facts['decision']}: {sent} ({how})")
    else:
        yield from row("went upstream", f"nothing: {facts['decision']}")
    if facts["parent"]:
        yield from row("why", f"the upstream holds the rest as {facts['parent']}")
    elif facts["reason"]:
        yield from row("why", facts["reason"])
    if facts.get("remarks"):
        yield from row("in translation", facts["remarks"])
    yield from row("store policy", facts["store"])
    yield from _conversation(facts)
    yield ""


def _conversation(facts: Facts) -> Iterator[str]:
    if "conversation" not in facts:
        return
    turn = f", turn {facts['turn']}" if facts.get("turn") else ""
    yield from row("conversation", facts["conversation"] + turn)
    if facts.get("conversation_input_tokens"):
        totals = (facts[f"conversation_{kind}_tokens"] for kind in ("input", "cached", "output"))
        yield from row("running total", _tokens(*totals))
    if facts.get("cache_break"):
        found = (facts[key] for key in ("cache_break", "cache_break_reason", "lost_tokens"))
        yield from row("cache break", breaks.describe(*found))


def _changes(body: Object, facts: Facts) -> dict[str, str]:
    """What the upstream got in place of the client's settings. A translation is shown whole."""
    if facts.get("api") != Api.RESPONSES or not facts["bytes_sent"] or facts.get("dialect"):
        return {}
    changes, policy = {}, facts["store"]
    if (told := _TOLD.get(policy)) is not None and body.get("store") is not told:
        changes["store"] = f"{item_text.plain(told)} upstream (relay_store={policy})"
    if facts["parent"]:
        changes["previous_response_id"] = f"{facts['parent']} upstream"
    elif policy == Policy.LOCAL and body.get("previous_response_id"):
        changes["previous_response_id"] = "its items upstream (relay_store=local)"
    if facts.get("cache_key") and "prompt_cache_key" not in body:
        changes["prompt_cache_key"] = "the conversation's upstream (relay_cache_key)"
    return changes


def _settings(body: Object, changes: Mapping[str, str]) -> Iterator[str]:
    given = {k: clip(item_text.plain(v), 160) for k, v in body.items() if _is_setting(k, v)}
    given |= {name: f"{given.get(name, 'not set')} → {new}" for name, new in changes.items()}
    for name, value in given.items():
        yield from row(name, value)
    if tools := list_at(body, "tools"):
        yield from row("tools", clip(", ".join(map(tool_name, tools)), 400))


def _is_setting(name: str, value: Any) -> bool:
    return name not in _LONG_FIELDS and value is not None


def reply(api: Api, data: bytes, status: int, facts: Facts) -> str:
    """`data` is a JSON reply or a stream."""
    observer, events, rows = observer_for(api, len(data)), [], []
    if status >= 300:
        observer.see_error(data, f"HTTP {status}")
    elif (whole := jsontext.load_object(data)) is not None:
        observer.see_reply(whole, data)
        events.append(whole if api is Api.CHAT else {"response": whole})
    else:
        for frame in sse.Framer(len(data)).feed(data):
            if isinstance(frame, sse.ErrorField):
                observer.see_error(frame.value)
            elif isinstance(frame, sse.Message):
                events.append(observer.read_event(frame.data, frame.name) or {})
        rows += row("stream", f"{counted(len(events), 'event')}, {size(len(data))}")
    if facts.get("truncated"):
        rows += row("note", "only the start of this stream was kept (relay_max_request)")
    assemble = assembly.chat_messages if api is Api.CHAT else assembly.response_items
    return "\n".join([*_outcome(observer, facts), *rows, *_output(assemble(events), _WHOLE)])


def socket_reply(messages: Sequence[bytes], facts: Facts, brief: bool = False) -> str:
    """`messages` are the events of one turn."""
    observer = observer_for(Api.RESPONSES, 0)
    output = assembly.response_items([observer.read_event(data) or {} for data in messages])
    return "\n".join([*_outcome(observer, facts), *_output(output, _SHORT if brief else _WHOLE)])


def question(body: Object) -> str:
    """The last item of a request."""
    return "\n".join(_output(items.items_in(body.get("input"))[-1:], _SHORT))


def _output(listed: Iterable[Any], most: int) -> list[str]:
    return [line for item in listed for line in item_text.lines(item, "", most)]


def _outcome(observer: Observer, facts: Facts) -> Iterator[str]:
    outcome, usage = observer.end(Cut.BETWEEN_EVENTS), observer.usage
    result, why = facts.get("outcome", outcome.result), facts.get("why", outcome.why)
    yield from row("outcome", f"{result} ({why})" if result and why else result or "in progress")
    # A socket's flow gets an error of the relay's own only with the next message.
    reported = Failure(*(facts.get(f"error_{part}") or "" for part in ("code", "type", "message")))
    if (failure := outcome.failure or reported).code or failure.type or failure.message:
        name = " / ".join(filter(None, (failure.code, failure.type)))
        yield from row("error", clip(": ".join(filter(None, (name, failure.message))), 4000))
    if usage.input is not None:
        yield from row("usage", _tokens(usage.input, usage.cached, usage.output))
    yield from _conversation(facts)
    if facts.get("first_event_seconds") is not None:
        yield from row("first event", f"after {facts['first_event_seconds'] * 1000:.0f} ms")


def _tokens(given: int, cached: int | None, output: int | None) -> str:
    of_them = "" if cached is None else f" ({cached} cached)"
    return f"{given} input tokens{of_them}, {output or 0} output tokens"

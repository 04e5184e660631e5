"""Requests and replies as text for a person. `facts` is a report's plain data, if there is one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from responses_relay.api import items, jsontext
from responses_relay.api.endpoints import Api
from responses_relay.api.jsontext import Object, list_at, string_at
from responses_relay.api.outcome import Failure
from responses_relay.config.values import Policy
from responses_relay.dialects.base import Outgoing
from responses_relay.recording import replies
from responses_relay.recording.replies import RecordedReply
from responses_relay.support.text import clip, counted, size
from responses_relay.usage import breaks
from responses_relay.views import sections
from responses_relay.views.layout import block, divider, row
from responses_relay.views.sections import Section, SectionKind, as_text, parts_of, sections_of
from responses_relay.views.unescaped import unescaped

type Facts = Mapping[str, Any]

# The most lines for one text.
_WHOLE = 2000
_LONG = 80
_SHORT = 6
_TITLE_ONLY = 0

_PAGE = 400  # mitmweb puts all after line 512 behind a button.
_LONG_FIELDS = ("input", "messages", "instructions", "tools", "client_metadata")
_TOLD = {policy.value: policy.upstream_store for policy in Policy}


def request(body: Object, facts: Facts) -> str:
    listed = items.items_in(body.get("input", body.get("messages")))
    held = 0
    if facts.get("parent"):
        # This is counted from the end, since `local` may have put items in front.
        held = max(0, len(listed) - facts["items_sent"])
    head = [*_journey(facts), *_settings(body, _changes(body, facts))]
    instructions = [as_text(part) for part in parts_of(body.get("instructions") or None)]
    # The history gives way until what is new in this turn is on the first page.
    for earlier in (_LONG, _SHORT, _TITLE_ONLY):
        lines = list(head)
        if instructions:
            lines += block("instructions", instructions, max(earlier, _SHORT))
        lines += _input(listed, held, earlier)
        if len(lines) <= _PAGE:
            break
    return "\n".join(lines)


def _input(listed: list[Any], held: int, earlier: int) -> Iterator[str]:
    """The upstream has the first `held` items. Those of earlier turns get `earlier` lines."""
    if held:
        first_new = held
        earlier = min(earlier, _SHORT)
    else:
        answers = [n for n, item in enumerate(listed) if items.kind_of(item) in items.FROM_MODEL]
        first_new = max(answers, default=-1) + 1
    calls: dict[str | None, str] = {}
    for index, item in enumerate(listed):
        if held and index == 0:
            yield from divider("left out: the upstream has these")
        elif held and index == held:
            yield from divider("sent upstream")
        most = _LONG
        if index < first_new:
            most = earlier
        number = f"[{index + 1}] "
        yield from _item(item, number, most, calls.get(sections.answered_call_id(item), ""))
        for call in sections.calls_in(item):
            calls[call.call_id] = f" of {number}{call.name or ''}".rstrip()


def _item(item: Any, number: str, most: int, of_call: str = "") -> Iterator[str]:
    for section in sections_of(item):
        title = section.title + of_call
        texts = _texts(section)
        if most and not sections.is_written_by_hand(item):
            texts = [unescaped(text) for text in texts]
        if section.call_id:
            title += f" ({section.call_id})"
        if section.kind is SectionKind.ADDITION:  # No empty line parts it from its message.
            yield from filter(None, block(title, texts, most))
        else:
            yield from block(number + title, texts, most)


def _texts(section: Section) -> list[str]:
    texts = [as_text(part) for part in section.parts]
    details = {key: value for key, value in section.details.items() if key != "status"}
    secret = string_at(details, "encrypted_content")
    if section.needs_details and details:
        texts.append(as_text(details))
    elif secret:
        texts.append(f"(encrypted, {size(len(secret))})")
    return texts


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
    place = facts["conversation"]
    if facts.get("turn"):
        place += f", turn {facts['turn']}"
    yield from row("conversation", place)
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
    changes = {}
    policy = facts["store"]
    told = _TOLD.get(policy)
    if told is not None and body.get("store") is not told:
        changes["store"] = f"{as_text(told)} upstream (relay_store={policy})"
    if facts["parent"]:
        changes["previous_response_id"] = f"{facts['parent']} upstream"
    elif policy == Policy.LOCAL and body.get("previous_response_id"):
        changes["previous_response_id"] = "its items upstream (relay_store=local)"
    if facts.get("cache_key") and "prompt_cache_key" not in body:
        changes["prompt_cache_key"] = "the conversation's upstream (relay_cache_key)"
    return changes


def _settings(body: Object, changes: Mapping[str, str]) -> Iterator[str]:
    given = {k: clip(as_text(v), 160) for k, v in body.items() if _is_setting(k, v)}
    given |= {name: f"{given.get(name, 'not set')} → {new}" for name, new in changes.items()}
    for name, value in given.items():
        yield from row(name, value)
    tools = list_at(body, "tools")
    if tools:
        yield from row("tools", clip(", ".join(map(breaks.tool_name, tools)), 400))


def _is_setting(name: str, value: Any) -> bool:
    return name not in _LONG_FIELDS and value is not None


def reply(api: Api, data: bytes, status: int, facts: Facts) -> str:
    """`data` is a JSON reply or a stream."""
    recorded = replies.read_body(api, status, data)
    lines = list(_outcome(recorded, facts))
    if recorded.events is not None:
        lines += row("stream", f"{counted(len(recorded.events), 'event')}, {size(len(data))}")
    if facts.get("truncated"):
        lines += row("note", "only the start of this stream was kept (relay_max_request)")
    failure = recorded.outcome.failure
    if status >= 300 and data and not (failure and failure.message):
        lines += block("body", [data.decode(errors="replace")], _LONG)
    lines += _output(recorded.output, _WHOLE)
    return "\n".join(lines)


def socket_reply(messages: Sequence[bytes], facts: Facts, brief: bool = False) -> str:
    """`messages` are the events of one turn."""
    recorded = replies.read_messages(messages)
    most = _WHOLE
    if brief:
        most = _SHORT
    return "\n".join([*_outcome(recorded, facts), *_output(recorded.output, most)])


def question(body: Object) -> str:
    """The last item of a request."""
    return "\n".join(_output(items.items_in(body.get("input"))[-1:], _SHORT))


def _output(listed: Iterable[Any], most: int) -> list[str]:
    return [line for item in listed for line in _item(item, "", most)]


def _outcome(recorded: RecordedReply, facts: Facts) -> Iterator[str]:
    result = facts.get("outcome", recorded.outcome.result)
    why = facts.get("why", recorded.outcome.why)
    if result and why:
        yield from row("outcome", f"{result} ({why})")
    else:
        yield from row("outcome", result or "in progress")
    # A socket's flow gets an error of the relay's own only with the next message.
    failure = recorded.outcome.failure or Failure(
        facts.get("error_code"), facts.get("error_type"), facts.get("error_message") or ""
    )
    name = " / ".join(filter(None, (failure.code, failure.type)))
    error = ": ".join(filter(None, (name, failure.message)))
    if error:
        yield from row("error", clip(error, 4000))
    usage = recorded.usage
    if usage.input is not None:
        yield from row("usage", _tokens(usage.input, usage.cached, usage.output))
    yield from _conversation(facts)
    if facts.get("first_event_seconds") is not None:
        yield from row("first event", f"after {facts['first_event_seconds'] * 1000:.0f} ms")


def _tokens(given: int, cached: int | None, output: int | None) -> str:
    of_them = ""
    if cached is not None:
        of_them = f" ({cached} cached)"
    return f"{given} input tokens{of_them}, {output or 0} output tokens"

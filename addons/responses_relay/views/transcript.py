"""Requests and replies as text for a person. `facts` is a report's plain data, if there is one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from responses_relay.api import items, jsontext
from responses_relay.api.endpoints import Api
from responses_relay.api.jsontext import Object, list_at, string_at
from responses_relay.api.other_replies import NOT_THE_API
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

# The most lines for one text. No model writes a reply that is longer than the first.
_WHOLE = 100_000
_LONG = 80
_SHORT = 6
_TITLE_ONLY = 0

_PAGE = 400  # mitmweb puts all after line 512 behind a button.
_LEAST_ROOM = 20
_FIRST_ITEMS = 10
_LONG_FIELDS = ("input", "messages", "instructions", "tools", "client_metadata")
_TOLD = {policy.value: policy.upstream_store for policy in Policy}


class _Numbered(NamedTuple):
    item: Any
    number: int
    of_call: str
    """For a call's output, the words that name the call."""


def request(body: Object, facts: Facts) -> str:
    """The history, and then what is new, is shortened until the last item is on the first page."""
    listed = items.items_in(body.get("input", body.get("messages")))
    held = 0
    if facts.get("parent"):
        # This is counted from the end, since `local` may have put items in front.
        held = max(0, len(listed) - facts["items_sent"])
    head = [*_journey(facts), *_settings(body, _changes(body, facts))]
    numbered = list(_numbered(listed))
    first_new = held or _after_latest_reply(listed)
    last = max(first_new, len(listed) - 1)
    end = list(_lines_of(numbered[last:], _LONG))
    room = _PAGE - len(head) - min(len(end), _LONG)
    new = _fitted(numbered[first_new:last], [_LONG, _SHORT], room - _LEAST_ROOM)
    room -= len(new)
    history = _fitted(numbered[:first_new], [_SHORT] if held else [_LONG, _SHORT], room)
    if held:
        left_out = divider("left out: the upstream has these")
        history = [*left_out, *history, *divider("sent upstream")]
    instructions = [as_text(part) for part in parts_of(body.get("instructions") or None)]
    if instructions:
        most = _LONG if room - len(history) > _LONG else _SHORT
        head += block("instructions", instructions, most)
    return "\n".join([*head, *history, *new, *end])


def _after_latest_reply(listed: list[Any]) -> int:
    answers = [n for n, item in enumerate(listed) if items.kind_of(item) in items.FROM_MODEL]
    return max(answers, default=-1) + 1


def _numbered(listed: list[Any]) -> Iterator[_Numbered]:
    calls: dict[str | None, str] = {}
    for index, item in enumerate(listed, 1):
        yield _Numbered(item, index, calls.get(sections.answered_call_id(item), ""))
        for call in sections.calls_in(item):
            calls[call.call_id] = f" of [{index}] {call.name or ''}".rstrip()


def _fitted(numbered: list[_Numbered], lengths: list[int], room: int) -> list[str]:
    """Items in `room` lines, with each text at the first of these lengths at which they fit.

    At none, each gets one line, and if those are still too many, the middle ones are left out.
    """
    room = max(room, _LEAST_ROOM)
    for most in lengths:
        lines = list(islice(_lines_of(numbered, most), room + 1))
        if len(lines) <= room:
            return lines
    if len(numbered) <= room:
        return list(_lines_of(numbered, _TITLE_ONLY))
    start = numbered[:_FIRST_ITEMS]
    end = numbered[_FIRST_ITEMS - room :]
    gap = f"… (items {start[-1].number + 1} to {end[0].number - 1}; the raw view has all) …"
    return [*_lines_of(start, _TITLE_ONLY), gap, *_lines_of(end, _TITLE_ONLY)]


def _lines_of(numbered: list[_Numbered], most: int) -> Iterator[str]:
    for item, number, of_call in numbered:
        yield from _item(item, f"[{number}] ", most, of_call)


def _item(item: Any, number: str, most: int, of_call: str = "") -> Iterator[str]:
    for section in sections_of(item):
        title = section.title + of_call
        texts = _texts(section)
        if most and not sections.is_written_by_hand(item):
            texts = [unescaped(text) for text in texts]
        if section.call_id and most:  # On one line, an id would leave no room for any words.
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
    is_unexplained = status >= 300 and not (failure and failure.message)
    if data and (is_unexplained or recorded.outcome.why == NOT_THE_API):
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

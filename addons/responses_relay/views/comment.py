"""A flow's comment: its line, and the ids by which `~comment` finds its conversation."""

from mitmproxy import http

from responses_relay.api import flows
from responses_relay.api.jsontext import list_at, string_at
from responses_relay.api.text import clip, inert
from responses_relay.usage.facts import Report

_OURS = "relay: "
_MOST_IDS = 100
_LONGEST_ID = 100
_SOCKET_IDS = flows.Slot[list[str]]("conversation_ids")


def write(flow: http.HTTPFlow, report: Report) -> None:
    """A comment of the user's own stays. A socket's has the id of each conversation on it."""
    if flow.comment and not flow.comment.startswith(_OURS):
        return
    ids = [report.conversation]
    if flow.websocket:
        earlier = [one for one in _SOCKET_IDS.get(flow) or () if one != report.conversation]
        ids = [*earlier, *ids][-_MOST_IDS:]
        _SOCKET_IDS.set(flow, ids)
    flow.comment = _line(report) + _bracketed(ids)


def add_missing_ids(flow: http.HTTPFlow) -> None:
    """Earlier releases saved a comment with no id, or with only the last of a socket's."""
    if not flow.comment.startswith(_OURS):
        return
    facts = flow.metadata.get("relay")
    ids = dict.fromkeys(string_at(one, "conversation") for one in (*list_at(facts, "turns"), facts))
    flow.comment += _bracketed([one for one in ids if one and one not in flow.comment])


def recorded_id(flow: http.HTTPFlow) -> str | None:
    """A recording has no credentials, so an id that is made from it again is not the same."""
    name = string_at(flow.metadata.get("relay"), "conversation")
    if not name:
        return None
    return inert(clip(name, _LONGEST_ID))


def _line(report: Report) -> str:
    """A long reason goes last, or a list of flows would show nothing else of any of them."""
    line = f"{report.line}; {report.brief}"
    reason = f"({report.reason})"
    if not report.cause or report.reason == report.cause or reason not in line:
        return line
    line = line.replace(reason, f"({report.cause})", 1)
    return f"{line}; {report.reason}"


def _bracketed(ids: list[str]) -> str:
    return "".join(f" [{one}]" for one in ids)

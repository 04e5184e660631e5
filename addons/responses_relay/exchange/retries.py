"""Remembering a failure that a retry cannot cure, and recognising that retry.

A note is keyed on the client's request before any rewrite. Answering exactly one retry is the
state's part: the note is taken, not just read.
"""

import re
from dataclasses import dataclass
from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.credentials import redacted
from responses_relay.api.errors import ApiError
from responses_relay.api.item_types import item_type
from responses_relay.api.items import History
from responses_relay.api.jsontext import list_at, string_at
from responses_relay.api.observers import Observer, ResponsesObserver
from responses_relay.api.outcome import Failure
from responses_relay.api.request import Request
from responses_relay.config.values import Config
from responses_relay.exchange import passing
from responses_relay.storage.state.interface import Note, Notes
from responses_relay.support.text import clip

MAX_CODE = 100
MAX_MESSAGE = 2000
_PREFACE = "responses-relay stopped this retry: the same request has just failed for good. "
_MOST_FINISHED = 1024

# Codex stamps `client_metadata` anew on each attempt. The rest only address a message on a socket.
_INCIDENTAL = frozenset({"client_metadata", "type", "stream_id"})


def _names(failure: Failure) -> set[str]:
    return {name for name in (failure.code, failure.type) if name}


def _may_pass(failure: Failure, codes: frozenset[str]) -> bool:
    """Whether another try may cure a failure, whatever listed name it or its stream carries."""
    signs = set(filter(passing.is_named, _names(failure)))
    if signs:  # A user who lists such a name wants even that trouble stopped.
        return not signs <= codes
    return passing.is_told(failure)


def stops_a_client(failure: Failure, status: int | None) -> bool:
    """Whether a client would give up on this error frame, had it come as an HTTP status.

    In the middle of a stream it cannot, so the relay answers the retry instead.
    """
    names = f"{failure.code} {failure.type}"
    if status == 429:
        return "usage_limit" in names or "quota" in names
    return status == 400 and not re.search("previous_response|connection", names)


@dataclass(frozen=True)
class StoppedRetry:
    key: bytes
    error: ApiError


class Retries:
    """The failures that one request could be a retry of, and the note for its own."""

    def __init__(self, caller: bytes, request: Request, inherited: History | None) -> None:
        """`inherited` is the conversation behind the request's own parent id, where it is known."""
        self._request = request
        self._inherited = len(inherited or ())
        history = request.history
        ignored = _INCIDENTAL
        if inherited is not None:
            history = inherited + history
            ignored |= {"previous_response_id"}
        self._history = history
        fields = {k: v.hex() for k, v in request.field_digests.items() if k not in ignored}
        self._stem = caller + b"f" + jsontext.digest(fields)
        spoken = max(history.kinds.rfind(items.USER), history.kinds.rfind(items.SYSTEM))
        self._first = max(spoken + 1, self._inherited)
        self.flag = self._stem + history.digest_of_first(spoken + 1) + b"!"
        """Set beside each failure, for any request with the same last message to find at once."""
        self._candidates: dict[bytes, int] = {}

    def wanted_further(self, found: Notes) -> list[bytes]:
        if self.flag in found:
            history = self._history
            starts = (i for i in history.from_model(_MOST_FINISHED) if i >= self._first)
            prefixes = history.prefixes({len(history), *starts})
            self._candidates = {self._stem + digest: length for length, digest in prefixes}
        return list(self._candidates)

    def notes(
        self, observer: Observer, status: int | None, config: Config, secrets: list[str]
    ) -> list[Note]:
        """The notes for a failure that a retry cannot cure. `status` is of an error frame."""
        codes = config.terminal_codes
        if any(_may_pass(failure, codes) for failure in observer.failures):
            codes = frozenset()
        incurable = [
            failure
            for failure in observer.failures
            if _names(failure) & codes or stops_a_client(failure, status)
        ]
        if not incurable:
            return []
        failure = incurable[0]
        message = failure.message or next((f.message for f in observer.failures if f.message), "")
        finished = []
        if isinstance(observer, ResponsesObserver):
            finished = observer.finished_items()
        exact = None
        if not self._inherited:
            exact = jsontext.digest(self._request.items()).hex()
        ttl = config.failure_ttl
        note = {
            "code": clip(redacted(failure.code or failure.type or "", secrets), MAX_CODE),
            "message": clip(_PREFACE + redacted(message, secrets), MAX_MESSAGE),
            "exact": exact,
            "finished": [items.digest_of(item).hex() for item in finished],
            "calls": [jsontext.digest(i["call_id"]).hex() for i in finished if "call_id" in i],
        }
        key = self._stem + self._history.digest()
        return [Note(key, jsontext.dumps(note), ttl), Note(self.flag, b"{}", ttl)]

    def match(self, notes: Notes) -> list[StoppedRetry]:
        """The failures that this request retries, latest first."""
        stopped = []
        for key in filter(notes.__contains__, reversed(self._candidates)):
            note = jsontext.load_object(notes[key]) or {}
            if self._repeats(note, self._candidates[key] - self._inherited):
                message = string_at(note, "message") or _PREFACE
                error = ApiError(400, message, string_at(note, "code"), "upstream_terminal_error")
                stopped.append(StoppedRetry(key, error))
        return stopped

    def _repeats(self, note: jsontext.Object, count: int) -> bool:
        sent = self._request.items()
        # Spelling counts here: a client that mends one field of an item deserves another try.
        exact = note.get("exact")
        if exact and not self._inherited and exact != jsontext.digest(sent[:count]).hex():
            return False
        return all(_is_left_by(note, item) for item in sent[count:])


def _is_left_by(note: jsontext.Object, item: Any) -> bool:
    """Whether the failed stream had finished this item, or the call that it answers."""
    if items.digest_of(item).hex() in list_at(note, "finished"):
        return True
    if not item_type(items.type_of(item)).is_output:
        return False
    return jsontext.digest(item.get("call_id")).hex() in list_at(note, "calls")

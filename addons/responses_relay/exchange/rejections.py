"""An upstream's error, and what it says about the form of the request that got it."""

import re
from dataclasses import dataclass

from responses_relay.api import statuses
from responses_relay.api.errors import ApiError
from responses_relay.api.outcome import Failure
from responses_relay.api.request import Request
from responses_relay.dialects.chat import failures, wording
from responses_relay.exchange import missing_api, newer_tools

_LONGEST_TEXT = 4000
_NO_SUCH_ENDPOINT = (404, 405, 501)
_ABOUT_THE_REQUEST = (400, 404, 415, 422, 501)
_ABOUT_THE_CALLER = (401, 402, 403, 429)
_MODEL = re.compile(r"(?<![a-z/])(model|deployment)(?!s)", re.IGNORECASE)
_PARENT = re.compile(r"previous.?response|\bresp_|no such response\b", re.IGNORECASE)
_STORED = re.compile(
    r"(?<![a-z/])(item|conversation|response with|prompt with|file with|vector.store|container)",
    re.IGNORECASE,
)
_SIZE = re.compile(r"\btokens\b|too.(long|large|big)", re.IGNORECASE)
_MEDIA = re.compile(r"(?<![a-z/-])(images?|audio|multi.?modal)(?![a-z/-])", re.IGNORECASE)
_DEMAND = re.compile(r"\btool|response_format|schema|\bstrict\b|max_\w{0,40}tokens", re.IGNORECASE)
_NO_SUCH = (
    r"unknown|unsupported|unrecognized|unexpected|invalid\b|keyerror|not a valid"
    r"|(?:not|n't) (?:\w+ ){0,2}(?:support|allow|permit|accept|implement|recogni[sz]e|know)"
)
_NO_SUCH_TRIGGER = re.compile(
    rf"(?:{_NO_SUCH}).{{0,40}}compaction|compaction.{{0,40}}(?:{_NO_SUCH})", re.IGNORECASE
)
# Some servers name only the item's type. A summary request has every item but the trigger, so it
# is taken only if the trigger was the one.
_NO_SUCH_ITEM = re.compile(
    rf"compaction_trigger|(?:{_NO_SUCH}) (?:(?:input )?item|input).(?:type|kind)"
    r"|determine (?:the )?(?:type|kind) of|\binput\W+\d+\W+type\b|any variant.{0,40}(?:input|item)",
    re.IGNORECASE,
)
_ECHOED_TRIGGER = re.compile(rb"input(?:_value)?\W+(?:type\W+)?compaction_trigger")
# A timeout, a hosted tool's failure and a client that left all come after the request has begun.
_IN_MID_RUN = (408, 424, 499)
_NOT_ABOUT_THE_API = (*_ABOUT_THE_CALLER, *_IN_MID_RUN, 407, 413, 504, 524)


@dataclass(frozen=True)
class Rejection:
    status: int | None
    """None for an error in a stream that implies no status."""
    body: bytes
    failure: Failure
    is_in_stream: bool = False
    """It had no status of its own."""
    was_accepted: bool = False
    """The server may have begun a response, or has made output."""

    @classmethod
    def of_reply(cls, status: int, body: bytes) -> "Rejection":
        return cls(status, body, failures.read(body))

    @classmethod
    def of_failure(cls, status: int | None, failure: Failure, was_accepted: bool) -> "Rejection":
        """The rejection in an error inside a reply. `status` is that of a socket's error frame."""
        body = ApiError(0, failure.message, failure.code, failure.type).body()
        return cls(status or statuses.implied_by(failure), body, failure, not status, was_accepted)

    def as_error(self) -> ApiError:
        failure = self.failure
        return ApiError(self.status or 502, failure.message, failure.code, failure.type)

    @property
    def _words(self) -> str:
        """Its code, type and message. Empty for a web page, whose markup may have any word."""
        message = self.failure.message[:_LONGEST_TEXT]
        if message.lstrip().startswith("<"):
            return ""
        return f"{self.failure.code} {self.failure.type} {message}"

    @property
    def is_full_context(self) -> bool:
        return self.status != 429 and failures.context_is_full(self.failure)

    @property
    def may_be_of_size(self) -> bool:
        """Whether the request may have been too long.

        It is looser than `is_full_context`, for where a wrong guess costs only another try.
        """
        if self.is_full_context or self.status == 413:
            return True
        return self.status in (None, 400) and bool(_SIZE.search(self._words))

    @property
    def lacks_endpoint(self) -> bool:
        """Whether its status says that the server has no such endpoint.

        A server that has the endpoint answers 404 too, as for a model, a parent or an image.
        """
        if self.is_in_stream or _MEDIA.search(self._words):
            return False
        if self.status != 404:
            return self.status in _NO_SUCH_ENDPOINT
        return not any(about.search(self._words) for about in (_MODEL, _PARENT, _STORED))

    @property
    def says_api_is_missing(self) -> bool:
        """Whether its words say that the server, or this model, has no Responses API."""
        has_words = bool(self._words) and self.status not in _NOT_ABOUT_THE_API
        return has_words and missing_api.is_told(self.failure)

    def refuses_newer_tools(self, request: Request) -> bool:
        if self.status in _NOT_ABOUT_THE_API or not (self._words and self.refusal):
            return False
        message = self.failure.message[:_LONGEST_TEXT]
        return newer_tools.are_refused_by(f"{self.refusal} {message}", request)

    @property
    def shows_endpoint(self) -> bool:
        """Whether it tells of the caller's key, limits or request, as only an API can."""
        if self.status in _ABOUT_THE_CALLER or self.is_full_context:
            return True
        if _MEDIA.search(self._words) or _DEMAND.search(self._words):
            return True
        return self.status in (400, 404) and bool(_MODEL.search(self._words))

    @property
    def refusal(self) -> str:
        """All its own words. Empty if no other form of a chat request could cure it."""
        return wording.of_refusal(self.status or 400, self.body)

    @property
    def refuses_trigger(self) -> bool:
        """Whether it says that the server does not know a `compaction_trigger`."""
        if self.is_full_context:
            return False
        words = f"{self._words} {failures.own_words(self.body)}"
        if self.status in (None, 500):  # A server that compacts has these too.
            return bool(_NO_SUCH_TRIGGER.search(words))
        if self.status not in _ABOUT_THE_REQUEST:
            return False
        named = _NO_SUCH_TRIGGER.search(words) or _NO_SUCH_ITEM.search(words)
        return bool(named or _ECHOED_TRIGGER.search(self.body))

    @property
    def came_before_running(self) -> bool:
        """Whether it is certain that the server has not run the request."""
        if self.is_in_stream or self.status in (None, *_IN_MID_RUN):
            return False
        return self.status in range(400, 500)

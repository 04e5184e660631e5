"""The upstream's error on which a run ended, and what would help, as rows of its summary."""

import re
import shlex
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

from mitmproxy import http

from responses_relay.api import statuses
from responses_relay.api.caller import shown
from responses_relay.api.endpoints import Api
from responses_relay.api.outcome import Failure
from responses_relay.dialects.chat.failures import context_is_full
from responses_relay.exchange.forms import FIRST_ERROR
from responses_relay.exchange.record import FORWARDED, Record
from responses_relay.support.text import counted, size

_LONGEST_MESSAGE = 300
_LONGEST_WORD = 500
_TOO_LARGE = 413
_SPEAK_FOR_THEMSELVES = (401, 402, 429)
"""A bad key or a spent quota. `check` could add nothing."""
_IMAGE = re.compile(rb'"data:image\\?/[^"]*')
_HEADING = re.compile(r"<(?:title|h1)[^<>]{0,200}>([^<]{1,200})", re.IGNORECASE)
_RETRY = (
    "The server was busy. To have such a turn sent again until it is taken, give run "
    "--retry SECONDS, as in --retry 600."
)


@dataclass(frozen=True)
class LastError:
    record: Record
    failure: Failure
    why: str
    """Such as "HTTP 500". It is empty for an error inside a reply."""
    api_version: str
    """Azure needs it in the URL. Any other part of a query may be a credential."""

    @classmethod
    def of(cls, record: Record, flow: http.HTTPFlow | None) -> "LastError | None":
        outcome = record.outcome
        if not (outcome and outcome.failure):
            return None
        if not (record.decision in FORWARDED or record.turned_away):
            return None
        api_version = flow.request.query.get("api-version", "") if flow else ""
        return cls(record, outcome.failure, outcome.why or "", api_version)

    def rows(self) -> list[tuple[str, str]]:
        return [("error", self._error()), ("help", self._help())]

    @property
    def _status(self) -> int | None:
        number = self.why.removeprefix("HTTP ")
        return int(number) if number.isdecimal() else statuses.implied_by(self.failure)

    @property
    def _first_error(self) -> str | None:
        """What `/responses` said, if the request then failed by chat too."""
        for remark in self.record.remarks:
            if remark.startswith(FIRST_ERROR):
                return remark.removeprefix(FIRST_ERROR)
        return None

    def _error(self) -> str:
        name = shown(self.record.caller, self.failure.code or self.failure.type)
        error = ": ".join(filter(None, (self.why, name, self._line(self.failure.message))))
        error = error or "the upstream gave no reason"
        first = self._line(self._first_error or "")
        return f"{first} (then by chat: {error})" if first else error

    def _line(self, message: str) -> str | None:
        if message.lstrip().startswith("<"):  # A gateway's error is often a web page.
            heading = _HEADING.search(message)
            message = heading[1] if heading else "a web page"
        return shown(self.record.caller, " ".join(message.split()), _LONGEST_MESSAGE)

    def _help(self) -> str:
        if self.record.turned_away:
            return "" if self.record.config.retry else _RETRY
        if context_is_full(self.failure):
            return ""
        if self._status == _TOO_LARGE:
            return self._how_to_shrink()
        if self._status in _SPEAK_FOR_THEMSELVES:
            return ""
        return (
            f"To see what the server takes, put its key in OPENAI_API_KEY and run: {self._check()}"
        )

    def _how_to_shrink(self) -> str:
        request = self.record.request
        data = request.document.data if request else b""
        whole = len(data) or self.record.size
        images = [found.end() - found.start() for found in _IMAGE.finditer(data)]
        limit = "raise the limit on a request's size at the server or its gateway"
        if 4 * sum(images) < whole:
            return f"The request had {size(whole)}. Send less, or {limit}."
        return (
            f"The request had {size(whole)}, with {size(sum(images))} in "
            f"{counted(len(images), 'image')}, and every turn sends its earlier images again. "
            f"Use fewer or smaller images, start a new conversation without them, or {limit} "
            "(client_max_body_size in nginx)."
        )

    def _check(self) -> str:
        url = urlsplit(self.record.caller.base_url)
        if self.record.api is Api.CHAT:
            url = url._replace(path=url.path.removesuffix("/chat"))
        if self.api_version:
            url = url._replace(query=urlencode({"api-version": self.api_version}))
        words = ["responses-relay", "check", self._word(url.geturl(), "URL")]
        model = self.record.model
        if model:
            words += ["--model", self._word(model, "NAME")]
        return shlex.join(words)

    def _word(self, text: str, placeholder: str) -> str:
        """A placeholder stands for what holds a credential, or could not be pasted."""
        is_safe = shown(self.record.caller, text, _LONGEST_WORD) == text
        return text if is_safe and not text.startswith("-") else placeholder

"""The store policy: what a request may ask of the upstream, and what a reply is made to say."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import SplitResult, urljoin, urlsplit, urlunsplit

from responses_relay.api import endpoints, items, jsontext
from responses_relay.api.config import Api, Policy, Transport
from responses_relay.api.errors import ApiError, unreadable_request
from responses_relay.api.jsontext import dumps, string_at
from responses_relay.api.observer import ResponsesObserver
from responses_relay.api.outcome import Result
from responses_relay.api.request import Request
from responses_relay.storage import kept
from responses_relay.storage.kept import Answered, Expansion


def unreadable(policy: Policy, problem: str, oversized: bool) -> ApiError:
    message = (
        f"relay_store={policy} sends only what it can mark store=false, "
        f"and this request is {problem}."
    )
    return unreadable_request(message, oversized)


def forbidden(policy: Policy, request: Request, transport: Transport) -> ApiError | None:
    """The error for a request that works only if the upstream stores the conversation."""
    fields = ["conversation", "background"]
    # A socket remembers its latest response without storing it, and `local` has its own copy.
    if policy is Policy.NEVER and transport is not Transport.SOCKET:
        fields.insert(0, "previous_response_id")
    field = next(filter(request.names, fields), None)
    what, local_serves = f"`{field}`", field == "previous_response_id"
    if field is None and "previous_response_id" in fields:
        if "item_reference" in map(items.type_of, kept.references(request).values()):
            field, what, local_serves = "input", "an `item_reference`", True
    elif transport is Transport.SOCKET and request.names("response"):
        message = f"relay_store={policy} needs the request's fields beside `type`, not nested."
        return ApiError(400, message, "unsupported_parameter", param="response")
    if field is None:
        return None
    message = (
        f"relay_store={policy} forbids {what}, which needs the upstream to store the "
        "conversation. Send the whole history in `input` instead"
    )
    message += ", or have the relay keep it with relay_store=local." if local_serves else "."
    return ApiError(400, message, "unsupported_parameter", param=field)


def redirect(url: str, location: str, reverse: bool, holds_at: Callable[[str], bool]) -> str | None:
    """The Location for a client, which will post its own `store` there: it must be the relay's.

    In `reverse` mode only a path leads back to the relay. None if the policy would not hold there.
    """
    with suppress(ValueError):
        asked, there = urlsplit(url), urlsplit(urljoin(url, location))
        target = urlunsplit(("", "", "/" + there.path.lstrip("/\\"), there.query, ""))
        same_server = _origin(asked) == _origin(there)
        handled = endpoints.api_at(target) is Api.RESPONSES and (same_server or not reverse)
        if handled and holds_at(there.geturl()):
            return target if reverse else location
    return None


def redirect_refused(policy: Policy) -> ApiError:
    message = (
        f"The upstream redirects this request to where relay_store={policy} would not hold. "
        "Point the relay at the upstream's new address."
    )
    return ApiError(400, message, "redirect_refused")


def _origin(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme in ("https", "wss") else 80)


class Storage:
    def __init__(self, policy: Policy, expansion: Expansion | None = None) -> None:
        self.policy = policy
        self._expansion = expansion
        self._kept = bool(expansion and expansion.keep)
        # While the state is down, no event may say that the response is kept until it is.
        self._in_doubt = bool(expansion and expansion.state_down)
        self._new_id: str | None = None

    @property
    def kept(self) -> bool | None:
        """Under `local`, whether the relay keeps the response."""
        return self._kept if self._expansion else None

    def answered(self, observer: ResponsesObserver) -> Answered | None:
        """What there is to keep, now that the reply has its outcome."""
        name, outcome = string_at(observer.response, "id"), observer.outcome
        good = outcome and outcome.result in (Result.COMPLETED, Result.INCOMPLETE)
        if self._expansion and self._kept and good and name and observer.output() is not None:
            self._kept = False  # Until `kept_as` says otherwise.
            finished = observer.finished_items()
            return Answered(self._expansion, name, observer.raw_response(), finished)
        self._kept = False
        return None

    def kept_as(self, name: str | None) -> None:
        """The id differs from the upstream's if that one was taken."""
        self._kept, self._in_doubt, self._new_id = name is not None, False, name

    def shown(self, data: bytes, in_event: bool) -> bytes:
        """A response object, or an event with one, as the client is to get it."""
        if self.policy is Policy.CLIENT:
            return data
        stored = self.policy is Policy.ALWAYS or (self._kept and not self._in_doubt)
        changes = {"store": dumps(stored)}
        if self._expansion and self._expansion.previous_id:
            changes["previous_response_id"] = self._expansion.previous_id
        try:
            event = jsontext.scan(data)
            response = jsontext.scan(event.raw("response") or b"") if in_event else event
        except jsontext.Unparsable:
            return data
        if self._new_id and (own := response.find("id")) and own.value != self._new_id:
            changes["id"] = dumps(self._new_id)
        edited = response.edit(changes)
        return event.edit({"response": edited}) if in_event else edited

"""The store policy: what a request may ask of the upstream, and what a reply is made to say."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import SplitResult, urljoin, urlsplit, urlunsplit

from responses_relay.api import endpoints, items, jsontext
from responses_relay.api.caller import Caller
from responses_relay.api.errors import ApiError, unreadable_request
from responses_relay.api.events import Transport
from responses_relay.api.jsontext import dumps, string_at
from responses_relay.api.observers import ResponsesObserver
from responses_relay.api.request import Request
from responses_relay.config.delta_hosts import DeltaHost, is_openais
from responses_relay.config.values import Policy
from responses_relay.storage import expanding
from responses_relay.storage.kept import Answered, Expansion

_OR_LOCAL = ", or have the relay keep it with relay_store=local"


def unreadable(policy: Policy, problem: str, oversized: bool) -> ApiError:
    message = (
        f"relay_store={policy} sends only what it can mark store=false, "
        f"and this request is {problem}."
    )
    return unreadable_request(message, oversized)


def forbidden(policy: Policy, request: Request, transport: Transport) -> ApiError | None:
    """The error for a request that works only if the upstream stores the conversation."""
    if request.names("conversation"):
        return _needs_storage(policy, "conversation", "`conversation`")
    if request.names("background"):
        return _needs_storage(policy, "background", "`background`")
    if transport is Transport.SOCKET:
        # A socket remembers its latest response without storing it.
        if not request.names("response"):
            return None
        message = f"relay_store={policy} needs the request's fields beside `type`, not nested."
        return ApiError(400, message, "unsupported_parameter", param="response")
    if policy is not Policy.NEVER:
        return None
    if request.names("previous_response_id"):
        return _needs_storage(policy, "previous_response_id", "`previous_response_id`", _OR_LOCAL)
    if "item_reference" in map(items.type_of, expanding.references(request).values()):
        return _needs_storage(policy, "input", "an `item_reference`", _OR_LOCAL)
    return None


def chat_changes(policy: Policy, request: Request, caller: Caller) -> dict[str, bytes | None]:
    """The changes that keep a chat completion from being stored, which it is only if it asks."""
    if not (policy.fails_closed and request.names("store")):
        return {}
    if is_openais(DeltaHost.at(caller.base_url, None).host):
        return {"store": b"false", "metadata": None}  # OpenAI takes that only for what it stores.
    return {"store": b"false"}


def conversation_refused(policy: Policy) -> ApiError:
    """The error for a request that would make a conversation at the upstream, or add to one."""
    return _needs_storage(policy, "conversation", "writing to `/conversations`")


def _needs_storage(policy: Policy, field: str, what: str, other_cure: str = "") -> ApiError:
    message = (
        f"relay_store={policy} forbids {what}, which needs the upstream to store the "
        f"conversation. Send the whole history in `input` instead{other_cure}."
    )
    return ApiError(400, message, "unsupported_parameter", param=field)


def redirect(url: str, location: str, reverse: bool, holds_at: Callable[[str], bool]) -> str | None:
    """The Location for a client, which will post its own `store` there: it must be the relay's.

    In `reverse` mode only a path leads back to the relay. None if the policy would not hold there.
    """
    with suppress(ValueError):
        there = urlsplit(urljoin(url, location))
        target = urlunsplit(("", "", "/" + there.path.lstrip("/\\"), there.query, ""))
        is_same_server = _origin(urlsplit(url)) == _origin(there)
        is_same_api = endpoints.api_at(target) is endpoints.api_at(urlsplit(url).path)
        if not (is_same_api and holds_at(there.geturl())):
            return None
        if not reverse:
            return location
        if is_same_server:
            return target
    return None


def redirect_refused(policy: Policy) -> ApiError:
    message = (
        f"The upstream redirects this request to where relay_store={policy} would not hold. "
        "Point the relay at the upstream's new address."
    )
    return ApiError(400, message, "redirect_refused")


def _origin(url: SplitResult) -> tuple[str, str | None, int]:
    default_port = {"https": 443, "wss": 443}.get(url.scheme, 80)
    return url.scheme, url.hostname, url.port or default_port


class Storage:
    """What one exchange's reply is made to say about storage, and what the relay keeps of it."""

    def __init__(self, policy: Policy, expansion: Expansion | None) -> None:
        self.policy = policy
        self._expansion = expansion
        self._kept = expansion is not None and expansion.keep
        # While the state is down, no event may say that the response is kept until it is.
        self._in_doubt = expansion is not None and expansion.state_down
        self._new_id: str | None = None

    @property
    def kept(self) -> bool | None:
        """Under `local`, whether the relay keeps the response."""
        if self._expansion is None:
            return None
        return self._kept

    def answered(self, observer: ResponsesObserver) -> Answered | None:
        """What there is to keep, now that the reply has its outcome."""
        is_wanted = self._kept
        self._kept = False  # Until `kept_as` says otherwise.
        name = string_at(observer.response, "id")
        if not (self._expansion and is_wanted and name):
            return None
        if not (observer.outcome and observer.outcome.answered) or observer.output() is None:
            return None
        return Answered(self._expansion, name, observer.raw_response(), observer.finished_items())

    def kept_as(self, name: str | None) -> None:
        """The id differs from the upstream's if that one was taken."""
        self._kept = name is not None
        self._in_doubt = False
        self._new_id = name

    def shown(self, data: bytes, in_event: bool) -> bytes:
        """A response object, or an event with one, as the client is to get it."""
        try:
            document = jsontext.scan(data)
            if not in_event:
                return self._edited(document)
            response = jsontext.scan(document.raw("response") or b"")
        except jsontext.Unparsable:
            return data
        return document.edit({"response": self._edited(response)})

    def _edited(self, response: jsontext.Document) -> bytes:
        stored = self.policy is Policy.ALWAYS or (self._kept and not self._in_doubt)
        changes = {"store": dumps(stored)}
        if self._expansion and self._expansion.previous_id:
            changes["previous_response_id"] = self._expansion.previous_id
        own_id = response.find("id")
        if self._new_id and own_id and own_id.value != self._new_id:
            changes["id"] = dumps(self._new_id)
        return response.edit(changes)


def storage_for(policy: Policy, expansion: Expansion | None = None) -> Storage | None:
    """None where the client's own `store` stands."""
    if policy is Policy.CLIENT:
        return None
    return Storage(policy, expansion)

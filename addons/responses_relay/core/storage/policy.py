"""The store policy: what a request may ask of the upstream, and what a reply is made to say."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import SplitResult, urljoin, urlsplit, urlunsplit

from responses_relay.core.config import Api, Policy, Transport
from responses_relay.core.errors import ApiError, unreadable_request
from responses_relay.core.storage import kept
from responses_relay.core.wire import endpoints, items
from responses_relay.core.wire.request import Request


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

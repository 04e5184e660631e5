"""Which requests are the relay's business."""

import functools
import posixpath
import re
from dataclasses import dataclass
from enum import StrEnum
from urllib.parse import unquote

SOCKET_BETA = "responses_websockets=2026-02-06"
"""The `OpenAI-Beta` header that the ChatGPT backend asks of a WebSocket."""


class Api(StrEnum):
    RESPONSES = "responses"
    CHAT = "chat"
    COMPACT = "compact"
    EMBEDDINGS = "embeddings"
    COMPLETIONS = "completions"
    IMAGES = "images"
    OTHER = "other"
    """The last four are only counted: no request is planned or edited."""


_STORED = re.compile(r"(.*/responses)/([^/]+)(/input_items)?", re.DOTALL | re.IGNORECASE)
_CANCEL = re.compile(r"/responses/[^/]+/cancel$")
_CONVERSATION = re.compile(r"/conversations(/[^/]+(/items)?)?$")
_PARAMETERS = re.compile(r"[;\0][^/]*|(?<!\s)\s++(?=/|$)")
_CREDENTIALS = re.compile(
    r"/(client_secrets|\w*api_keys|external_keys|service_accounts|credentials|rotate_secret"
    r"|webhook_endpoints|oauth2?|token|login|key/(re)?generate"
    r"|(realtime|chatkit)/(transcription_)?sessions)(/|$)"
)
_RESOURCE = re.compile(
    r"/(audio|batches|completions|containers|conversations|embeddings|files|images|moderations"
    r"|responses|uploads|vector_stores|videos)(/|$)"
)
# A POST to one of these costs nothing. Any other may.
_FREE = re.compile(
    r"/(input_tokens|count_tokens|(de)?tokenize|moderations|files|models|cancel|pause"
    r"|uploads(/[^/]+/(parts|complete))?|conversations(/[^/]+(/items)?)?|calls/[^/]+/(hangup|reject)"
    r"|api/show|traces/ingest|v1/(traces|logs|metrics)|analytics-events/events"
    r"|oauth2?(/.*)?|token|login)$"
)
_PAID = re.compile(
    r"/(embeddings|completions|images/(?:generations|edits|variations)"
    r"|audio/(?:speech|transcriptions|translations)|realtime|fine_tuning/jobs)$"
    r"|/(realtime|vector_stores)/"
    r"|/v1/(videos|batches|containers|vector_stores|evals|threads)(?:/|$)"
)
_LAST_WORD = re.compile(r"[a-z][a-z_-]{0,39}$")
_APIS = {
    "/responses": Api.RESPONSES,
    "/chat/completions": Api.CHAT,
    "/responses/compact": Api.COMPACT,
}


@dataclass(frozen=True)
class StoredResponse:
    """The target of a request about an earlier response."""

    base: str
    id: str
    input_items: bool


def bare_path(target: str) -> str:
    """A request target less its query and trailing slashes, as a server would route it."""
    return unquote(target.partition("?")[0]).rstrip("/")


def _routed(target: str) -> str:
    """The path that the most forgiving server would read. The store policy must miss none."""
    path = bare_path(target.partition("#")[0]).replace("\\", "/").lower()
    return posixpath.normpath(_PARAMETERS.sub("", path))


def api_at(target: str) -> Api | None:
    path = target.partition("?")[0]
    if len(path) < 200:
        return _api_at(path)
    return _api_at.__wrapped__(path)


@functools.lru_cache(64)  # Each hook asks again.
def _api_at(path: str) -> Api | None:
    path = _routed(path)
    for ending, api in _APIS.items():
        if path.endswith(ending):
            return api
    return None


def counts_tokens(target: str) -> bool:
    if api_at(target):  # That answer is cached.
        return False
    return _routed(target).endswith("/responses/input_tokens")


def is_free(method: str, target: str, is_upgrade: bool) -> bool:
    """Whether a request that is no exchange is known to cost nothing."""
    if is_upgrade:  # Each turn on a Responses socket is an exchange, and is judged as one.
        return api_at(target) is Api.RESPONSES
    if method in ("GET", "HEAD", "OPTIONS", "DELETE"):
        return True
    path = _routed(target)
    return _FREE.search(path) is not None and "/vector_stores/" not in path


def paid_endpoint(target: str) -> str | None:
    """The name of an endpoint that is known to be billed, such as `audio/speech`."""
    found = _PAID.search(_routed(target))
    return found[found.lastindex or 0] if found else None


def last_word(target: str) -> str:
    """A name for any endpoint. It leaves out an id or a key that the path may end in."""
    found = _LAST_WORD.match(re.split("[/:]", _routed(target))[-1])
    return found[0] if found else "another endpoint"


def is_conversation(target: str) -> bool:
    """Whether this is the API's list of stored conversations, one of them, or its items."""
    return _CONVERSATION.search(_routed(target)) is not None


def stored_response_at(target: str) -> StoredResponse | None:
    match = _STORED.fullmatch(bare_path(target))
    if not match:
        return None
    return StoredResponse(match[1], match[2], bool(match[3]))


def worth_recording(target: str) -> bool:
    """The side requests that are known to be a model's client's, wherever its base URL is."""
    path = bare_path(target)
    if path.endswith(("/models", "/embeddings")):
        return True
    return stored_response_at(target) is not None or _CANCEL.search(path) is not None


def is_under(target: str, base: str) -> bool:
    """`base` is the path of a base URL, and may be empty."""
    above = _routed(base).rstrip(".")  # The normal form of an empty path is a dot.
    return f"{_routed(target)}/".startswith(f"{above}/")


def base_before_resource(path: str) -> str | None:
    """What comes before the name of a resource of the API, such as /embeddings."""
    found = _RESOURCE.search(path)
    if found is None:
        return None
    return path[: found.start()]


def handles_credentials(target: str) -> bool:
    """Whether this endpoint is known to hand out keys or to take them in."""
    return _CREDENTIALS.search(_routed(target)) is not None


def is_content(target: str) -> bool:
    """Whether this fetches a file of the user's own."""
    return bare_path(target).endswith("/content")

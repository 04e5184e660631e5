"""The HTTP status that an error frame stands for, when the frame itself gives none."""

import re

from responses_relay.api.outcome import Failure

_STATUS = re.compile(r"[45][0-9][0-9]")
# LiteLLM has one type for nearly every status, but opens its message with the error's class.
_CLASS_NAME = re.compile(r"(?:\w+\.)*([A-Z][A-Za-z]+):")
# Each is a code, a type or a class name, in lower case and without underscores or a final "error".
_NAMES = {
    400: ("invalidrequest", "badrequest", "contextlengthexceeded", "invalidprompt"),
    401: ("authentication", "invalidapikey", "unauthorized"),
    403: ("permission", "permissiondenied", "forbidden"),
    404: ("notfound", "modelnotfound"),
    408: ("timeout",),
    413: ("requesttoolarge",),
    422: ("unprocessableentity",),
    429: ("ratelimit", "ratelimitexceeded", "insufficientquota", "usagelimitreached"),
    500: ("server", "internalserver"),
    502: ("badgateway",),
    503: ("serviceunavailable", "overloaded", "serverisoverloaded"),
}
_STATUSES = {name: status for status, names in _NAMES.items() for name in names}


def implied_by(failure: Failure) -> int | None:
    """The code says most, and the type least."""
    if failure.code and _STATUS.fullmatch(failure.code):
        return int(failure.code)
    class_name = None
    opening = _CLASS_NAME.match(failure.message)
    if opening:
        class_name = opening[1]
    for name in filter(None, (failure.code, class_name, failure.type)):
        plain = name.lower().replace("_", "").removesuffix("error")
        if plain in _STATUSES:
            return _STATUSES[plain]
    return None

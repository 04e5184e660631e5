"""mitmweb gives its Comment column 150 pixels, and has no option for that.

So its page gets one more rule of style. A width that the user drags the column to comes first, and
a mitmweb that is built otherwise stays as it is.
"""

from typing import Any

from mitmproxy import ctx

_STYLE = b"<style>#mitmproxy .flow-table .col-comment { width: 55% }</style>"


class _WiderComments:
    """One of Tornado's output transforms."""

    def __init__(self, request: Any) -> None:
        self._is_page = request.path == "/"

    def transform_first_chunk(
        self, status: int, headers: Any, chunk: bytes, finishing: bool
    ) -> tuple[int, Any, bytes]:
        if self._is_page and finishing and b"</head>" in chunk:
            chunk = chunk.replace(b"</head>", _STYLE + b"</head>", 1)
            headers["Content-Length"] = str(len(chunk))
        return status, headers, chunk

    def transform_chunk(self, chunk: bytes, finishing: bool) -> bytes:
        return chunk


def widen() -> None:
    _transforms().insert(0, _WiderComments)  # The page is compressed after this.


def restore() -> None:
    transforms = _transforms()
    if _WiderComments in transforms:
        transforms.remove(_WiderComments)


def _transforms() -> list[type]:
    app = getattr(ctx.master, "app", None)
    return getattr(app, "transforms", [])

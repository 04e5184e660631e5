"""mitmweb gives its Comment column one line of 150 pixels, and has no option for that.

So its page gets some more rules of style. A width that the user drags the column to comes first,
and a mitmweb that is built otherwise stays as it is.
"""

from typing import Any

from mitmproxy import ctx

# The list scrolls by rows of 32 pixels, so a comment gets two lines and no more. A cell grows with
# its text, which is why this one is a block.
_STYLE = b"""<style>
#mitmproxy .flow-table .col-status { width: 58px }
#mitmproxy .flow-table .col-comment { width: 64% }
#mitmproxy .flow-table td.col-comment {
  display: -webkit-box; -webkit-box-orient: vertical; -webkit-line-clamp: 2;
  width: auto; height: 32px; box-sizing: border-box;
  white-space: normal; overflow-wrap: anywhere; font-size: 11px; line-height: 15px;
}
</style>"""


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

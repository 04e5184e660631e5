"""Telling a directory's path from the same letters in a URL, an import or a longer path.

Only what stands around the letters can tell. Each pattern here matches the end of what precedes.
"""

import re

_LOOKED_AT = 120
_LONGEST_PATH = 4096
# The text may be JSON, or hold some.
_ESCAPE = re.compile(r'\\+([nrt"/]|u001b)')
_ESCAPED = {"n": "\n", "r": "\n", "t": " ", "u001b": "\x1b"}


def _ending(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{'|'.join(patterns)})\Z")


_LEADS_TO_PATH = _ending(
    r"\s-\w",  # An option, such as -I.
    r"(?:^|\n)[+-]",  # A line of a patch.
    r"\w:-",  # A shell variable's default.
    r"\x1b\[[\d;]*m",  # A colour.
    r"(?:file|unix)://|:///",
    r"""(?:\s-d\s|\s--data[\w-]*\s)["']?@|\w=@""",  # The file that curl is to send.
)
_CONTINUED = _ending(
    r"[\w./@~#$%*+)\]}-]",  # A longer path, an alias, a glob or a variable.
    r'(?:\$\w+|\$\{\w+\}|\$\([^()]*\))"',  # A quoted shell variable.
    r"""\w://[^\s"'`<>(),]+""",  # A URL.
)
# A name as short as /app is just as likely to be a route, or a place on another machine.
_SHORT_NAME_ELSEWHERE = _ending(
    r"""(?:\b(?:href|action|to)|<\w+ [^<>]*\bsrc)=\{?["'`]""",
    r"""\b(?:fetch|url|route|redirect|navigate|get|post|put|patch|delete|use|router\.\w+)\(["'`]?""",
    r"\b(?:GET|POST|PUT|PATCH|DELETE|HEAD) ",
    r"""\w ?\+ ?["'`]""",  # It is added to a variable.
    r"\.\w+\(",  # A regular expression in JavaScript.
    r"(?:\s-v \S+|\w@[\w.-]+|\b[A-Z]):",
)
# Codex names its subagents like directories under /root.
_BEFORE_SUBAGENT = _ending(r'"(?:target|path_prefix)": ?"')
_SUBAGENT = re.compile(r'\\?/root(?:\\?/[a-z\d_]+)*\\*"')
_OPENING_TAG = _ending(r"<(\w+)>")
_REST_IN_BOLD = re.compile(r"[^\s*]*(?<!/)\*\*")


def is_short(path: str) -> bool:
    """Whether it is a name such as /app, which many machines and sites have."""
    return path.count("/") == 1


def is_real_path(found: re.Match[str]) -> bool:
    """Whether these letters name the directory in the text where they were found.

    `found` is its absolute path, and what follows does not lengthen its name.
    """
    text = found.string
    before = text[max(0, found.start() - _LOOKED_AT) : found.start()]
    if before.endswith(" ") and not before[-2:].isupper():  # As most do. "GET " is not so plain.
        return True
    before = _ESCAPE.sub(lambda escape: _ESCAPED.get(escape[1], escape[1]), before)
    # Few patterns reach over a line, and a listing has a path at the start of every one.
    if before.endswith("\n"):
        return True
    if before.endswith("<") and text.startswith(">", found.end()):
        return False
    if before.endswith("**"):
        return bool(_REST_IN_BOLD.match(text, found.end()))
    if _BEFORE_SUBAGENT.search(before) and _SUBAGENT.match(text, found.start()):
        return False
    tag = _OPENING_TAG.search(before)
    if tag:  # Unless it is closed, it is a placeholder such as <rootDir>.
        return text.find(f"/{tag[1]}>", found.end(), found.end() + _LONGEST_PATH) >= 0
    if _LEADS_TO_PATH.search(before):
        return True
    if is_short(found[0]) and _SHORT_NAME_ELSEWHERE.search(before):
        return False
    return not _CONTINUED.search(before)

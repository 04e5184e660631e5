"""A flow's comment, which may hold both the relay's words and a note of the user's."""

import re
from difflib import SequenceMatcher

OPENING = "relay: "


def relays_part(comment: str, conversation: str | None) -> str:
    """The relay's words in a comment, known by their form: they end in the conversation's id.

    Empty if it has none. Those that have no id take the rest of their line.
    """
    found = re.search(rf"{OPENING}.*? \[{re.escape(conversation or '')}\]", comment)
    found = found or re.match(rf"{OPENING}.*", comment)
    return found[0] if found else ""


def updated(comment: str, old: str, new: str) -> str:
    """The comment with `new` in place of `old`, the relay's words, and all that the user added.

    A comment that is wholly the user's stays as it is.
    """
    if not comment:
        return new
    if old and old in comment:
        return comment.replace(old, new, 1)
    if not (old and OPENING in comment):
        return comment
    return " ".join([new, *_added_words(old.split(), comment.split())])


def _added_words(before: list[str], after: list[str]) -> list[str]:
    changes = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return [
        word for kind, _, _, start, end in changes if kind != "equal" for word in after[start:end]
    ]

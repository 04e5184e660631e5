import pytest
from mitmproxy.test import tflow

from responses_relay.recording import comments
from responses_relay.recording.text import kept

OLD = "relay: whole (first turn), 1 item, completed; m, 10 in [c1]"
NEW = "relay: whole (first turn), 1 item, failed (a \\1 [b]); m [c1]"


@pytest.mark.parametrize(
    ("comment", "expected"),
    [
        ("", NEW),
        (OLD, NEW),
        (f"{OLD} ask Ann [c1]", f"{NEW} ask Ann [c1]"),
        (f"{OLD}\nTwo\n  lines.", f"{NEW}\nTwo\n  lines."),
        (f"Look: {OLD}", f"Look: {NEW}"),
        (OLD.replace("1 item,", "1 item, (too few?)"), f"{NEW} (too few?)"),
        ("relay: my own words", f"{NEW} my own words"),
        ("Mine.", "Mine."),
    ],
)
def test_what_a_user_added_to_a_comment_stays(comment, expected):
    assert comments.updated(comment, OLD, NEW) == expected


@pytest.mark.parametrize(
    ("comment", "note"),
    [
        (f"{OLD} ask Ann [c1]", "ask Ann [c1]"),
        (f"Look {OLD}", "Look"),
        ("A relay: b", "A relay: b"),
    ],
)
def test_the_text_form_keeps_a_note_without_the_relays_words(comment, note):
    flow = tflow.tflow()
    flow.comment, flow.metadata["relay"] = comment, {"conversation": "c1"}
    assert kept.notes(flow) == {"comment": note}

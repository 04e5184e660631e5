"""Texts on which a pattern that backtracks would run for minutes, and so hang its test."""

import pytest

from responses_relay.api import endpoints
from responses_relay.replay.injection import parse_faults
from responses_relay.replay.renaming import Renaming
from responses_relay.replay.volatile import RunNames

MANY = 200_000


@pytest.mark.parametrize(
    "text",
    [
        "<environment_context>\n" + "<a></a>" * MANY,
        "<environment_context>" * MANY,
        "<environment_context><cwd>" * MANY,
        ".system " + "(file: " * MANY,
    ],
    ids=range(4),
)
def test_a_prompt_with_no_directory(text):
    assert RunNames().after([text], (), ()) == RunNames()


@pytest.mark.parametrize("piece", ["'", '"', "\\", " ", "a=", "<<a ", "$("])
@pytest.mark.parametrize("field", ["cmd", "input"])
def test_a_call_with_a_path(field, piece):
    text = 'ls("/root/a") ' + piece * (MANY // 10) + " x"
    assert Renaming({"/root": "/b"}).apply_to_call(field, text).startswith('ls("/b/a")')


def test_a_path_that_names_its_directory_at_every_step():
    assert Renaming({"/root": "/b"}).apply("/root" * 20_000) == "/b" + "/root" * 19_999


def test_a_path_of_spaces():
    assert endpoints.api_at("/v1" + "%20" * MANY + "a") is None


@pytest.mark.parametrize("text", [" " * MANY + "a", "1:stall=" + "0" * MANY + "a"], ids=range(2))
def test_a_fault_that_is_mistyped(text):
    with pytest.raises(ValueError, match="takes"):
        parse_faults([text])

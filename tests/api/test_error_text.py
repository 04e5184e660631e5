import pytest

from responses_relay.api.error_text import message_in

MISSING = {"type": "missing", "loc": ["body", "input", 0], "msg": "Field required", "input": "Hi"}


@pytest.mark.parametrize(
    ("error", "message"),
    [
        ({"message": "No.", "detail": "Less."}, "No."),
        ({"detail": [MISSING, {"msg": "Too long"}]}, "body.input.0: Field required; Too long"),
        ({"detail": ["a", "b"]}, "a; b"),
        ({"detail": ["a"] * 12}, "a; " * 10 + "and 2 more"),
        ({"detail": {"error": {"message": "No."}}}, "No."),
        ({"message": {"detail": [MISSING]}}, "body.input.0: Field required"),
        ({"errors": [{"code": 7, "message": "No."}]}, "No."),
        ({"error": [{"message": "No."}]}, "No."),
        ({"title": "Bad Request", "status": 400}, "Bad Request"),
        ({"detail": [{"input": "Hi"}, None, True, [[[[[["deep"]]]]]]]}, ""),
    ],
)
def test_an_errors_words_are_found_and_the_request_is_left_out(error, message):
    assert message_in(error) == message

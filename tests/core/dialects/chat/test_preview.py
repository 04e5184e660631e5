import json

from responses_relay.core.dialects.chat.preview import preview

FACTS = {"dialect": "chat completions", "bytes_sent": 9, "remarks": "left out web_search"}


def test_the_view_shows_what_went_upstream():
    tools = [{"type": "namespace", "name": "a", "tools": [{"type": "function", "name": "f"}]}]
    body = json.dumps(
        {"model": "m", "input": "Hi", "max_output_tokens": 7, "tools": tools}
    ).encode()
    shown = preview(body, FACTS)
    assert all(text in shown for text in ("/chat/completions", "web_search", "max_tokens", "a__f"))
    assert "that the relay keeps" in preview(b'{"previous_response_id": "resp_1"}', FACTS)
    assert preview(body, FACTS | {"dialect": None}) == ""

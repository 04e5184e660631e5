import openai
import pytest

from tests.harness import clients
from tests.harness.clients import Conversation
from tests.harness.upstream import failing


@pytest.mark.parametrize("stream", [False, True])
def test_exactly_one_retry_is_answered_by_the_relay(start, upstream, stream):
    relay = start()
    upstream.tamper = failing()
    talk = Conversation(clients.http(relay.url), stream=stream)
    assert "The gateway gave up." in talk.post("a").text
    assert (
        Conversation(clients.http(relay.url, "other"), stream=stream).post("a").status_code == 200
    )
    retry = talk.post("a")
    assert (retry.status_code, retry.headers["x-should-retry"]) == (400, "false")
    error = retry.json()["error"]
    assert (error["type"], error["code"]) == ("upstream_terminal_error", "upstream_error")
    assert error["message"].endswith("The gateway gave up.")
    assert len(upstream.calls) == 2
    assert talk.post("a").status_code == 200
    assert len(upstream.calls) == 3


def test_the_sdk_raises_the_stopped_retry(start, upstream):
    upstream.tamper = failing("invalid_image", "Not an image.")
    client = clients.sdk(start(relay_store="never").url).with_options(max_retries=5)
    assert client.responses.create(model="m", input="a").status == "failed"
    with pytest.raises(openai.BadRequestError, match="Not an image"):
        client.responses.create(model="m", input="a")
    assert len(upstream.calls) == 1


def test_upstream_text_is_inert_and_holds_no_key_in_the_log(start, upstream):
    relay = start()
    upstream.tamper = failing(message=f"\x1b[2J\nrelay: forged\u202e {clients.KEY}")
    Conversation(clients.http(relay.url), stream=True).post("a")
    assert relay.lines(1)[0].endswith(r"\x1b[2J\nrelay: forged\u202e [redacted])")
    assert clients.KEY not in relay.log

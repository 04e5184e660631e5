"""What went upstream, for the view. A flow has the client's request, so it is translated anew."""

from responses_relay.core.config import Config
from responses_relay.core.dialects.base import Outgoing, Untranslatable
from responses_relay.core.dialects.chat.dialect import Chat
from responses_relay.core.report import transcript
from responses_relay.core.text import inert
from responses_relay.core.wire import jsontext


def preview(body: bytes, facts: transcript.Facts) -> str:
    """Text to put after the client's request. Empty if the request was not translated to chat."""
    if facts.get("dialect") != Chat.name or not facts.get("bytes_sent"):
        return ""
    lines = ["", "", "──── sent upstream to /chat/completions, before any relay_chat_body ────", ""]
    if facts.get("remarks"):
        lines += [inert(facts["remarks"]), ""]
    try:
        sent = Chat(Config(), "", 0).request(Outgoing("/responses", body))
    except Untranslatable:
        return "\n".join([*lines, "These items, after the conversation that the relay keeps."])
    return "\n".join([*lines, transcript.request(jsontext.loads(sent.body), {})])

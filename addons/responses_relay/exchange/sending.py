"""The body of one attempt: the client's bytes, but for the members that a rule sets."""

from responses_relay.api import items
from responses_relay.api.events import Transport
from responses_relay.api.jsontext import dumps
from responses_relay.delta.checkpoints import Delta
from responses_relay.dialects import own_items
from responses_relay.exchange import socket_headers
from responses_relay.exchange.admission import Admitted
from responses_relay.exchange.commands import Send


def send_for(admitted: Admitted, transport: Transport, delta: Delta | None) -> Send:
    exchange = admitted.exchange
    request = admitted.request
    if admitted.dialects and admitted.dialects.outgoing:
        return Send(admitted.dialects.outgoing.body, admitted.dialects.outgoing)
    if request is None:
        return Send(exchange.body.raw)
    changes = admitted.changes()
    if transport is Transport.BRIDGE:
        changes |= socket_headers.as_message(exchange.caller.headers, request)
    start = 0
    if delta:
        start = delta.held
        changes["input"] = request.items_from(start)
        changes["previous_response_id"] = dumps(delta.parent)
    remarks: tuple[str, ...] = ()
    if items.OWN in request.history.traits[start:]:
        readable = own_items.readable(request, start, keeps_reasoning=False)
        changes[request.key] = readable.array
        if readable.reasoning_left_out:
            remarks = ("left out a chat server's reasoning",)
    body = request.document.edit(changes)
    if transport is Transport.HTTP:
        body = exchange.body.encode(body)
    return Send(body, remarks=remarks)

"""Which requests go on the bridge, and for which of them it opens a socket."""

from responses_relay.api import items
from responses_relay.delta.plan import Plan


def suits_bridge(plan: Plan) -> bool:
    """Whether the request may go on a socket of the bridge's.

    One that rests on the upstream's storage gains nothing there. One whose tools act could not be
    resent if its socket were lost.
    """
    if plan.own_state or not plan.config.bridge or plan.request.offers_acting_tool:
        return False
    return plan.config.bridge_stored or plan.needs_socket_for_delta


def is_worth_a_socket(plan: Plan) -> bool:
    """Whether the bridge should open a socket for a request that has none to continue on.

    A first question may be the only one, and replies that hold only plain messages and calls may
    be examples that a person wrote.
    """
    if plan.config.bridge_stored:
        return True
    history = plan.request.history
    if not history.latest_reply() or plan.may_drop_reasoning():
        return False
    has_real_reply = items.REASONING in history.traits or items.OWN in history.traits
    return has_real_reply or plan.continues_a_reply()


def is_new_to_bridge(plan: Plan) -> bool:
    """Whether no earlier turn of the conversation can have had a socket."""
    history = plan.request.history
    before = None if plan.config.bridge_stored else history.latest_reply().start
    return not history.latest_reply(before)

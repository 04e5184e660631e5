"""The conversation by which `check` tries a server's history. It has each common kind of item."""

from enum import StrEnum

from responses_relay.api.jsontext import Object
from responses_relay.checking.probes import FUNCTION_NAME, PADDING, QUESTION, message
from responses_relay.checking.replies import ProbeReply

CODE_WORD = "marigold"
LONG_TEXT = " ".join([PADDING] * 18)
"""Over 5,000 characters, so that a cut at 4,096 shows too."""

# No two are of a length, so that a count of tokens tells them apart.
INSTRUCTIONS = "Be brief."
_SYSTEM = (
    "You help the clerk of a small harbour. People ask you about the tides, and you answer them "
    "in one short sentence, with no greeting."
)
_DEVELOPER = (
    "Give each time by the harbour's clock, and each height in metres. Never guess at a figure "
    "that is not in the table. If you are asked about a pier that you have not heard of, say so, "
    "and name the ones that you know. Do not advise anyone on whether it is safe to go out. Keep "
    "in mind any word that you are given, since you may be asked for it later on."
)
_LATER_SYSTEM = "It is now Tuesday."
_LATER_DEVELOPER = "The old ferry steps are closed today, so leave them out of what you say."


class Refusable(StrEnum):
    """A piece of the conversation that a server may refuse."""

    LONG_TEXT = "a long text"
    ROLES = "system and developer messages"
    LATER_ROLES = "system and developer messages after the start"
    CALL = "a call with its result"
    EFFORT = "an effort for reasoning"


def opening(left_out: frozenset[Refusable], earlier: ProbeReply) -> list[Object]:
    """The first turn's items. A server may treat a role differently at the start and later on.

    If the model reasoned in an `earlier` reply, that is among them: a server may keep the reasoning
    that it made, and not what it was sent.
    """
    items = []
    if Refusable.ROLES not in left_out:
        items += [message("system", _SYSTEM), message("developer", _DEVELOPER)]
    text = PADDING if Refusable.LONG_TEXT in left_out else LONG_TEXT
    items.append(message("user", f"The code word is {CODE_WORD}. {text}"))
    if Refusable.CALL not in left_out:
        items += call_with_result(0)
    items.append(message("assistant", "I have noted that."))
    if Refusable.LATER_ROLES not in left_out:
        items += [message("system", _LATER_SYSTEM), message("developer", _LATER_DEVELOPER)]
    items.append(message("user", "Look up the south pier, and after that tell me the code word."))
    if earlier.items("reasoning") and Refusable.CALL not in left_out:
        items += [*earlier.output, *(results_for(earlier) or call_with_result(1))]
    return items


def call_with_result(number: int) -> list[Object]:
    call_id = f"tide{number:05}"  # Mistral's templates take only nine letters and digits.
    call = {"type": "function_call", "call_id": call_id, "name": FUNCTION_NAME}
    return [call | {"arguments": '{"pier": "north"}'}, _result(call_id)]


def results_for(reply: ProbeReply) -> list[Object]:
    return [_result(call.get("call_id")) for call in reply.items("function_call")]


def question() -> list[Object]:
    return [message("user", QUESTION)]


def _result(call_id: object) -> Object:
    return {"type": "function_call_output", "call_id": call_id, "output": "High water is at noon."}

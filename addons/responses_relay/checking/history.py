"""Trying what a server keeps of a parent, over HTTP or on a socket.

A conversation of four turns goes by id, so the last rests on one three turns back. The second turn
and the last are also sent whole over HTTP, as a client would send them, and must count the same.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from responses_relay.api.jsontext import Object
from responses_relay.api.outcome import Failure
from responses_relay.checking import conversation, probes, verdicts
from responses_relay.checking.conversation import Refusable
from responses_relay.checking.replies import ProbeReply
from responses_relay.checking.verdicts import ComparedTurn, Recall, Verdict
from responses_relay.dialects.chat.failures import context_is_full

type Ask = Callable[[Object], Awaitable[ProbeReply]]

_COMPARED_TURNS = (2, 4)
_LAST_TURN = 4
_ROOM_TO_CALL = 64
_TOO_LARGE = 413


@dataclass(frozen=True)
class HistoryTrial:
    """What one way of sending deltas came to."""

    verdict: Verdict[Recall]
    comparison: ComparedTurn | None = None
    """The last one, from which a loss can be named."""
    is_confirmed: bool = False
    """Each parent said that it was stored, and each delta's reply named its parent."""
    is_closed: bool = False
    """The server refused to open a socket."""


class HistoryProbe:
    """Tries the conversation by id, and compares its counts with those of whole requests.

    `ask_whole` goes over HTTP. `alone` is its reply to one short message.
    """

    def __init__(self, ask_whole: Ask, alone: ProbeReply, with_tool: bool) -> None:
        self._ask_whole = ask_whole
        self._alone = alone
        self._with_tool = with_tool
        self._left_out: frozenset[Refusable] = frozenset()
        """What the server refused in an opening that it then took."""
        self._refusal = ""

    async def trial(self, ask: Ask, store: bool) -> HistoryTrial:
        first = await self._open(ask, store)
        if first.problem:
            return HistoryTrial(verdicts.of_failure(first))
        items = conversation.opening(self._left_out, self._alone)
        replies = [first]
        fields = self._fields(self._left_out)
        while True:
            parent = replies[-1]
            if not parent.id:
                return HistoryTrial(Verdict(Recall.REFUSED, "its responses have no id"))
            turn = len(replies) + 1
            new = self._follow_up(replies)
            items = [*items, *parent.output, *new]
            link = {"previous_response_id": parent.id, "store": store and turn < _LAST_TURN}
            if turn == 3 and not self._left_out:
                # They come late, since they would take the first place from the system message.
                fields = fields | {"instructions": conversation.INSTRUCTIONS}
            reply = await self._go_on(ask, fields | link | {"input": new}, replies)
            if reply.problem and turn == 2:
                return HistoryTrial(
                    await self._of_first_refusal(ask, fields | link, new, first, reply)
                )
            if reply.problem:
                return HistoryTrial(Verdict(None, f"turn {turn} failed: {reply.problem}"))
            replies.append(reply)
            # A fall may be a loss, or only reasoning that the prompt no longer holds.
            if turn not in _COMPARED_TURNS and not verdicts.has_fallen_far(self._alone, replies):
                continue
            body = fields | {"input": items}
            whole = await self._ask_whole(probes.for_its_count(body))
            comparison = ComparedTurn(self._alone, tuple(replies), body, len(new), whole)
            verdict = verdicts.of_history(comparison)
            if verdict.value is not Recall.KEPT:
                return HistoryTrial(verdict, comparison)
            if turn == _LAST_TURN:
                return HistoryTrial(
                    self._if_all_was_tried(verdict, replies), is_confirmed=_is_confirmed(replies)
                )

    def _fields(self, left_out: frozenset[Refusable]) -> Object:
        """All of a turn but its items. A model that has not reasoned yet may do so if asked."""
        fields = probes.turn([], self._with_tool) | probes.ROOM_TO_REASON
        if Refusable.LONG_TEXT in left_out:  # Long replies would not fit either.
            fields = probes.for_its_count(fields)
        if not self._alone.items("reasoning") and Refusable.EFFORT not in left_out:
            fields["reasoning"] = {"effort": "medium"}
        return fields

    async def _open(self, ask: Ask, store: bool) -> ProbeReply:
        """The reply to the first turn. One that is refused is tried again with less in it."""

        async def send(left_out: frozenset[Refusable]) -> ProbeReply:
            items = conversation.opening(left_out, self._alone)
            return await ask(self._fields(left_out) | {"input": items, "store": store})

        refused = await send(self._left_out)
        if _is_too_long(refused):
            suspects = [Refusable.LONG_TEXT]
        elif refused.accepted is False and not refused.objects_to("store"):
            suspects = [Refusable.LATER_ROLES, Refusable.CALL]
        else:
            return refused
        reply = refused
        for left_out in (*(self._left_out | {piece} for piece in suspects), frozenset(Refusable)):
            reply = await send(left_out)
            if reply.accepted:
                self._left_out = left_out
                self._refusal = refused.problem
                break
            if reply.accepted is None and not _is_too_long(reply):
                break
        return reply

    def _follow_up(self, replies: list[ProbeReply]) -> list[Object]:
        """The next turn's new items.

        Many prompts hold reasoning only until the user's next message. So once the model has
        reasoned, the user speaks only in the third turn, and only if the second has tried that.
        """
        turn = len(replies) + 1
        has_reasoned = _has_reasoned([self._alone, *replies])
        is_tried = turn == 3 and bool(replies[0].items("reasoning"))
        results = conversation.results_for(replies[-1])
        if results:
            return results
        if has_reasoned and not is_tried and Refusable.CALL not in self._left_out:
            return conversation.call_with_result(turn)
        return conversation.question()

    async def _go_on(self, ask: Ask, body: Object, replies: list[ProbeReply]) -> ProbeReply:
        """Send a delta. In the third turn, a model that has made no call is told to make one."""
        if len(replies) != 2 or not self._with_tool or _has_called(replies):
            return await ask(body)
        if not _has_reasoned(replies):  # A small model that cannot call would write on and on.
            body = body | {"max_output_tokens": _ROOM_TO_CALL}
        return await ask(body | {"tool_choice": "required"})

    async def _of_first_refusal(
        self, ask: Ask, fields: Object, new: list[Object], first: ProbeReply, reply: ProbeReply
    ) -> Verdict[Recall]:
        """The verdict when the first delta is refused.

        A server that has lost a call refuses its result, yet answers a message in silence.
        """
        if _is_too_long(reply):
            return Verdict(None, reply.problem)
        is_about_parent = "previous" in reply.problem.lower()
        if reply.accepted is None or is_about_parent or new == conversation.question():
            return verdicts.of_failure(reply)
        answer = await ask(fields | {"input": conversation.question(), "store": False})
        if answer.problem:
            return verdicts.of_failure(answer)
        if verdicts.holds_nothing(self._alone, first, answer):
            return Verdict(Recall.LOST, f"{answer.tokens} tokens by id, {first.tokens} before")
        return Verdict(None, f"it takes a message by id, but not a result: {reply.problem}")

    def _if_all_was_tried(
        self, kept: Verdict[Recall], replies: list[ProbeReply]
    ) -> Verdict[Recall]:
        """The verdict `kept`, or an unknown one if too little was tried to be sure.

        What a server refuses in a whole request too is no loss, if it is known what that is.
        """
        only_own_calls = self._left_out == {Refusable.CALL} and _has_called(replies[:-1])
        if self._left_out - {Refusable.LATER_ROLES} and not only_own_calls:
            untried = ", ".join(piece for piece in Refusable if piece in self._left_out)
            return Verdict(None, f"it could not be tried with {untried}: {self._refusal}")
        if not verdicts.counts_long_text(self._alone, replies[0]):
            return Verdict(None, "the server's token counts do not show a long text")
        if not _has_reasoned(replies[:-1]):
            return replace(kept, evidence=f"{kept.evidence}; the model did not reason")
        return kept


def _has_called(replies: list[ProbeReply]) -> bool:
    return any(reply.items("function_call") for reply in replies)


def _has_reasoned(replies: list[ProbeReply]) -> bool:
    return any(reply.items("reasoning") for reply in replies)


def _is_too_long(reply: ProbeReply) -> bool:
    return reply.status == _TOO_LARGE or context_is_full(Failure(message=reply.problem))


def _is_confirmed(replies: list[ProbeReply]) -> bool:
    pairs = pairwise(replies)
    return all(parent.says_stored and reply.parent == parent.id for parent, reply in pairs)

"""The forms that one exchange goes through, until its upstream takes one.

    as sent ──no /responses──▶ chat ──an error that names a cure──▶ chat with a workaround
    a compaction as sent ──refused or ignored──▶ a summary ──too long──▶ of less history

Invariants:
- A form is left only while the client has nothing of its reply.
- The API changes once at most, no workaround is added twice, and there are few sizes of summary.
  So the attempts are bounded.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from responses_relay.api import items
from responses_relay.api.config import Config
from responses_relay.api.outcome import ResponsesObserver, Result
from responses_relay.dialects.base import Stack, Untranslatable
from responses_relay.dialects.chat.workarounds import suggested_by
from responses_relay.dialects.choice import Form
from responses_relay.dialects.summary import SHARES
from responses_relay.exchange.lessons import Lessons
from responses_relay.exchange.rejections import Rejection


@dataclass(frozen=True)
class Asking:
    """What the choice of a form goes by."""

    caller: bytes
    model: bytes
    """A digest."""
    config: Config
    compacts: bool
    """The request ends in a `compaction_trigger`."""
    over_http: bool


class Forms:
    def __init__(
        self, lessons: Lessons, asking: Asking, translate: Callable[[Form], Stack | None]
    ) -> None:
        """`translate` gives the request in a form, or raises `Untranslatable`."""
        config = asking.config
        self._lessons = lessons
        self._asking = asking
        self._translate = translate
        self._server = asking.caller + asking.model
        self._may_change_api = config.chat_fallback and asking.over_http and not config.chat
        is_chat_only = self._may_change_api and bool(lessons.chat_only.get(asking.caller))
        self.form = self._form_on(chat=is_chat_only or (config.chat and asking.over_http))
        self.dialects: Stack | None = None
        self.remarks: list[str] = []
        self.missing_endpoint: Rejection | None = None
        """The error from `/responses`, for as long as chat completions have done no better."""
        self._trigger_was_refused = False

    def _form_on(self, chat: bool) -> Form:
        compacts = self._asking.compacts
        if chat:
            workarounds = self._lessons.workarounds.get(self._server) or frozenset()
            return Form(chat=True, workarounds=workarounds, summary=compacts)
        return Form(summary=compacts and self._lessons.compacts.get(self._server) is False)

    def begin(self) -> Stack | None:
        """The request in its first form. Raises `Untranslatable`."""
        self.dialects = self._translate(self.form)
        return self.dialects

    @property
    def _tries_compaction(self) -> bool:
        """Whether the upstream gets a trigger, and has yet to show that it knows one."""
        if not self._asking.compacts or self.form.summary or not self._asking.config.resends:
            return False
        return not self._lessons.compacts.get(self._server)

    @property
    def needs_whole_reply(self) -> bool:
        """Whether the client must get nothing until the reply has ended."""
        return self.form.summary or self._tries_compaction

    # Each of these returns whether the exchange has moved on to another form.

    def after_rejection(self, rejection: Rejection) -> bool:
        if self.missing_endpoint and rejection.shows_endpoint:
            self._found_chat()
        if not self._asking.config.resends:
            return False
        if rejection.lacks_endpoint and self._may_change_api:
            return self._change_api(rejection)
        return any(map(self._move_to, self._cures_for(rejection)))

    def after_answer(self, observer: ResponsesObserver) -> bool:
        output = observer.output()
        if not self._tries_compaction or output is None or observer.outcome is None:
            return False
        kinds = map(items.type_of, [*output, *observer.finished_items()])
        if not items.COMPACTIONS.isdisjoint(kinds):
            self._lessons.compacts.put(self._server, True)
            return False
        if observer.outcome.result is Result.COMPLETED:
            self._lessons.compacts.put(self._server, False)
        self.remarks.append("the upstream ignored compaction_trigger")
        return self._move_to(Form(summary=True))

    def _change_api(self, rejection: Rejection) -> bool:
        self._may_change_api = False
        if self.form.chat:  # Another server now has this address.
            self._lessons.chat_only.pop(self._asking.caller)
            return self._move_to(self._form_on(chat=False))
        if not self._move_to(self._form_on(chat=True)):
            return False
        self.missing_endpoint = rejection
        self.remarks.append(f"/responses answered {rejection.status}")
        return True

    def _cures_for(self, rejection: Rejection) -> Iterator[Form]:
        form = self.form
        if form.chat and not rejection.is_full_context:
            for workaround in suggested_by(rejection.status or 400, rejection.body):
                if workaround not in form.workarounds:
                    yield replace(form, workarounds=form.workarounds | {workaround})
        if form.summary and rejection.may_be_of_size and form.overflows + 1 < len(SHARES):
            yield replace(form, overflows=form.overflows + 1)
        if self._tries_compaction and self._gives_up_on_trigger(rejection):
            self.remarks.append("the upstream refused compaction_trigger")
            yield Form(summary=True)

    def _gives_up_on_trigger(self, rejection: Rejection) -> bool:
        """An upstream that compacts has errors too, and those must not cost it its compaction."""
        if rejection.may_be_of_size:
            return True
        if rejection.may_be_of_trigger:
            self._trigger_was_refused = True
            return True
        if not rejection.is_servers_fault:
            return False
        if self._lessons.failed_compactions.pop(self._server):
            return True
        self._lessons.failed_compactions.put(self._server, True)  # The client will retry.
        return False

    def _move_to(self, form: Form) -> bool:
        try:
            dialects = self._translate(form)
        except Untranslatable as refusal:
            self.remarks.append(f"not resent: {refusal.error.message}")
            return False
        is_workaround = self.form.chat and form.chat and form.overflows == self.form.overflows
        if is_workaround and _body_of(dialects) == _body_of(self.dialects):
            return False
        if is_workaround:
            self._found_chat()
        self.form = form
        self.dialects = dialects
        return True

    def _found_chat(self) -> None:
        if self.missing_endpoint:
            self.missing_endpoint = None
            self._lessons.chat_only.put(self._asking.caller, True)

    def conclude(self, began: bool, answered: bool) -> None:
        """Remember what worked. `began` if the reply had any event."""
        if began or answered:
            self._found_chat()
        if self.missing_endpoint:
            self.remarks.append("the client got that error")
        if answered and self.form.workarounds:
            known = self._lessons.workarounds.get(self._server) or frozenset()
            self._lessons.workarounds.put(self._server, known | self.form.workarounds)
        if answered and self._trigger_was_refused:
            self._lessons.compacts.put(self._server, False)


def _body_of(dialects: Stack | None) -> bytes | None:
    if dialects and dialects.outgoing:
        return dialects.outgoing.body
    return None

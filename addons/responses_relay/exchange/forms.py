"""The forms that one exchange goes through, until its upstream takes one.

    as sent ──no /responses, or none for its kinds of tool──▶ chat
    chat ──an error that names a cure──▶ a workaround or a substitute
    a compaction as sent ──refused by name, or ignored──▶ a summary ──too long──▶ of less history

Invariants:
- A form is left only while the client has nothing of its reply.
- A form that offers a tool which acts is left only if it is certain that it did not run.
- The API changes once at most, no workaround or substitute is added twice, and there are few sizes
  of summary. So the attempts are bounded.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from responses_relay.api import items
from responses_relay.api.errors import ApiError
from responses_relay.api.item_types import COMPACTIONS
from responses_relay.api.jsontext import Object
from responses_relay.api.observers import ResponsesObserver
from responses_relay.api.outcome import Result
from responses_relay.api.request import Request
from responses_relay.config.values import Config
from responses_relay.dialects.base import Stack, Untranslatable
from responses_relay.dialects.chat import substitutes, workarounds
from responses_relay.dialects.choice import Form
from responses_relay.dialects.summary import SHARES
from responses_relay.exchange import busy, newer_tools
from responses_relay.exchange.known_servers import KnownServers
from responses_relay.exchange.rejections import Rejection

NOT_RESENT = "not resent: "
"""It opens the remark that says why the request could not take the form that it needs."""
FIRST_ERROR = "the client got that error: "
"""It opens the remark that quotes `/responses`, where the record's outcome is the error of chat."""


@dataclass(frozen=True)
class Circumstances:
    """What the choice of a form goes by."""

    server: bytes
    """The caller and the model, as `server_of` gives them."""
    now: float
    config: Config
    request: Request
    over_http: bool


class Forms:
    def __init__(
        self,
        known_servers: KnownServers,
        circumstances: Circumstances,
        translate: Callable[[Form], Stack | None],
    ) -> None:
        """`translate` gives the request in a form, or raises `Untranslatable`."""
        config = circumstances.config
        self._known_servers = known_servers
        self._circumstances = circumstances
        self._translate = translate
        self._server = circumstances.server
        self._may_change_api = config.chat_fallback and circumstances.over_http and not config.chat
        self._chat_only = known_servers.chat_only.get(self._server)
        self._compacts = circumstances.request.asks_for_compaction
        self._has_refused_tools = bool(
            self._chat_only
            and self._chat_only.is_for_tools
            and newer_tools.are_in(circumstances.request)
        )
        """The request has kinds of tool for which this model has gone by chat before."""
        skips_responses = self._may_change_api and self._is_pausing()
        self.form = self._form_on(chat=skips_responses or (config.chat and circumstances.over_http))
        self.dialects: Stack | None = None
        self.remarks: list[str] = []
        self.missing_endpoint: Rejection | None = None
        """The error from `/responses`, for as long as chat completions have done no better."""
        self.refusal: ApiError | None = None
        """Why a server that has only chat cannot serve the request. It replaces that error."""
        self._trigger_was_refused = False
        self._was_turned_away = False
        self._tools_were_refused = False

    def _is_pausing(self) -> bool:
        """Whether `/responses` would not take such a request, and it is too soon to try again."""
        known = self._chat_only
        if known is None or self._circumstances.now >= known.until:
            return False
        if known.is_for_tools:
            return self._has_refused_tools
        return self._server not in self._known_servers.served

    def _form_on(self, chat: bool) -> Form:
        if not chat:
            lacks_compaction = self._known_servers.compacts.get(self._server) is False
            return Form(summary=self._compacts and lacks_compaction)
        return Form(
            chat=True,
            workarounds=self._known_servers.workarounds.get(self._server) or frozenset(),
            substitutes=self._known_servers.substitutes.get(self._server) or (),
            summary=self._compacts,
        )

    def begin(self) -> Stack | None:
        """The request in its first form. Raises `Untranslatable`."""
        try:
            self.dialects = self._translate(self.form)
        except Untranslatable:
            if not (self.form.chat and self._may_change_api):
                raise
            self.form = self._form_on(chat=False)  # `/responses` may be back.
            self.dialects = self._translate(self.form)
        return self.dialects

    @property
    def _settings(self) -> Object:
        return self.dialects.outgoing.settings if self.dialects and self.dialects.outgoing else {}

    @property
    def _may_act(self) -> bool:
        """Whether the server may run a tool that acts. By chat, the client runs every tool."""
        return self._circumstances.request.offers_acting_tool and not self.form.chat

    @property
    def _tries_compaction(self) -> bool:
        """Whether the upstream gets a trigger, and has yet to show that it knows one."""
        if not self._compacts or self.form.summary or not self._circumstances.config.resends:
            return False
        return not self._known_servers.compacts.get(self._server)

    @property
    def needs_whole_reply(self) -> bool:
        """Whether the client must get nothing until the reply has ended."""
        return self.form.summary or self._tries_compaction

    @property
    def may_fall_back(self) -> bool:
        """Whether an error from `/responses` could still send the request to chat."""
        if self.form.chat or not (self._may_change_api and self._circumstances.config.resends):
            return False
        # A job that has gone by chat must go on, though a request with no tools was served since.
        return self._has_refused_tools or self._server not in self._known_servers.served

    # Each of these returns whether the exchange has moved on to another form.

    def after_rejection(self, rejection: Rejection) -> bool:
        if self.missing_endpoint and self._helps_more(rejection):
            self._found_chat()
        if not self._circumstances.config.resends:
            return False
        may_have_acted = self._may_act and not rejection.came_before_running
        if self._tries_compaction and rejection.refuses_trigger:
            self.remarks.append("the upstream refused compaction_trigger")
            self._trigger_was_refused = True
            return self._summarise(may_have_acted)
        if may_have_acted:
            return False
        if self.form.chat and self._may_change_api and rejection.lacks_endpoint:
            return self._leave_chat()
        if self.may_fall_back and not rejection.was_accepted and self._fall_back(rejection):
            return True
        return any(map(self._move_to, self._cures_for(rejection)))

    def after_opening_error(self, rejection: Rejection) -> bool:
        """For an error that is the first event of a chat stream."""
        if self.after_rejection(rejection):
            return True
        if not self._first_error_stops_client or busy.is_busy(rejection.failure, None):
            return False
        # A client would try again and again after a failure in a stream. `/responses` stops it.
        self.remarks.append(f"chat failed too: {rejection.failure.message}")
        self.missing_endpoint = None
        return self._move_to(self._form_on(chat=False))

    def after_answer(self, observer: ResponsesObserver) -> bool:
        output = observer.output()
        if not self._tries_compaction or output is None or observer.outcome is None:
            return False
        kinds = set(map(items.type_of, [*output, *observer.finished_items()]))
        if not COMPACTIONS.isdisjoint(kinds):
            self._known_servers.compacts.put(self._server, True)
            return False
        if observer.outcome.result is Result.COMPLETED:
            self._known_servers.compacts.put(self._server, False)
        elif "message" not in kinds:  # A limit may have cut a true compaction short.
            return False
        self.remarks.append("the upstream ignored compaction_trigger")
        return self._summarise(may_have_acted=self._may_act)

    def _summarise(self, may_have_acted: bool) -> bool:
        if not may_have_acted:
            return self._move_to(Form(summary=True))
        # The client's own retry goes as a summary request, which offers no tools.
        self._known_servers.compacts.put(self._server, False)
        self.remarks.append(f"{NOT_RESENT}a tool of the server's may have run.")
        return False

    def _leave_chat(self) -> bool:
        """Go back to `/responses`, since a server with no chat endpoint has taken this address."""
        self._may_change_api = False
        self._known_servers.chat_only.pop(self._server)
        return self._move_to(self._form_on(chat=False))

    def _fall_back(self, rejection: Rejection) -> bool:
        for_tools = rejection.refuses_newer_tools(self._circumstances.request)
        is_missing = rejection.lacks_endpoint or rejection.says_api_is_missing
        if not (for_tools or (is_missing and self._server not in self._known_servers.served)):
            return False
        self._may_change_api = False
        self._was_turned_away = True
        self._tools_were_refused = for_tools
        is_known = self._chat_only is not None and self._chat_only.is_for_tools == for_tools
        form = self._form_on(chat=True)
        try:
            self.dialects = self._translate(form)
        except Untranslatable as refusal:
            self.remarks.append(NOT_RESENT + refusal.error.message)
            self.refusal = refusal.error if is_known and not for_tools else None
            return False
        self.form = form
        self.missing_endpoint = rejection
        answer = "an error" if rejection.is_in_stream else rejection.status
        cause = " to a kind of tool" if for_tools else ""
        self.remarks.append(f"/responses answered {answer}{cause}")
        if is_known:
            self._found_chat()
        return True

    def _cures_for(self, rejection: Rejection) -> Iterator[Form]:
        form = self.form
        if form.chat:
            words = rejection.refusal
            for workaround in workarounds.suggested_by(words):
                if workaround not in form.workarounds:
                    yield replace(form, workarounds=form.workarounds | {workaround})
            for substitute in substitutes.suggested_by(words, self._settings, form.substitutes):
                if substitute not in form.substitutes:
                    yield replace(form, substitutes=(*form.substitutes, substitute))
        if form.summary and rejection.may_be_of_size and form.overflows + 1 < len(SHARES):
            yield replace(form, overflows=form.overflows + 1)

    def _move_to(self, form: Form) -> bool:
        try:
            dialects = self._translate(form)
        except Untranslatable as refusal:
            self.remarks.append(NOT_RESENT + refusal.error.message)
            return False
        is_cure = self.form.chat and form.chat and form.overflows == self.form.overflows
        if is_cure and _body_of(dialects) == _body_of(self.dialects):
            return False
        self.form = form
        self.dialects = dialects
        return True

    @property
    def _first_error_stops_client(self) -> bool:
        """Whether `/responses` has read the request and refused it, and chat has done no better."""
        first = self.missing_endpoint
        return first is not None and (self._tools_were_refused or first.status in (400, 422))

    def _helps_more(self, rejection: Rejection) -> bool:
        """Whether the client is to get this error of chat's, and not the first.

        It must be one that only a chat endpoint which has read the request could give. But if
        `/responses` has read the request too, the client must be able to act on it.
        """
        if self._first_error_stops_client:
            return rejection.status == 429 or rejection.is_full_context
        words = rejection.refusal
        names_a_part = workarounds.suggested_by(words)
        names_a_setting = substitutes.field_named_in(words, self._settings)
        return bool(rejection.shows_endpoint or names_a_part or names_a_setting)

    def _found_chat(self) -> None:
        if self.missing_endpoint:
            self.missing_endpoint = None
            self._known_servers.note_chat_only(
                self._server, self._chat_only, self._circumstances.now, self._tools_were_refused
            )

    def conclude(self, began: bool, answered: bool) -> None:
        """Remember what worked. `began` if the reply had any event."""
        if began or answered:
            self._found_chat()
        if self.missing_endpoint:
            self.remarks.append(FIRST_ERROR + self.missing_endpoint.failure.message)
        if answered and self.form.chat:
            self._remember_cures()
        has_begun = began and self._circumstances.over_http and not self._was_turned_away
        if not self.form.chat and (answered or has_begun):
            self._known_servers.served.put(self._server, True)
        if answered and self._has_refused_tools and not self.form.chat:
            self._known_servers.chat_only.pop(self._server)
        if answered and self._trigger_was_refused:
            self._known_servers.compacts.put(self._server, False)

    def _remember_cures(self) -> None:
        assert self.dialects and self.dialects.outgoing
        if self.form.workarounds:
            known = self._known_servers.workarounds.get(self._server) or frozenset()
            needed = (known | self.form.workarounds) - self.dialects.outgoing.ruled_out
            self._known_servers.workarounds.put(self._server, needed)
        taken = substitutes.in_force(self.form.substitutes, self._settings)
        if taken:
            self._known_servers.note_substitutes(self._server, tuple(taken.values()))


def _body_of(dialects: Stack | None) -> bytes | None:
    if dialects and dialects.outgoing:
        return dialects.outgoing.body
    return None

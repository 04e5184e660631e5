"""What one exchange's reply is made to say about storage, and what the relay keeps of it."""

from responses_relay.core.config import Policy
from responses_relay.core.reply.observer import ResponsesObserver
from responses_relay.core.reply.outcome import Result
from responses_relay.core.storage.kept import Answered, Expansion
from responses_relay.core.wire import jsontext
from responses_relay.core.wire.jsontext import dumps, string_at


class Storage:
    def __init__(self, policy: Policy, expansion: Expansion | None = None) -> None:
        self.policy = policy
        self._expansion = expansion
        self._kept = bool(expansion and expansion.keep)
        # While the state is down, no event may say that the response is kept until it is.
        self._in_doubt = bool(expansion and expansion.state_down)
        self._new_id: str | None = None

    @property
    def kept(self) -> bool | None:
        """Under `local`, whether the relay keeps the response."""
        return self._kept if self._expansion else None

    def answered(self, observer: ResponsesObserver) -> Answered | None:
        """What there is to keep, now that the reply has its outcome."""
        name, outcome = string_at(observer.response, "id"), observer.outcome
        good = outcome and outcome.result in (Result.COMPLETED, Result.INCOMPLETE)
        if self._expansion and self._kept and good and name and observer.output() is not None:
            self._kept = False  # Until `kept_as` says otherwise.
            finished = observer.finished_items()
            return Answered(self._expansion, name, observer.raw_response(), finished)
        self._kept = False
        return None

    def kept_as(self, name: str | None) -> None:
        """The id differs from the upstream's if that one was taken."""
        self._kept, self._in_doubt, self._new_id = name is not None, False, name

    def shown(self, data: bytes, in_event: bool) -> bytes:
        """A response object, or an event with one, as the client is to get it."""
        if self.policy is Policy.CLIENT:
            return data
        stored = self.policy is Policy.ALWAYS or (self._kept and not self._in_doubt)
        changes = {"store": dumps(stored)}
        if self._expansion and self._expansion.previous_id:
            changes["previous_response_id"] = self._expansion.previous_id
        try:
            event = jsontext.scan(data)
            response = jsontext.scan(event.raw("response") or b"") if in_event else event
        except jsontext.Unparsable:
            return data
        if self._new_id and (own := response.find("id")) and own.value != self._new_id:
            changes["id"] = dumps(self._new_id)
        edited = response.edit(changes)
        return event.edit({"response": edited}) if in_event else edited

"""The dialect that puts the request and the reply together."""

from responses_relay.api import jsontext
from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import Object
from responses_relay.api.outcome import Served, Usage
from responses_relay.config.values import Config
from responses_relay.dialects.base import Dialect, Outgoing, Reply, Untranslatable, cannot_translate
from responses_relay.dialects.chat import failures, histories, request
from responses_relay.dialects.chat.reply import Translator
from responses_relay.dialects.chat.response import new_response
from responses_relay.dialects.chat.substitutes import Substitutes
from responses_relay.dialects.chat.values import encode
from responses_relay.dialects.chat.workarounds import Workaround

_STATUSES = {failures.CONTEXT_FULL: 400, "rate_limit_exceeded": 429}


class Chat(Dialect):
    name = "chat completions"
    _streams: bool
    _translator: Translator

    def __init__(
        self,
        config: Config,
        name: str,
        now: int,
        read: histories.ReadHistory = histories.read,
        workarounds: frozenset[Workaround] = frozenset(),
        substitutes: Substitutes = (),
    ) -> None:
        self._config = config
        self._name = name
        self._now = now
        self._read = read
        self._workarounds = workarounds
        self._substitutes = substitutes

    @property
    def usage(self) -> Usage:
        return self._translator.counts.read()

    @property
    def served(self) -> Served:
        return self._translator.counts.served

    def request(self, outgoing: Outgoing) -> Outgoing:
        changes = jsontext.loads(self._config.chat_body or b"{}")
        if self._config.store.fails_closed and changes.get("store"):
            changes["store"] = False
        try:
            fields, conversation = self._read(outgoing.body, self._workarounds)
            request.check(fields)
            ruled_out = self._workarounds & conversation.ruled_out
            if ruled_out:  # The user must get the server's error, or an answer about the image.
                _, conversation = self._read(outgoing.body, self._workarounds - ruled_out)
            chat = request.translate(fields, conversation, changes, self._substitutes)
            started = new_response(fields, self._name, self._now)
            self._translator = Translator(started, conversation.tools, self._config)
        except RecursionError:
            raise self._unreadable("nested too deeply") from None
        except jsontext.Unparsable as error:
            raise self._unreadable(str(error)) from None
        self._streams = fields.get("stream", False)
        return Outgoing(
            _chat_target(outgoing.target),
            chat.body,
            remarks=chat.remarks,
            hosted=tuple(conversation.tools.hosted),
            warnings=chat.warnings,
            has_notes=chat.has_notes,
            settings=chat.settings,
            ruled_out=ruled_out,
        )

    def _unreadable(self, problem: str) -> Untranslatable:
        return Untranslatable(None, cannot_translate(self.name, problem), "invalid_json")

    def stream(self) -> Translator | None:
        if not self._streams:
            return None
        return self._translator

    def reply(self, reply: Reply) -> Reply:
        if reply.status >= 300:
            return _http_error(reply)
        body = reply.body or b""
        translator = self._translator
        if body.lstrip().startswith((b"{", b"[")):
            events = translator.whole(body)
        elif reply.streamed or body.lstrip().startswith((b"data:", b":")):
            events = translator.feed(body) + translator.end(clean=True)
        else:
            return _bad_gateway("The upstream's reply is not a chat completion.")
        if self._streams:
            return Reply(200, events, streamed=True)
        return _json_reply(translator.writer.response)


def _chat_target(target: str) -> str:
    path, mark, query = target.partition("?")
    base = path.rstrip("/").rpartition("/")[0]
    return f"{base}/chat/completions{mark}{query}"


def _json_reply(response: Object) -> Reply:
    if response["status"] == "in_progress":
        return _bad_gateway("The upstream's reply was cut short.")
    error = response["error"]
    if error:
        status = _STATUSES.get(error["code"], 502)
        kind = error.get("type", "api_error")
        return _error(ApiError(status, error["message"], error["code"], kind))
    return Reply(200, encode(response))


def _http_error(reply: Reply) -> Reply:
    """A chat server's error as it is, or as a 400 if it tells of a full context.

    Clients stop at once only for a 400, and some servers call a full context a 500.
    """
    failure = failures.read(reply.body or b"")
    if reply.status != 429 and failures.context_is_full(failure):
        return _error(ApiError(400, failure.message, failures.CONTEXT_FULL, param="input"))
    return reply


def _bad_gateway(message: str) -> Reply:
    return _error(ApiError(502, message, "bad_gateway", "api_error"))


def _error(error: ApiError) -> Reply:
    return Reply(error.status, error.body())

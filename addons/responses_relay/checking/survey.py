"""Which probes `check` sends, and in what order: the ones that matter most come first."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from responses_relay.api.config import Api
from responses_relay.api.jsontext import Object
from responses_relay.api.text import some_of
from responses_relay.checking import probes, verdicts
from responses_relay.checking.client import PATHS, ProbeClient
from responses_relay.checking.findings import Findings
from responses_relay.checking.models import ListedModel, named, window_of
from responses_relay.checking.replies import ProbeReply
from responses_relay.checking.verdicts import Chain, Recall, ToolFate, Verdict

type _Ask = Callable[[Object], Awaitable[ProbeReply]]

_MOST_NAMES = 5
# LiteLLM answers a wrong key with 400, and a missing one with 500.
_SUSPECTS = "check the URL, which often ends in /v1, and the key in OPENAI_API_KEY"
_NO_ENDPOINT = (200, 404, 405, 501)


class CannotCheck(Exception):
    """The URL, the key or the model is wrong. Its text is one line."""


class Survey:
    """`say` is told that tokens will be spent, and of what a check that fails leaves behind."""

    def __init__(self, client: ProbeClient, say: Callable[[str], None]) -> None:
        self._client = client
        self._say = say
        self._models: list[ListedModel] = []
        self._notes: list[str] = []
        self._replies: list[ProbeReply] = []
        self._plain: dict[Api, ProbeReply] = {}
        self._with_tool: dict[Api, ProbeReply] = {}

    async def findings(self, model: str | None) -> Findings:
        """Raises `CannotCheck`."""
        try:
            await self._choose_model(model)
            self._say(
                f"this spends tokens: a few small requests to {self._client.shown(self._name)} "
                f"at {self._client.shown_url}. What it stores there, it deletes."
            )
            await self._find_apis()
            found = await self._probe()
        except BaseException:
            for sentence in await self._client.close():
                self._say(sentence)
            raise
        left = await self._client.close()
        return replace(found, requests=self._client.requests, notes=self._notes + left)

    @property
    def _name(self) -> str:
        return self._client.model

    async def _choose_model(self, given: str | None) -> None:
        client = self._client
        reply = await self._list_models()
        # OpenAI has keys that may use a model, yet lack the scope to list them.
        if reply.status == 401 and "scope" not in reply.problem:
            raise self._bad_key(reply)
        if reply.status is None and reply.problem and not (given and client.has_timed_out):
            raise CannotCheck(f"cannot reach {client.shown_url}: {reply.problem}")
        if given:
            client.model = given
        elif len(self._models) == 1:
            client.model = self._models[0].name
        elif self._models:
            raise CannotCheck(f"choose a model with --model; {self._offer()}")
        elif reply.status == 403:
            raise self._bad_key(reply)
        else:
            raise CannotCheck(
                f"{client.shown_url}/models lists no model ({reply.problem or 'it is empty'}); "
                f"{_SUSPECTS}, or name one with --model"
            )

    async def _list_models(self) -> ProbeReply:
        client = self._client
        typed = client.base
        reply, models = await client.models()
        if reply.status in _NO_ENDPOINT and not typed.path.endswith("/v1"):
            client.base = typed._replace(path=f"{typed.path}/v1")
            second, models = await client.models()
            if second.accepted or second.status == 401:
                self._notes.append(f"The base URL to use is {client.shown_url}, with /v1.")
                reply = second
            else:
                client.base = typed
        self._models = models or []
        return reply

    def _offer(self) -> str:
        names = some_of([model.name for model in self._models], _MOST_NAMES)
        return f"the server lists {self._client.shown(names)}"

    def _bad_key(self, reply: ProbeReply) -> CannotCheck:
        if self._client.has_key:
            return CannotCheck(f"the server refuses the key in OPENAI_API_KEY ({reply.problem})")
        return CannotCheck(f"the server wants a key; put it in OPENAI_API_KEY ({reply.problem})")

    async def _find_apis(self) -> None:
        for api in PATHS:
            self._plain[api] = await self._ask(api, probes.question(api))
        is_unlisted = bool(self._models) and not named(self._models, self._name)
        if not any(reply.accepted for reply in self._plain.values()):
            raise self._why_no_answer(is_unlisted)
        if is_unlisted:
            self._notes.append(f"It answered to a name that is not in its list; {self._offer()}.")

    def _why_no_answer(self, is_unlisted: bool) -> CannotCheck:
        name = self._client.shown(self._name)
        replies = list(self._plain.values())
        # One of the two may just be missing, and then the other says what is wrong.
        reply = max(
            replies, key=lambda each: (each.status not in _NO_ENDPOINT, name in each.problem)
        )
        if reply.status == 401 or (reply.status == 403 and not is_unlisted):
            return self._bad_key(reply)
        if is_unlisted and reply.accepted is False:
            return CannotCheck(f"no model {name} ({reply.problem}); {self._offer()}")
        url = self._client.shown_url
        problem = f"neither API at {url} answers for the model {name} ({reply.problem})"
        if self._models:
            return CannotCheck(problem)
        return CannotCheck(f"{problem}; {_SUSPECTS}")

    async def _probe(self) -> Findings:
        history = Verdict[Recall](None, "it needs the Responses API")
        socket_history = history
        tools_by_chat = None
        if self._plain[Api.RESPONSES].accepted:
            kinds = {"function": await self._function_tool(Api.RESPONSES)}
            history = await self._history(partial(self._ask, Api.RESPONSES), store=True)
            socket_history = await self._socket_history()
            if kinds["function"].value is ToolFate.REACHES:
                kinds |= await self._other_tools()
            fates = {verdict.value for verdict in kinds.values()}
            if fates & {ToolFate.DROPPED, ToolFate.REFUSED} and self._plain[Api.CHAT].accepted:
                tools_by_chat = await self._function_tool(Api.CHAT)
        else:
            kinds = {"function": await self._function_tool(Api.CHAT)}
        return Findings(
            url=self._client.shown_url,
            model=self._client.shown(self._name),
            responses=self._has(Api.RESPONSES),
            chat=self._has(Api.CHAT),
            tool_kinds=kinds,
            tools_by_chat=tools_by_chat,
            cached_tokens=any(reply.usage.cached is not None for reply in self._replies),
            context_window=window_of(self._models, self._name),
            history=history,
            socket_history=socket_history,
            requests=0,
            notes=[],
        )

    def _has(self, api: Api) -> Verdict[bool]:
        return Verdict(self._plain[api].accepted, self._plain[api].problem)

    async def _ask(self, api: Api, body: Object) -> ProbeReply:
        reply = await self._client.ask(api, body)
        self._replies.append(reply)
        return reply

    async def _function_tool(self, api: Api) -> Verdict[ToolFate]:
        plain = self._plain[api]
        offered = await self._ask(api, probes.question(api, with_tool=True))
        self._with_tool[api] = offered
        verdict = verdicts.of_tool(plain, offered, counts_text=False)
        if verdict.value or not (offered.tokens and plain.tokens):
            return verdict
        # A count that has not grown proves nothing, unless a longer prompt makes it grow.
        padded = await self._ask(api, probes.question(api, padded=True))
        return verdicts.of_tool(plain, offered, verdicts.has_grown(plain, padded))

    async def _other_tools(self) -> dict[str, Verdict[ToolFate]]:
        kinds = {}
        before = self._with_tool[Api.RESPONSES]
        for kind, tool in probes.OTHER_TOOLS.items():
            body = probes.question(Api.RESPONSES) | {"tools": [probes.FUNCTION_TOOL, tool]}
            offered = await self._ask(Api.RESPONSES, body)
            kinds[kind] = verdicts.of_tool(before, offered, counts_text=True)
        return kinds

    async def _socket_history(self) -> Verdict[Recall]:
        async with self._client.socket() as socket:
            if isinstance(socket, ProbeReply):
                return Verdict(None, f"no socket was opened: {socket.problem}")
            ask = partial(self._client.ask, Api.RESPONSES, socket=socket)
            return await self._history(ask, store=False)

    async def _history(self, ask: _Ask, store: bool) -> Verdict[Recall]:
        alone = self._with_tool[Api.RESPONSES]
        with_tool = bool(alone.accepted)
        opening = probes.opening(with_tool)
        parent = await ask(opening | {"store": store})
        if with_tool and parent.accepted is False and not parent.objects_to("store"):
            # It may take no call that its own model has not made.
            with_tool = False
            opening = probes.opening(with_tool)
            parent = await ask(opening | {"store": store})
        if not with_tool:
            alone = self._plain[Api.RESPONSES]
        if parent.problem:
            return verdicts.of_failure(parent)
        if not parent.id:
            return Verdict(Recall.REFUSED, "its responses have no id")
        new = probes.follow_up(parent)
        delta = await ask(probes.delta(parent.id, new, with_tool))
        blames_parent = "previous" in delta.problem.lower()
        if delta.accepted is False and parent.items("function_call") and not blames_parent:
            # A server that has lost the call refuses its output, yet answers a message in silence.
            message = await ask(probes.delta(parent.id, probes.bare_question(), with_tool))
            verdict = verdicts.of_history(Chain(alone, parent, message, whole=ProbeReply()))
            if verdict.value is Recall.LOST:
                return verdict
        if delta.problem:
            return verdicts.of_failure(delta)
        whole = await ask(probes.turn([*opening["input"], *parent.output, *new], with_tool))
        return verdicts.of_history(Chain(alone, parent, delta, whole))

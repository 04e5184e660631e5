"""Which probes `check` sends, and in what order: the ones that matter most come first."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from responses_relay.api.endpoints import Api
from responses_relay.api.jsontext import Object
from responses_relay.checking import losses, probes, verdicts
from responses_relay.checking.client import PATHS, ProbeClient
from responses_relay.checking.findings import Findings, Way
from responses_relay.checking.history import HistoryProbe, HistoryTrial
from responses_relay.checking.models import (
    RAISE_ON_OLLAMA,
    TOO_SMALL_FOR_CODEX,
    ListedModel,
    named,
    ollama_api,
    window_of,
)
from responses_relay.checking.replies import ProbeReply
from responses_relay.checking.verdicts import Recall, ToolFate, Verdict
from responses_relay.config import delta_hosts
from responses_relay.support.text import some_of

_MOST_NAMES = 5
# LiteLLM answers a wrong key with 400, and a missing one with 500.
_SUSPECTS = "check the URL, which often ends in /v1, and the key in OPENAI_API_KEY"
_NO_ENDPOINT = (200, 404, 405, 501)


class CannotCheck(Exception):
    """The URL, the key or the model is wrong. Its text is one line."""


class Survey:
    """One check of a server.

    `say` is told that tokens will be spent, and of what a check that fails leaves behind.
    """

    def __init__(self, client: ProbeClient, say: Callable[[str], None]) -> None:
        self._client = client
        self._say = say
        self._models: list[ListedModel] = []
        self._notes: list[str] = []
        self._replies: list[ProbeReply] = []
        self._plain: dict[Api, ProbeReply] = {}
        self._with_tool: dict[tuple[Api, str], ProbeReply] = {}
        """The reply to each API's question with a tool of each kind."""
        self._losses: dict[int, str] = {}
        """What was lost, by its count of tokens. Both ways often lose the same."""

    async def findings(self, model: str | None) -> Findings:
        """Send the probes, and delete what they stored. Raises `CannotCheck`."""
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
        over_http = on_socket = Way(Verdict(None, "it needs the Responses API"))
        tools_by_chat = None
        if self._plain[Api.RESPONSES].accepted:
            kinds = {"function": await self._function_tool(Api.RESPONSES)}
            probe = self._history_probe()
            http_trial = await probe.trial(partial(self._ask, Api.RESPONSES), store=True)
            socket_trial = await self._socket_trial(probe)
            if kinds["function"].value is ToolFate.REACHES:
                kinds |= await self._other_tools()
            tools_by_chat = await self._tools_by_chat(kinds)
            over_http = await self._way(http_trial)
            on_socket = await self._way(socket_trial)
            for kind in reversed(kinds):
                kinds[kind] = await self._confirmed(Api.RESPONSES, kind, kinds[kind])
                tools_by_chat = tools_by_chat or await self._tools_by_chat(kinds)
            if tools_by_chat:
                tools_by_chat = await self._confirmed(Api.CHAT, "function", tools_by_chat)
        else:
            by_chat = await self._function_tool(Api.CHAT)
            kinds = {"function": await self._confirmed(Api.CHAT, "function", by_chat)}
        return Findings(
            url=self._client.shown_url,
            model=self._client.shown(self._name),
            responses=self._has(Api.RESPONSES),
            chat=self._has(Api.CHAT),
            tool_kinds=kinds,
            tools_by_chat=tools_by_chat,
            cached_tokens=any(reply.usage.cached is not None for reply in self._replies),
            context_window=await self._window(),
            over_http=over_http,
            on_socket=on_socket,
            is_openais=self._is_openais,
            entry=self._entry(),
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
        body = probes.offering(api, "function")
        if plain.items("reasoning"):  # This reply's reasoning will be sent back in the history.
            body |= probes.ROOM_TO_REASON
        offered = await self._ask(api, body)
        self._with_tool[api, "function"] = offered
        verdict = verdicts.of_tool(plain, offered, counts_text=False)
        if verdict.value or not (offered.tokens and plain.tokens):
            return verdict
        # A count that has not grown proves nothing, unless a longer prompt makes it grow.
        padded = await self._ask(api, probes.question(api, padded=True))
        return verdicts.of_tool(plain, offered, verdicts.has_grown(plain, padded))

    async def _other_tools(self) -> dict[str, Verdict[ToolFate]]:
        kinds = {}
        before = self._with_tool[Api.RESPONSES, "function"]
        for kind in probes.OTHER_KINDS:
            offered = await self._ask(Api.RESPONSES, probes.offering(Api.RESPONSES, kind))
            kinds[kind] = verdicts.of_tool(before, offered, counts_text=True)
            self._with_tool[Api.RESPONSES, kind] = offered
        return kinds

    async def _tools_by_chat(self, kinds: dict[str, Verdict[ToolFate]]) -> Verdict[ToolFate] | None:
        fates = {verdict.value for verdict in kinds.values()}
        if fates & {ToolFate.DROPPED, ToolFate.REFUSED} and self._plain[Api.CHAT].accepted:
            return await self._function_tool(Api.CHAT)
        return None

    async def _confirmed(
        self, api: Api, kind: str, verdict: Verdict[ToolFate]
    ) -> Verdict[ToolFate]:
        """A tool that has raised the count is offered again with a description of one word.

        With no request left for that, the verdict stands.
        """
        if verdict.value is not ToolFate.REACHES:
            return verdict
        brief = await self._ask(api, probes.offering(api, kind, description="Tides."))
        if not brief.tokens:
            return verdict
        return verdicts.of_description(self._with_tool[api, kind], brief)

    async def _window(self) -> int | None:
        """The model's window. Ollama gives it only for a model in memory, as this one is by now."""
        window = window_of(self._models, self._name)
        api = ollama_api(self._client.base.path)
        if window or api is None or self._is_openais:
            return window
        _, loaded = await self._client.models(f"{api}/ps")
        model = named(loaded or [], self._name)
        window = model.window if model else None
        if window and window < TOO_SMALL_FOR_CODEX:
            self._notes.append(
                f"Ollama cuts a prompt to its window of {window:,} tokens, and gives no error. "
                f"{RAISE_ON_OLLAMA}"
            )
        return window

    @property
    def _is_openais(self) -> bool:
        return delta_hosts.is_openais(self._client.base.hostname or "")

    def _history_probe(self) -> HistoryProbe:
        offered = self._with_tool[Api.RESPONSES, "function"]
        alone = offered if offered.accepted else self._plain[Api.RESPONSES]
        return HistoryProbe(partial(self._ask, Api.RESPONSES), alone, bool(offered.accepted))

    async def _socket_trial(self, probe: HistoryProbe) -> HistoryTrial:
        async with self._client.socket() as socket:
            if isinstance(socket, ProbeReply):
                verdict = Verdict[Recall](None, f"no socket was opened: {socket.problem}")
                return HistoryTrial(verdict, is_closed=socket.accepted is False)
            ask = partial(self._client.ask, Api.RESPONSES, socket=socket)
            return await probe.trial(ask, store=False)

    async def _way(self, trial: HistoryTrial) -> Way:
        """The trial's result. Naming a loss takes whatever requests are left."""
        way = Way(trial.verdict, trial.is_closed, trial.is_confirmed)
        comparison = trial.comparison
        if trial.verdict.value is not Recall.PARTIAL or comparison is None:
            return way
        if comparison.missing not in self._losses:
            ask = partial(self._ask, Api.RESPONSES)
            self._losses[comparison.missing] = await losses.name_loss(comparison, ask)
        return replace(way, loss=self._losses[comparison.missing])

    def _entry(self) -> str | None:
        """The entry of `relay_delta_hosts` for just this model. None if its name fits in none."""
        url = self._client.shown_url
        entry = delta_hosts.entry_for(url, self._name)
        if self._client.shown(self._name) != self._name:
            return None
        with suppress(ValueError):
            if delta_hosts.parse([entry]) == (delta_hosts.DeltaHost.at(url, self._name),):
                return entry
        return None

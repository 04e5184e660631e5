"""The two phases before anything is sent. Each returns what the next one needs.

    read → Exchange → admit → Admitted → (attempt.py) Attempt → Record

A request that must not go upstream is `Admitted` too, with a `refusal` and nothing else.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from responses_relay.api import endpoints, items
from responses_relay.api.caller import Caller
from responses_relay.api.coding import Body
from responses_relay.api.endpoints import Api
from responses_relay.api.errors import ApiError
from responses_relay.api.events import Transport
from responses_relay.api.items import History
from responses_relay.api.jsontext import Unparsable, dumps, string_at
from responses_relay.api.request import Request, server_of
from responses_relay.config.values import Config, Policy
from responses_relay.delta.bridge_choice import suits_bridge
from responses_relay.delta.misses import Cause, Miss
from responses_relay.delta.plan import Plan, Recorded
from responses_relay.dialects import own_items
from responses_relay.dialects.base import Stack, Untranslatable
from responses_relay.dialects.choice import Form, dialects_for
from responses_relay.exchange.forms import Circumstances, Forms
from responses_relay.exchange.latest_items import ParentItems
from responses_relay.exchange.record import Decision
from responses_relay.exchange.retries import Retries
from responses_relay.exchange.services import Services
from responses_relay.exchange.waits import Waits
from responses_relay.storage import kept, policy
from responses_relay.storage.kept import Expansion
from responses_relay.storage.policy import Storage
from responses_relay.storage.state.interface import Notes
from responses_relay.support import pacing, worker
from responses_relay.support.lru import Lru

_NO_SOCKET: Lru[str, History] = Lru(0)


@dataclass(frozen=True, eq=False)
class Exchange:
    """A client's request, as it arrived."""

    caller: Caller
    config: Config
    body: Body
    api: Api = Api.RESPONSES
    target: str = ""
    """Its path and query."""
    transport: Transport = Transport.HTTP
    recorded: Recorded | None = None
    """Set in a dry run."""
    started: float = 0
    request: Request | None = None
    problem: str = ""
    """Why there is no `request`."""
    waits: Waits | None = None
    """Under `relay_retry`. All its attempts share them."""

    @cached_property
    def streamed(self) -> bool:
        return self.request is not None and self.request.fields.get("stream") is True

    @property
    def lane(self) -> str | None:
        """On a socket, its `stream_id`."""
        if self.request is None:
            return None
        return string_at(self.request.fields, "stream_id")

    @property
    def is_turn(self) -> bool:
        """Whether it asks a model for a reply, as a warm-up or a count of tokens does not."""
        if endpoints.counts_tokens(self.target):
            return False
        return self.request is None or self.request.fields.get("generate") is not False

    @cached_property
    def secrets(self) -> list[str]:
        """The credentials that an upstream's error may quote from this request."""
        return self.caller.secrets_with(self.body.data or b"")


@dataclass(frozen=True, eq=False)
class Admitted:
    exchange: Exchange
    request: Request | None
    """Under `local`, with its conversation put in."""
    decision: Decision = Decision.WHOLE
    miss: Miss | None = None
    """Why there is no `plan`."""
    refusal: ApiError | None = None
    storage: Storage | None = None
    """None where the client's own `store` stands."""
    cache_key: str | None = None
    dialects: Stack | None = None
    forms: Forms | None = None
    """None if the request can go in only one form."""
    plan: Plan | None = None
    notes: Notes | None = None
    """What the state had for the plan. None if it is down."""
    retries: Callable[[], Retries] | None = None
    """Called only after a failure. None if failures are not remembered."""
    remark: str = ""
    """Why it does not go on the bridge, where the user could change that."""
    earlier_items: ParentItems | None = None
    """On a client's socket, what the request's own parent stands for."""

    @cached_property
    def large(self) -> bool:
        """Whether a pass over the request would hold up other traffic."""
        if self.request:
            return self.request.large
        return len(self.exchange.body.data or b"") > pacing.LARGE

    @property
    def needs_whole_reply(self) -> bool:
        return self.forms is not None and self.forms.needs_whole_reply

    @property
    def is_chat(self) -> bool:
        return self.forms is not None and self.forms.form.chat

    @property
    def can_be_repeated(self) -> bool:
        """Whether the model would see the same after an error, at which a socket forgets."""
        request = self.request
        if request is None or self.exchange.transport is not Transport.SOCKET:
            return request is not None
        forced = self.storage.policy.upstream_store if self.storage else None
        is_stored = request.fields.get("store") is not False if forced is None else forced
        if is_stored or not request.names("previous_response_id"):
            return True
        return self.earlier_items is not None and not self.earlier_items.needs_storage

    def in_next_form(self) -> "Admitted":
        """The request in the form that its `forms` have moved on to.

        It goes whole, and leaves no checkpoint.
        """
        assert self.forms
        return replace(self, dialects=self.forms.dialects, miss=None, plan=None, notes=None)

    def changes(self) -> dict[str, bytes | None]:
        """The members that every attempt sets in the client's JSON."""
        changes: dict[str, bytes | None] = {}
        if self.storage and self.storage.policy.upstream_store is not None:
            changes["store"] = dumps(self.storage.policy.upstream_store)
        if self.exchange.api is Api.CHAT and self.request:
            changes |= policy.chat_changes(
                self.exchange.config.store, self.request, self.exchange.caller
            )
        if self.cache_key and self.request and "prompt_cache_key" not in self.request.fields:
            changes["prompt_cache_key"] = dumps(self.cache_key)
        return changes


async def read(services: Services, arrived: Exchange) -> Exchange:
    """The exchange with its time, and with its request or the reason that there is none."""
    started = services.clock()
    request = None
    problem = arrived.body.problem
    if arrived.body.data is not None:
        try:
            request = await worker.attempt(partial(_parse, services, arrived, arrived.body.data))
        except Unparsable as error:
            problem = str(error)
    config = arrived.config
    waits = None
    if config.retry and config.resends and not arrived.recorded:
        waits = Waits(services, started, config.retry)
    return Exchange(
        arrived.caller,
        arrived.config,
        arrived.body,
        arrived.api,
        arrived.target,
        arrived.transport,
        arrived.recorded,
        started,
        request,
        problem,
        waits,
    )


def _parse(services: Services, exchange: Exchange, data: bytes) -> Request:
    key = "messages" if exchange.api is Api.CHAT else "input"
    request = services.prefixes.read(exchange.caller.digest, data, key)
    request.field_digests  # noqa: B018 - Nesting that is too deep shows here.
    return request


def without_parent(services: Services, admitted: Admitted) -> Request | None:
    """The request, with the items of its own parent in that parent's place if they are held."""
    request = admitted.request
    if request and admitted.earlier_items and request.names("previous_response_id"):
        return _parse(services, admitted.exchange, admitted.earlier_items.put_into(request))
    return request


def watched(exchange: Exchange, decision: Decision, miss: Miss | None = None) -> Admitted:
    """Admit an exchange that the relay leaves as it is, and learns nothing from."""
    return Admitted(exchange, exchange.request, decision, miss)


def unasked(exchange: Exchange) -> Admitted:
    """Admit an exchange whose request the relay has not read. The policy still edits its reply."""
    miss = Miss.of(Cause.NOT_READ, f"it is {exchange.problem}")
    return Admitted(exchange, None, miss=miss, storage=policy.storage_for(exchange.config.store))


def refused(
    exchange: Exchange, error: ApiError, decision: Decision = Decision.REJECTED
) -> Admitted:
    return Admitted(exchange, exchange.request, decision, refusal=error)


async def admit(
    services: Services,
    exchange: Exchange,
    cache_key: str | None = None,
    on_socket: Lru[str, History] = _NO_SOCKET,
    earlier_items: ParentItems | None = None,
) -> Admitted:
    """Apply the store policy, read the state and translate.

    `cache_key` is the conversation's, for `relay_cache_key`. `on_socket` has the conversations
    behind the responses that the client's socket has carried, and `earlier_items` the items behind
    this request's parent, should it have to be sent without that parent.
    """
    if exchange.request is None:
        return _unread(services, exchange)
    stored = await _apply_policy(services, exchange, exchange.request, on_socket)
    if isinstance(stored, ApiError):
        return refused(exchange, stored)
    request, storage = stored
    if not (exchange.config.cache_key and exchange.api is Api.RESPONSES):
        cache_key = None
    admitted = Admitted(
        exchange, request, storage=storage, cache_key=cache_key, earlier_items=earlier_items
    )
    if _may_be_translated(exchange, request):
        translate = partial(_translate, services, admitted, request)
        admitted = await worker.run(translate, request.large)
    if admitted.refusal:
        return admitted
    if request.comparable and exchange.api is not Api.COMPACT:
        return await _read_state(services, admitted, request, on_socket)
    if exchange.api is Api.RESPONSES and not admitted.dialects:
        miss = Miss.of(Cause.NOT_READ, "it repeats a key, or its input is odd or too long")
        return replace(admitted, miss=miss)
    return admitted


def _may_be_translated(exchange: Exchange, request: Request) -> bool:
    """Whether a dialect may be needed. A dry run needs none: its replies are translated already."""
    config = exchange.config
    if exchange.recorded:
        return False
    if exchange.api is Api.CHAT:
        return bool(config.petals)
    if exchange.api is not Api.RESPONSES:
        return False
    if exchange.transport is Transport.HTTP and (config.chat or config.chat_fallback):
        return True
    return request.asks_for_compaction


def _dialects_for(services: Services, exchange: Exchange, form: Form) -> Stack | None:
    read_items = partial(services.histories.read, exchange.caller.digest)
    name, now = services.new_reply_stamp()
    dialects = dialects_for(exchange.api, exchange.config, form, name, now, read_items)
    return Stack(dialects) if dialects else None


def _policy_of(exchange: Exchange) -> Policy:
    if exchange.api in (Api.RESPONSES, Api.CHAT):
        return exchange.config.store
    return Policy.CLIENT


def _unread(services: Services, exchange: Exchange) -> Admitted:
    store = _policy_of(exchange)
    oversized = exchange.body.oversized
    if store.fails_closed:
        return refused(exchange, policy.unreadable(store, exchange.problem, oversized))
    dialects = None
    if exchange.transport is Transport.HTTP and not exchange.recorded:
        form = Form(chat=exchange.config.chat and exchange.api is Api.RESPONSES)
        dialects = _dialects_for(services, exchange, form)
    if dialects:
        return refused(exchange, dialects.unreadable(exchange.problem, oversized))
    if exchange.api is not Api.RESPONSES:
        return Admitted(exchange, None)
    return unasked(exchange)


async def _apply_policy(
    services: Services, exchange: Exchange, request: Request, on_socket: Lru[str, History]
) -> tuple[Request, Storage | None] | ApiError:
    if exchange.config.store is Policy.CLIENT or exchange.api is Api.CHAT:
        return request, None
    store = _policy_of(exchange)
    forbidden = await _forbidden(store, request, exchange.transport)
    if forbidden:
        return forbidden
    if exchange.config.store is not Policy.LOCAL:
        return request, policy.storage_for(store)
    expansion = await _expand(services, exchange, request, on_socket)
    if isinstance(expansion, ApiError):
        return expansion
    forbidden = await _forbidden(store, expansion.request, exchange.transport)
    return forbidden or (expansion.request, policy.storage_for(store, expansion))


async def _forbidden(store: Policy, request: Request, transport: Transport) -> ApiError | None:
    if not store.fails_closed:
        return None
    return await worker.run(partial(policy.forbidden, store, request, transport), request.large)


async def _expand(
    services: Services, exchange: Exchange, request: Request, on_socket: Lru[str, History]
) -> Expansion | ApiError:
    if services.local is None:
        return kept.UNAVAILABLE
    return await services.local.expand(
        exchange.caller,
        request,
        parse=partial(_parse, services, exchange),
        limit=exchange.config.max_request,
        keeps=exchange.api is Api.RESPONSES,
        on_socket=on_socket,
    )


async def _read_state(
    services: Services, admitted: Admitted, request: Request, on_socket: Lru[str, History]
) -> Admitted:
    """Add the request's plan and its notes, or refuse it as a retry that is to be stopped.

    Most turns need one read. A second looks for older checkpoints, and for failures.
    """
    run = partial(worker.run, large=request.large)
    inherited = on_socket.get(string_at(request.fields, "previous_response_id") or "")
    lookup = await run(partial(_Lookup, services, admitted, request, inherited))
    notes = await services.notes.get(lookup.first_keys)
    if notes is not None:
        further = await services.notes.get(await run(partial(lookup.further_keys, notes)))
        notes = {**notes, **(further or {})}
    if notes and lookup.retries and lookup.retries.flag in notes:
        for retry in await run(partial(lookup.retries.match, notes)):
            if await services.notes.take(retry.key):
                return refused(admitted.exchange, retry.error, Decision.RETRY_STOPPED)
    return replace(admitted, plan=lookup.plan, notes=notes, retries=lookup.make_retries)


class _Lookup:
    """The rules that read the state for one request, and the keys that they want."""

    def __init__(
        self, services: Services, admitted: Admitted, request: Request, inherited: History | None
    ) -> None:
        exchange = admitted.exchange
        self._on_socket = exchange.transport is Transport.SOCKET
        self.make_retries: Callable[[], Retries] | None = None
        self.retries: Retries | None = None
        self.plan: Plan | None = None
        self.first_keys: list[bytes] = []
        if exchange.config.failure_ttl:
            self.make_retries = partial(Retries, exchange.caller.digest, request, inherited)
        if self.make_retries and services.notes.may_hold_failures:
            self.retries = self.make_retries()
            self.first_keys.append(self.retries.flag)
        if exchange.api is Api.RESPONSES and not admitted.dialects:
            self.plan = Plan(
                services.deltas,
                exchange.caller,
                request,
                inherited,
                exchange.config,
                exchange.recorded,
            )
            self.first_keys += self.plan.wanted()

    def further_keys(self, found: Notes) -> list[bytes]:
        keys = []
        if self.retries:
            keys += self.retries.wanted_further(found)
        if self.plan and not (self._on_socket or suits_bridge(self.plan)):
            keys += self.plan.wanted_further(found)
        return keys


def _translate(services: Services, admitted: Admitted, request: Request) -> Admitted:
    exchange = admitted.exchange
    in_form = partial(_in_form, services, admitted)
    circumstances = Circumstances(
        server=server_of(exchange.caller.digest, request),
        now=exchange.started,
        config=exchange.config,
        request=request,
        over_http=exchange.transport is Transport.HTTP,
    )
    try:
        if exchange.api is Api.CHAT:
            return replace(admitted, decision=Decision.PETALS, dialects=in_form(Form()))
        forms = Forms(services.known_servers, circumstances, in_form)
        return replace(admitted, forms=forms, dialects=forms.begin())
    except Untranslatable as refusal:
        return refused(exchange, refusal.error)


def _in_form(services: Services, admitted: Admitted, form: Form) -> Stack | None:
    """The request translated into a form, or None if it goes as it is. Raises `Untranslatable`."""
    exchange = admitted.exchange
    if exchange.api is Api.RESPONSES and not (form.chat or form.summary):
        return None
    dialects = _dialects_for(services, exchange, form)
    assert dialects
    changes = admitted.changes()
    request = without_parent(services, admitted)
    assert request
    if items.OWN in request.history.traits:
        changes[request.key] = own_items.readable(request, 0, keeps_reasoning=form.chat).array
    dialects.request(exchange.target, request.document.edit(changes))
    return dialects

"""The arguments and variables that send one start of Codex through the relay."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import SplitResult, quote, urlsplit

from responses_relay.launch import authorities, environment
from responses_relay.launch.codex import listing, obedience, proxies, tables
from responses_relay.launch.codex.ca_file import CA_VARIABLE, read_authorities
from responses_relay.launch.codex.interception import Interception
from responses_relay.launch.codex.providers import LOCAL_PORTS, Providers
from responses_relay.launch.codex.running import RunningRelay
from responses_relay.launch.codex.tables import Table, table_at, text_at
from responses_relay.launch.codex.window import Window
from responses_relay.launch.errors import UserError
from responses_relay.launch.run.routes import RouteFiles, UpstreamRoute
from responses_relay.portable import server_variables

# Codex's shell commands inherit its variables, so the placeholder has a name that nobody reads.
_NO_KEY_VARIABLE = "RESPONSES_RELAY_NO_KEY"
_SHELL_POLICY = "shell_environment_policy"
_RESPONSES = '.wire_api="responses"'
_OFFLINE = "under --replay, a command that Codex runs cannot call a model"


@dataclass(frozen=True)
class Repointed:
    """How to start one Codex so that it uses the relay."""

    command: list[str]
    changes: dict[str, str]
    """To Codex's environment. Only in an offline replay do they lead another client anywhere."""
    upstream: str
    """For a new thread."""
    limits: list[str]
    """Those of the overrides that follow from the model's window."""
    is_wrapper: bool

    @property
    def derived(self) -> list[str]:
        """The overrides that follow from a configuration which a wrapper may yet change."""
        return [*self.limits, *(word for word in self.command if word.endswith(_RESPONSES))]


class Repointing:
    """Gives each provider a route of its own, so that its key can reach no other's server."""

    def __init__(self, providers: Providers, relay: RunningRelay) -> None:
        self._providers = providers
        self._config = providers.config
        self._relay = relay
        self._folder = Path(relay.folder)
        self._routes = RouteFiles(self._folder)
        self._changes: dict[str, str] = {}

    def result(self) -> Repointed:
        """Check Codex, add its routes, and return how to start it. Raises `UserError`."""
        upstream = _less_query(self._upstream_of(self._providers.chosen))
        obedience.check(self._providers, self._folder)
        limits = self._limits(upstream)
        overrides = self._overrides(limits)
        self._changes.update(proxies.past_proxies(self._config))
        return Repointed(
            self._config.command.with_overrides(overrides),
            self._changes,
            upstream,
            _as_overrides(limits),
            self._config.is_wrapper,
        )

    def _limits(self, upstream: str) -> Table:
        """The settings that follow from the model's window."""
        window = Window(self._providers, self._folder)
        recorded = self._relay.recorded_agents
        if recorded is None:
            is_wanted = not self._providers.is_openai(upstream)
        else:
            is_wanted = listing.user_agent(window.model) in recorded
        if window.is_set or not is_wanted:
            return {}
        return window.settings(urlsplit(self._url_for(self._providers.chosen)), upstream, recorded)

    def _overrides(self, limits: Table) -> list[str]:
        """Everything that `run` tells Codex with `-c`.

        It is never empty, and any override keeps Codex off its shared background server.
        """
        settings = dict(limits)
        custom: Table = {}
        for name in (self._providers.chosen, *self._providers.others):
            if name == "openai":
                settings["openai_base_url"] = self._url_for(name)
            elif name in LOCAL_PORTS:
                self._changes["CODEX_OSS_BASE_URL"] = self._local_url()
            else:
                custom[name] = {"base_url": self._url_for(name), **self._key_for(name)}
        for name in self._config.chat_providers:
            custom.setdefault(name, {})["wire_api"] = "responses"
        if self._relay.offline:
            settings |= self._keep_commands_offline()
        return _as_overrides(settings | self._provider_settings(custom))

    def _keep_commands_offline(self) -> Table:
        """Lead the clients that Codex starts to a refusal, and another Codex to the trap.

        Codex's hooks inherit its variables, but its shell gets only those that a policy lets pass.
        """
        policy = table_at(self._config.with_project(), _SHELL_POLICY)
        given = {name: str(value) for name, value in table_at(policy, "set").items()}
        path = self._routes.add(UpstreamRoute(refusal=_OFFLINE), "-")
        changes = environment.all_leading_to(
            f"http://{self._relay.address}{path}", {**self._config.variables, **given}
        )
        self._changes |= changes
        changes[CA_VARIABLE] = str(Interception(self._folder).trap_file)
        settings: Table = {f"{_SHELL_POLICY}.set.{name}": value for name, value in changes.items()}
        allowed = policy.get("include_only")
        if allowed and isinstance(allowed, list):
            settings[f"{_SHELL_POLICY}.include_only"] = list(dict.fromkeys([*allowed, *changes]))
        return settings

    def _provider_settings(self, custom: Table) -> Table:
        """The keys for `-c` that set these fields of these providers."""
        if all(re.fullmatch(r"[\w-]+", name) for name in custom):
            return {
                f"model_providers.{name}.{key}": value
                for name, fields in custom.items()
                for key, value in fields.items()
            }
        # Codex splits a key at every dot, even between quotes. A whole table replaces what
        # earlier `-c` arguments put there, so it repeats that.
        given = table_at(self._config.overrides, "model_providers")
        return {"model_providers": tables.merged(given, custom)}

    def _key_for(self, name: str) -> Table:
        """The setting that gives a provider a placeholder, if a replay lacks its key."""
        variable = text_at(self._providers.definition(name), "env_key")
        if not self._relay.offline or not variable or self._config.environment.get(variable):
            return {}
        self._changes[_NO_KEY_VARIABLE] = server_variables.NO_KEY
        return {"env_key": _NO_KEY_VARIABLE}

    def _local_url(self) -> str:
        """The address on the relay for both local providers, which share one variable."""
        if self._providers.chosen in LOCAL_PORTS:
            return self._url_for(self._providers.chosen)
        names = [name for name in self._providers.others if name in LOCAL_PORTS]
        if len({self._providers.address(name) for name in names}) > 1:
            return self._refusing("to resume this thread, give Codex --oss and --local-provider")
        return self._url_for(names[0])

    def _url_for(self, name: str) -> str:
        """Add a route for this provider, and return its base URL on the relay."""
        try:
            upstream = self._upstream_of(name)
        except UserError as error:  # It matters only if a thread of this provider's is resumed.
            return self._refusing(str(error))
        try:
            own = self._own_address(name)
        except UserError:  # --upstream stands in for an address that is not known.
            own = upstream
        # Codex treats a provider by its address: it asks only an https one for its models, and
        # knows Azure by a piece of the host's name. So ours has the same scheme, and that name.
        label = quote(own.hostname or "-", safe="")
        path = self._routes.add(self._route(name, upstream, own), label) + upstream.path
        return self._at_relay(upstream._replace(scheme=own.scheme, path=path))

    def _route(self, name: str, upstream: SplitResult, own: SplitResult) -> UpstreamRoute:
        return UpstreamRoute(
            _less_query(upstream),
            # Of another server, which --upstream names, the configuration says nothing.
            chat=name in self._config.chat_providers and own.netloc == upstream.netloc,
            proxies=proxies.named_by(self._config),
            home=str(self._config.home.absolute()),
            authorities=authorities.named_in(self._config.variables),
        )

    def _refusing(self, why: str) -> str:
        """Add a route that refuses every request, and return its URL."""
        path = self._routes.add(UpstreamRoute(refusal=why), "-")
        return self._at_relay(SplitResult("http", "", path, "", ""))

    def _at_relay(self, url: SplitResult) -> str:
        scheme, host = proxies.way_to_relay(self._config, url.scheme)
        if scheme == "https" and CA_VARIABLE not in self._changes:
            self._changes[CA_VARIABLE] = self._write_authorities()
        address = self._relay.address.replace("127.0.0.1", host)
        return url._replace(scheme=scheme, netloc=address).geturl()

    def _upstream_of(self, name: str) -> SplitResult:
        """Where the relay sends this provider's requests. Raises `UserError`."""
        configured = self._providers.configured
        given = urlsplit(self._relay.upstream)
        if self._relay.upstream_was_given and name == configured:
            return given
        own = self._own_address(name)
        is_elsewhere = own.scheme != given.scheme or own.netloc != given.netloc
        if is_elsewhere and self._relay.upstream_was_given and not self._relay.offline:
            raise UserError(
                f"this thread began with Codex's provider {name!r}, and --upstream stands in for "
                f"{configured!r}; leave out --upstream, or give Codex -c model_provider={name}"
            )
        return own

    def _own_address(self, name: str) -> SplitResult:
        """The provider's URL without `run`. The error never quotes it, since it may hold a key."""
        problem = UserError(
            f"Codex's provider {name!r} needs an http:// or https:// URL, "
            "with no user name or password in it"
        )
        try:
            url = urlsplit(self._providers.address(name))
        except ValueError:
            raise problem from None
        if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc:
            raise problem
        if url.netloc == self._relay.address:  # A script has passed on our OPENAI_BASE_URL.
            behind = urlsplit(self._relay.upstream)
            return url._replace(scheme=behind.scheme, netloc=behind.netloc)
        return url

    def _write_authorities(self) -> str:
        """Write a file with our authority and Codex's own, since it takes only one, and name it."""
        variables = self._config.variables
        own = variables.get(CA_VARIABLE) or variables.get("SSL_CERT_FILE") or ""
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
            file.write(self._relay.authority.encode() + b"\n" + read_authorities(own))
        return file.name


def _as_overrides(settings: Table) -> list[str]:
    return [f"{key}={tables.inline(value)}" for key, value in settings.items()]


def _less_query(url: SplitResult) -> str:
    return url._replace(query="", fragment="").geturl()

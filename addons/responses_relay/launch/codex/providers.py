"""Which providers a Codex could use, and where each of them is."""

from urllib.parse import urlsplit

from responses_relay.launch.codex.config import CodexConfig
from responses_relay.launch.codex.tables import Table, table_at, text_at
from responses_relay.launch.errors import UserError
from responses_relay.portable.server_variables import OPENAI

LOCAL_PORTS = {"ollama": 11434, "lmstudio": 1234}
_CHATGPT = "https://chatgpt.com/backend-api"
_CLOUDS = ("amazon-bedrock", "amazon-bedrock-runtime", "gcp")


class Providers:
    def __init__(self, config: CodexConfig) -> None:
        self.config = config
        self.configured = self._choose()
        """The provider of a new thread. A resumed one keeps the provider that it began with."""
        self.chosen = text_at(config.resumed, "model_provider") or self.configured
        """The provider of the thread that Codex starts with."""

    @property
    def others(self) -> list[str]:
        """The providers besides `chosen` that this Codex could still come to use."""
        names = [self.configured, "openai", *table_at(self.config.table, "model_providers")]
        names += [name for name in (*LOCAL_PORTS, *_CLOUDS) if self.config.can_resume(name)]
        return [name for name in dict.fromkeys(names) if name != self.chosen]

    def definition(self, name: str) -> Table:
        return table_at(self.config.table, "model_providers", name)

    def check(self) -> None:
        """Raises `UserError` if some of this Codex's turns could not be sent to the relay."""
        words = self.config.command.other_process
        if words:
            raise UserError(
                f"`codex {words}` hands its work to another process, which would not use the relay"
            )
        for name in (self.chosen, *self.others):
            source = self.config.managed.source_of_address(name)
            if not source:
                continue
            problem = f"{source} fixes the address of Codex's provider {name!r}"
            if name in (self.chosen, self.configured):
                raise UserError(f"{problem}, so Codex would not use the relay")
            if self.config.can_resume(name):
                raise UserError(
                    f"{problem}, so a resumed thread of that provider's would not use the relay; "
                    "use `codex exec`, or a CODEX_HOME with no such thread"
                )

    def address(self, name: str) -> str:
        """Where Codex would send this provider's requests. Raises `UserError`."""
        if name in LOCAL_PORTS:
            return self._local_address(name)
        if name == "openai":
            return text_at(self.config.table, "openai_base_url") or self._address_by_login()
        definition = self.definition(name)
        url = text_at(definition, "base_url")
        if url:
            return url
        # A cloud's address is made from its region, which Codex may find in many places.
        if not definition or name in _CLOUDS:
            raise UserError(f"Codex's configuration has no base_url for {name!r}")
        if definition.get("requires_openai_auth"):
            return self._address_by_login()
        return OPENAI

    def is_openai(self, url: str) -> bool:
        """Whether this is one of OpenAI's servers, whose models Codex knows."""
        host = (urlsplit(url).hostname or "").removesuffix(".")
        if f".{host}".endswith((".openai.com", ".chatgpt.com")):
            return True
        return url.rstrip("/") == self._address_by_login()

    def headers(self) -> dict[str, str]:
        """The key and other headers that Codex sends its chosen provider, as far as we can tell."""
        definition = self.definition(self.chosen)
        headers = {}
        for name, value in table_at(definition, "http_headers").items():
            headers[name.lower()] = str(value)
        for name, variable in table_at(definition, "env_http_headers").items():
            value = self.config.variables.get(str(variable), "").strip()
            if value:
                headers[name.lower()] = value
        key = self._key(definition)
        if key:
            headers["authorization"] = f"Bearer {key}"
        return headers

    def _key(self, definition: Table) -> str:
        variable = text_at(definition, "env_key")
        if variable:
            return self.config.variables.get(variable, "").strip()
        token = text_at(definition, "experimental_bearer_token")
        if token:
            return token
        if self.chosen == "openai" or definition.get("requires_openai_auth"):
            return self.config.login_key
        return ""

    def _choose(self) -> str:
        command = self.config.command
        table = self.config.table
        if not command.has("--oss"):
            return text_at(table, "model_provider") or "openai"
        local = command.last("--local-provider") or text_at(table, "oss_provider")
        if local:
            return local
        # Codex will ask which. With one address for both, its user's answer does not matter.
        if self.config.environment.keys() & {"CODEX_OSS_BASE_URL", "CODEX_OSS_PORT"}:
            return "ollama"
        raise UserError("with --oss, give Codex --local-provider ollama or lmstudio")

    def _local_address(self, name: str) -> str:
        environment = self.config.environment
        port = environment.get("CODEX_OSS_PORT") or LOCAL_PORTS[name]
        return environment.get("CODEX_OSS_BASE_URL") or f"http://localhost:{port}/v1"

    def _address_by_login(self) -> str:
        if not self.config.uses_chatgpt:
            return OPENAI
        backend = text_at(self.config.table, "chatgpt_base_url") or _CHATGPT
        return f"{backend.rstrip('/')}/codex"

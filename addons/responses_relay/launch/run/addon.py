"""The relay of `responses-relay run`."""

from collections.abc import Callable
from pathlib import Path

from mitmproxy import http
from mitmproxy.exceptions import OptionsError

from responses_relay.api import endpoints
from responses_relay.flows import Slot
from responses_relay.launch.child.control import ControlHooks
from responses_relay.launch.child.paths import RecordedPaths
from responses_relay.launch.child.proxies import check_proxy
from responses_relay.launch.child.serve import serve_parent
from responses_relay.launch.noting_relays import ports_noting_in
from responses_relay.launch.run.router import Router, refuse
from responses_relay.launch.run.routes import RouteFiles
from responses_relay.launch.run.summary import RunSummary
from responses_relay.proxy import health, side_recording
from responses_relay.proxy.compat import master, servers
from responses_relay.support.text import inert
from responses_relay.usage.file.places import project_at

_WAS_ROUTED = Slot[bool]("was_routed")


class RunControl(ControlHooks):
    """Readies each of the command's requests for its upstream, and answers `CommandRun`."""

    _stop_command: Callable[[], None] | None = None
    _paths = RecordedPaths(None)
    _summary: RunSummary
    _was_asked = False
    """Whether a request has come, other than for the list of models or the relay's health."""

    @property
    def _base(self) -> str:
        return self.upstream.path.rstrip("/")

    def install(self) -> None:
        check_proxy(self.upstream)
        super().install()

    def ready(self) -> None:
        self._summary = RunSummary(self.runtime.reports)
        self.runtime.reports.attach(self._summary)
        if self.runtime.player:
            self.runtime.player.repeats = False
        if self.runtime.offline:
            self._paths = RecordedPaths(self.runtime.player)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        self.watch(flow)
        lists_models = endpoints.bare_path(flow.request.path).endswith("/models")
        if not (lists_models or health.is_asked_for(flow)):
            self._was_asked = True
        if not _WAS_ROUTED.get(flow):
            self._place_under(flow, self._base)
        try:
            self.proxy.choose_for(flow)
        except OptionsError as error:
            refuse(flow, str(error))

    def _routed(self, flow: http.HTTPFlow, base: str) -> None:
        _WAS_ROUTED.set(flow, True)
        self._place_under(flow, base)

    def _place_under(self, flow: http.HTTPFlow, base: str) -> None:
        """Record or replay this request as one to an upstream whose path is `base`."""
        side_recording.include(flow, base)
        self._paths.move(flow.request, base)

    def response(self, flow: http.HTTPFlow) -> None:
        if side_recording.is_worth_keeping(flow):
            self.counting.add_other()

    async def on_is_inexact(self) -> bool:
        """Whether a request has missed the recording, or a recorded reply is left."""
        player = self.runtime.player
        return player is not None and (player.has_misses or player.unused() is not None)

    async def on_was_passed_by(self) -> bool:
        """Whether the recording has replies to give, and no request came for any."""
        player = self.runtime.player
        return player is not None and not self._was_asked and player.unused() is not None

    async def on_open_routes(self, folder: str) -> str:
        """Returns the certificate that a client must trust to reach a route over HTTPS."""
        # Every other addon, the user's too, must see a request with its true address.
        master.add_first(Router(RouteFiles(Path(folder)), self._routed))
        return servers.authority()

    async def on_describe_run(
        self, directory: str, program: str, log: str, outer: str | None
    ) -> str | None:
        """Take the facts of the run. Returns its id, or None if this relay will note no turn.

        `outer` is the address of the run that started this one, which notes what it gets.
        """
        usage = self.runtime.usage
        self.runtime.secrets.add_folder(Path(directory))
        self.runtime.spans.session = usage.run
        usage.project = project_at(directory)
        usage.program = inert(program)
        usage.log = inert(log)
        usage.noted_elsewhere = self._standing_relays() | ({outer} if outer else set())
        is_noted_elsewhere = self.upstream.netloc in usage.noted_elsewhere
        if not self.runtime.settings.usage or self.runtime.offline or is_noted_elsewhere:
            return None
        return usage.run

    def _standing_relays(self) -> set[str]:
        """The addresses of those that note their turns in the same usage file."""
        file = self.runtime.settings.usage
        ports = ports_noting_in(file) if file else set()
        return {f"{host}:{port}" for host in ("127.0.0.1", "localhost") for port in ports}

    async def on_recorded_agents(self) -> list[str] | None:
        """The user agents whose lists of models the recording has. None unless offline."""
        if not self.runtime.offline:
            return None
        return self._paths.agents_that_listed_models()

    async def on_watch(self, pid: int) -> None:
        """Stop this process and its descendants, should the parent be killed."""
        # psutil is slow to import, and the pytest plugin's relay has no command.
        from responses_relay.launch.run.termination import Family

        self._stop_command = Family(pid).stop

    def summary(self) -> str:
        return self._summary.text()

    def parent_left(self) -> None:
        if self._stop_command:  # It has ended, unless the parent was killed.
            self._stop_command()
        player = self.runtime.player
        if player and self.runtime.offline:
            for miss in player.take_misses():
                self.notices.warn(f"relay: {inert(miss)}")
        if player:
            self._warn_of(player.unused())
        self._warn_of(self.runtime.injector.unmet())

    def _warn_of(self, problem: str | None) -> None:
        if problem:
            self.notices.warn(f"relay: {problem}")


def main() -> None:
    serve_parent(RunControl)

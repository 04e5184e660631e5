"""The parent's side of `run`: start the relay, run the command, and keep what it recorded."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from responses_relay.launch import env_file, environment
from responses_relay.launch.child.handle import Ending, Launch, Relay, Started, SuiteOptions
from responses_relay.launch.codex.command_line import recognise
from responses_relay.launch.codex.interception import (
    Interception,
    address_of_outer_run,
    outside_any_run,
)
from responses_relay.launch.codex.running import RunningRelay
from responses_relay.launch.defaults import usual_defaults
from responses_relay.launch.draft import Draft, check_writable
from responses_relay.launch.errors import CANNOT_RUN, RELAY_FAILED, RelayDied, UserError, say
from responses_relay.launch.run import command, saving
from responses_relay.launch.run.options import RunOptions
from responses_relay.portable import server_variables, system_proxies

if TYPE_CHECKING:
    from responses_relay.launch.codex.providers import Providers

_PASSED_BY = (
    "the replay got no request, so it has failed. If the program has its own address for the "
    "model, it has gone to the real server. Have it read OPENAI_BASE_URL."
)
_WENT_ROUND = (
    "it has ignored -c, or a script has dropped those arguments, and has gone round the relay"
)

type PageWriter = Callable[[Path, str, str | None], bool]
"""It takes the page, the recording and the file of prices, and says whether it wrote the page."""


class CommandRun:
    """One `responses-relay run`, with a temporary folder of its own. Raises `UserError`."""

    def __init__(self, options: RunOptions, write_page: PageWriter) -> None:
        self._options = options
        self._write_page = write_page
        self._codex = _providers_of(options.command)
        self._folder = Path(tempfile.mkdtemp(prefix="responses-relay-"))
        self._log = self._folder / "relay.log"
        self._recording = self._folder / _draft_name(options.record)
        self._codex_folder = self._folder / "codex"
        self._codex_folder.mkdir()
        self._interception = Interception(self._codex_folder)
        self._draft: Draft | None = None
        if options.record:
            self._draft = Draft(options.record, self._recording)
        self._upstream, self._source = self._choose_upstream()

    def _choose_upstream(self) -> tuple[str, str]:
        try:
            return choose_upstream(self._options.upstream, self._codex)
        except UserError:
            if self._options.offline and not (self._codex or self._options.suite):
                # No server is contacted, so none need be chosen.
                return server_variables.OPENAI, "the default"
            shutil.rmtree(self._folder)
            raise

    def run(self) -> int:
        """Do the whole run, and return its exit status, which is negative for a signal."""
        relay = self._start()
        try:
            status = self._run_and_sum_up(relay)
            if relay.process.poll() is None:
                say(f"the traffic stays at {relay.started.web_url} until you press Ctrl-C.")
                with suppress(KeyboardInterrupt):
                    command.wait_for_user(relay)
        finally:
            if relay.process.poll() is None:
                relay.close()
        return status

    def _run_and_sum_up(self, relay: Relay) -> int:
        """The exit status. The relay is left running only if its page is to stay open."""
        is_inexact = False
        was_passed_by = False
        keeps_page = False
        began = time.time()
        with command.signals_held() as signals:
            try:
                status = self._run_command(relay, signals)
                is_watched = command.is_in_foreground() and not signals.asked_to_end
                keeps_page = self._options.web and is_watched
                if self._options.replay and status == 0:
                    was_passed_by = relay.call("was_passed_by")
                if self._options.strict:
                    is_inexact = relay.call("is_inexact")
            except UserError as error:
                say(str(error))
                status = RELAY_FAILED
            finally:
                ending = relay.finish() if keeps_page else relay.close()
                has_repointed = self._interception.has_repointed
                shutil.rmtree(self._codex_folder, ignore_errors=True)
            self._summarise(ending)
            if not ending:
                status = status or RELAY_FAILED
            elif has_repointed and status == 0 and not ending.counts.total:
                status = self._status_of_unheard_codex(began)
            saved = None
            if self._draft:
                saved = saving.save(self._draft, self._options.extends, status, ending)
        if was_passed_by:
            say(_PASSED_BY)
            status = RELAY_FAILED
        if is_inexact:
            say("--strict: the run did not replay its recording exactly.")
            status = status or RELAY_FAILED
        if ending and not self._report(relay.started, ending, saved):
            status = RELAY_FAILED
        if not self._draft:
            self._recording.unlink(missing_ok=True)
        return status

    def _status_of_unheard_codex(self, began: float) -> int:
        """Say what it may mean that Codex has ended well, and the relay has had no turn of it."""
        config = self._codex.config if self._codex else None
        if config and config.command.is_batch and config.threads.changed_since(began):
            from responses_relay.launch.codex.obedience import CURE

            say(f"Codex has done its job, so {_WENT_ROUND}. {CURE}.")
            return RELAY_FAILED
        say(f"if Codex did call a model, {_WENT_ROUND}.")
        return 0

    def _start(self) -> Relay:
        try:
            if self._draft:
                self._draft.begin(self._options.extends)
            self._check_page()
            addon = "per_test" if self._options.suite else "run"
            module = f"responses_relay.launch.{addon}.addon"
            with command.copy_of_stderr() as stderr:
                return Relay(module, self._launch(stderr), self._log, meanwhile=self._look_ahead)
        except RelayDied:
            raise
        except UserError as error:
            shutil.rmtree(self._folder)
            raise UserError(self._in_user_terms(str(error))) from None

    def _look_ahead(self) -> None:
        """While the relay starts, import and find out what the command's start will need."""
        from responses_relay.launch.codex import trap  # noqa: F401

        system_proxies.by_scheme()
        if self._codex:
            from responses_relay.launch.codex import obedience, repointing  # noqa: F401

            obedience.check(self._codex, self._codex_folder)

    def _check_page(self) -> None:
        page = self._options.html
        if not page:
            return
        for recording in (self._options.record, self._options.replay):
            if recording and recording.resolve() == page.resolve():
                raise UserError(f"--html would overwrite the recording {page}")
        check_writable(page)

    def _launch(self, stderr: int | None) -> Launch:
        defaults = usual_defaults(notes_usage=not self._options.no_usage)
        suite = None
        if self._options.suite:
            suite = SuiteOptions.checked(self._options.suite, self._options.mode)
            del defaults["relay_bridge"]  # Its sockets would be shared between tests.
        if self._options.html:
            defaults["relay_record"] = {"relay_record": str(self._recording)}
        settings = self._options.settings(self._recording)
        web = self._options.web
        return Launch(self._upstream, self._source, settings, defaults, web, stderr, suite)

    def _run_command(self, relay: Relay, signals: command.HeldSignals) -> int:
        """Run the command through the relay, and return its status. Raises `UserError`."""
        from responses_relay.launch.codex import trap

        self._announce(relay.started)
        run_id = relay.call(
            "describe_run",
            directory=self._directory(),
            program=os.path.basename(self._options.command[0]),
            log=str(self._log),
            outer=address_of_outer_run(os.environ),
        )
        if run_id:
            say(f"run {run_id}")
        words, variables = self._prepare(relay)
        with trap.Trap(self._interception.trap_file, outside_any_run(os.environ)) as stray:
            try:
                status = command.run(words, variables, relay, signals, lambda: stray.has_caught)
            except OSError as error:
                say(f"cannot run {words[0]}: {error.strerror}")
                return CANNOT_RUN
        if stray.has_caught:
            raise UserError(trap.EXPLANATION)
        if status is None:
            return RELAY_FAILED
        return status

    def _directory(self) -> str:
        """Where the command works."""
        codex = recognise(self._options.command)
        if codex:
            return codex.last("--cd", "-C") or os.curdir
        return os.curdir

    def _announce(self, started: Started) -> None:
        if self._options.offline:
            say(f"replaying {self._options.replay or self._options.suite}")
        else:
            say(f"upstream {started.upstream} ({self._source})")
        say(f"log in {self._log}")
        if started.web_url:
            say(f"traffic at {started.web_url}")

    def _prepare(self, relay: Relay) -> tuple[list[str], dict[str, str]]:
        """The command to run, and its environment."""
        interception = self._interception
        running = RunningRelay(
            folder=str(self._codex_folder),
            address=urlsplit(relay.started.base_url).netloc,
            authority=relay.call("open_routes", folder=str(self._codex_folder)),
            upstream=relay.started.upstream,
            upstream_was_given=self._options.upstream is not None,
            offline=self._options.offline,
            recorded_agents=relay.call("recorded_agents"),
        )
        interception.install(running)
        if self._codex:
            from responses_relay.launch.codex.repointing import Repointing

            codex = Repointing(self._codex, running).result()
            variables = interception.codex_environment(self._codex.config.environment, codex)
            return codex.command, variables
        if recognise(self._options.command):  # It calls no model, as in `codex login`.
            return self._options.command, dict(os.environ)
        changes = environment.pointing_at(relay.started.base_url, os.environ)
        if self._options.suite:
            changes["RELAY_SUITE_URL"] = relay.started.suite_url
            changes["RELAY_SUITE_SECRET"] = relay.started.secret
        if self._may_need_no_key() and not os.environ.get("OPENAI_API_KEY"):
            changes["OPENAI_API_KEY"] = server_variables.NO_KEY
        words = interception.command(self._options.command)
        return words, interception.environment(os.environ, changes)

    def _may_need_no_key(self) -> bool:
        """Whether a placeholder may stand in for a missing key."""
        if self._options.offline:
            return True
        if not self._options.suite:
            return False
        # A suite that may record must still get the key in its `.env`, which ours would hide.
        file = env_file.nearest(Path.cwd())
        return not (file and file.variables.get("OPENAI_API_KEY"))

    def _summarise(self, ending: Ending | None) -> None:
        if not ending:
            say(f"the relay stopped unexpectedly; its log is {self._log}")
            return
        for warning in ending.warnings:
            say(self._in_user_terms(warning))
        say(ending.summary or "summary: no request to a model came through the relay.")

    def _in_user_terms(self, message: str) -> str:
        if self._draft:
            return self._draft.as_target(message)
        return message

    def _report(self, started: Started, ending: Ending, saved: Path | None) -> bool:
        """Write the page of `--html`, if it was asked for. False if that failed."""
        page = self._options.html
        if not page:
            return True
        if not ending.counts.total:
            say(f"there was nothing to report, so {page} was not written.")
            return True
        recording = str(saved or started.record)
        if not self._write_page(page, recording, started.prices):
            return False
        say(f"report in {page}")
        return True


def _draft_name(target: Path | None) -> str:
    """The name of the relay's own recording, whose suffix says what form it takes."""
    if target and target.suffix:
        return f"run{target.suffix}"
    return "run.flows"


def _providers_of(words: list[str]) -> "Providers | None":
    """The command's providers, if it is a Codex that calls a model. Raises `UserError`."""
    codex = recognise(words)
    if not codex or not codex.calls_a_model:
        return None
    from responses_relay.launch.codex.config import CodexConfig
    from responses_relay.launch.codex.providers import Providers

    providers = Providers(CodexConfig(codex, outside_any_run(os.environ)))
    providers.check()
    return providers


def choose_upstream(given: str | None, codex: "Providers | None") -> tuple[str, str]:
    """The upstream's URL, and where that came from. Raises `UserError`."""
    if given is not None:
        return given, "--upstream"
    if codex:
        return codex.address(codex.chosen), f"Codex's provider {codex.chosen!r}"
    return environment.upstream_in(os.environ)

"""`responses-relay run`: a relay that lasts as long as one command."""

import argparse
import io
import os
import shutil
import signal
import tempfile
from contextlib import redirect_stdout, suppress
from pathlib import Path
from urllib.parse import urlsplit

import certifi

from responses_relay.cli import UserError, environment
from responses_relay.cli.child.handle import Ending, Launch, Relay, Started
from responses_relay.cli.draft import Draft
from responses_relay.cli.run import command
from responses_relay.cli.run.arguments import parse
from responses_relay.cli.run.codex import trap
from responses_relay.cli.run.codex.command_line import recognise
from responses_relay.cli.run.codex.config import CodexConfig
from responses_relay.cli.run.codex.interception import Interception, outside_any_run
from responses_relay.cli.run.codex.providers import Providers
from responses_relay.cli.run.codex.repointing import (
    CA_VARIABLE,
    Repointing,
    RunningRelay,
    read_authorities,
)
from responses_relay.cli.run.exits import CANNOT_RUN, NOT_FOUND, RELAY_FAILED, say


def main(argv: list[str]) -> int:
    arguments = parse(argv)
    program = arguments.command[0]
    if not shutil.which(program):
        if os.sep in program and os.path.exists(program):
            say(f"cannot run {program}: it is not an executable file")
            return CANNOT_RUN
        say(f"command not found: {program}")
        return NOT_FOUND
    try:
        status = _Run(arguments).status()
    except UserError as error:
        say(str(error))
        return RELAY_FAILED
    except KeyboardInterrupt:
        status = -signal.SIGINT
    if status < 0:
        return command.die_of(-status)
    return status


class _Run:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._codex = _providers_of(arguments.command)
        self._folder = Path(tempfile.mkdtemp(prefix="responses-relay-"))
        self._log = self._folder / "relay.log"
        self._recording = self._folder / "run.flows"
        self._codex_folder = self._folder / "codex"
        self._codex_folder.mkdir()
        self._draft: Draft | None = None
        self._extends = False
        if arguments.record:
            self._draft = Draft(arguments.record, self._recording)
            if arguments.replay:
                self._extends = arguments.record.resolve() == arguments.replay.resolve()
        self._offline = bool(arguments.replay) and not self._extends
        self._upstream, self._source = self._choose_upstream()

    def _choose_upstream(self) -> tuple[str, str]:
        try:
            return choose_upstream(self._arguments.upstream, self._codex)
        except UserError:
            if self._offline and not self._codex:  # No server is contacted, so none need be chosen.
                return environment.OPENAI, "the default"
            shutil.rmtree(self._folder)
            raise

    def status(self) -> int:
        relay = self._start()
        with command.signals_held():
            try:
                status = self._run_command(relay)
            except UserError as error:
                say(str(error))
                status = RELAY_FAILED
            finally:
                ending = relay.close()
                shutil.rmtree(self._codex_folder, ignore_errors=True)
            if ending:
                self._summarise(ending)
            else:
                say(f"the relay stopped unexpectedly; its log is {self._log}")
                status = status or RELAY_FAILED
            saved = self._save(status, ending)
        page = self._arguments.html
        if page and ending:
            if ending.tally.total:
                status = self._write_page(relay.started, saved) or status
            else:
                say(f"there was nothing to report, so {page} was not written.")
        if not self._draft:
            self._recording.unlink(missing_ok=True)
        return status

    def _start(self) -> Relay:
        try:
            if self._draft:
                self._draft.begin(self._extends)
            page = self._arguments.html
            if page:
                recordings = filter(None, (self._arguments.record, self._arguments.replay))
                if page.resolve() in map(Path.resolve, recordings):
                    raise UserError(f"--html would overwrite the recording {page}")
                Draft(page, page).begin(extend=False)
            return Relay("responses_relay.cli.run.addon", self._launch(), self._log)
        except UserError as error:
            if str(self._log) not in str(error):
                shutil.rmtree(self._folder)
            raise UserError(self._in_user_terms(str(error))) from None

    def _launch(self) -> Launch:
        arguments = self._arguments
        own = {
            "relay_record": self._draft and self._recording,
            "relay_replay": self._recording if self._extends else arguments.replay,
            "relay_chat": arguments.chat,
        }
        settings = [*arguments.set, *(f"{name}={value}" for name, value in own.items() if value)]
        defaults: dict[str, dict[str, object]] = {
            "relay_bridge": {"relay_bridge": True, "relay_bridge_stored": False}
        }
        if arguments.html:
            defaults["relay_record"] = {"relay_record": str(self._recording)}
        authorities = self._authorities_for_codex()
        if authorities:
            option = "ssl_verify_upstream_trusted_ca"
            defaults[option] = {option: str(authorities)}
        return Launch(self._upstream, self._source, settings, defaults, arguments.web)

    def _authorities_for_codex(self) -> Path | None:
        """The relay must trust the servers that Codex would have trusted."""
        added = read_authorities(outside_any_run(os.environ).get(CA_VARIABLE, ""))
        if not added:
            return None
        file = self._codex_folder / "upstreams.pem"
        file.write_bytes(
            read_authorities(os.environ.get("SSL_CERT_FILE") or certifi.where()) + added
        )
        return file

    def _run_command(self, relay: Relay) -> int:
        self._announce(relay.started)
        interception = Interception(self._codex_folder)
        words, variables = self._prepare(relay, interception)
        with trap.Trap(interception.trap_file) as stray:
            try:
                status = command.run(words, variables, relay, lambda: stray.has_caught)
            except OSError as error:
                say(f"cannot run {words[0]}: {error.strerror}")
                return CANNOT_RUN
        if stray.has_caught:
            raise UserError(trap.EXPLANATION)
        if status is None:
            return RELAY_FAILED
        return status

    def _announce(self, started: Started) -> None:
        if self._offline:
            say(f"replaying {self._arguments.replay}")
        else:
            say(f"upstream {started.upstream} ({self._source})")
        say(f"log in {self._log}")
        if started.web_url:
            say(f"traffic at {started.web_url}")

    def _prepare(
        self, relay: Relay, interception: Interception
    ) -> tuple[list[str], dict[str, str]]:
        """The command to run, and its environment."""
        running = RunningRelay(
            folder=str(self._codex_folder),
            address=urlsplit(relay.started.base_url).netloc,
            authority=relay.call("open_routes", folder=str(self._codex_folder)),
            upstream=relay.started.upstream,
            upstream_was_given=self._arguments.upstream is not None,
            offline=self._offline,
        )
        interception.install(running)
        if self._codex:
            codex = Repointing(self._codex, running).result()
            return codex.command, interception.codex_environment(
                self._codex.config.environment, codex
            )
        if recognise(self._arguments.command):  # It calls no model, as in `codex login`.
            return self._arguments.command, dict(os.environ)
        changes = environment.pointing_at(relay.started.base_url, os.environ)
        if self._offline and not os.environ.get("OPENAI_API_KEY"):
            changes["OPENAI_API_KEY"] = environment.NO_KEY
        words = interception.command(self._arguments.command)
        return words, interception.environment(os.environ, changes)

    def _summarise(self, ending: Ending) -> None:
        for warning in ending.warnings:
            say(self._in_user_terms(warning))
        say(ending.summary or "summary: no request to a model came through the relay.")

    def _in_user_terms(self, message: str) -> str:
        return self._draft.as_target(message) if self._draft else message

    def _save(self, status: int, ending: Ending | None) -> Path | None:
        """Returns where the draft is now, if there was one."""
        draft = self._draft
        if not draft:
            return None
        tally = ending and ending.tally
        if tally and not (tally.forwarded if self._extends else tally.total):
            draft.discard()
            say(f"there was nothing to record, so {draft.target} was not written.")
            return draft.target
        good = tally and tally.ended_well and status == 0
        if not good and (draft.target.exists() or not tally):
            say(f"the run failed, so {draft.target} is as it was. This run is in {draft.path}.")
            return draft.path
        try:
            draft.keep()
        except UserError as error:
            raise UserError(f"{error}. This run is in {draft.path}.") from None
        say(f"recorded in {draft.target}")
        return draft.target

    def _write_page(self, started: Started, saved: Path | None) -> int:
        from responses_relay.cli import report

        words = [f"--html={self._arguments.html}"]
        prices = started.options["prices"]
        if prices:
            words.append(f"--prices={prices}")
        with suppress(OSError):  # The report then says that it cannot write.
            self._arguments.html.parent.mkdir(parents=True, exist_ok=True)
        with redirect_stdout(io.StringIO()):  # stdout is the command's alone.
            failed = report.main([*words, "--", str(saved or started.options["record"])])
        if not failed:
            say(f"report in {self._arguments.html}")
        return RELAY_FAILED if failed else 0


def _providers_of(words: list[str]) -> Providers | None:
    """None unless the command is a Codex that calls a model."""
    codex = recognise(words)
    if not codex or not codex.calls_a_model:
        return None
    providers = Providers(CodexConfig(codex, outside_any_run(os.environ)))
    providers.check()
    return providers


def choose_upstream(given: str | None, codex: Providers | None) -> tuple[str, str]:
    """Its URL, and where that came from."""
    if given is not None:
        return given, "--upstream"
    if codex:
        return codex.address(codex.chosen), f"Codex's provider {codex.chosen!r}"
    return environment.upstream_in(os.environ)

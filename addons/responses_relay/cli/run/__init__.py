"""`responses-relay run`: a relay that lasts as long as one command."""

import argparse
import io
import os
import shutil
import signal
import sys
import tempfile
from contextlib import redirect_stdout, suppress
from pathlib import Path

from responses_relay.cli import UserError, environment
from responses_relay.cli.child.handle import Ending, Launch, Relay, Started
from responses_relay.cli.draft import Draft
from responses_relay.cli.run import codex, command
from responses_relay.cli.run.arguments import parse

# As for `env` and `timeout`, so that they are not taken for the command's own.
_RELAY_FAILED, _CANNOT_RUN, _NOT_FOUND = 125, 126, 127


def _say(message: str) -> None:
    with suppress(OSError):  # The terminal may have closed, and there is still work to finish.
        print(message if message.startswith("relay: ") else f"relay: {message}", file=sys.stderr)


def main(argv: list[str]) -> int:
    arguments = parse(argv)
    program = arguments.command[0]
    if not shutil.which(program):
        if os.sep in program and os.path.exists(program):
            _say(f"cannot run {program}: it is not an executable file")
            return _CANNOT_RUN
        _say(f"command not found: {program}")
        return _NOT_FOUND
    try:
        status = _Run(arguments).status()
    except UserError as error:
        _say(str(error))
        return _RELAY_FAILED
    except KeyboardInterrupt:
        status = -signal.SIGINT
    return command.die_of(-status) if status < 0 else status


class _Run:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._codex = codex.recognise(arguments.command, os.environ)
        self._upstream, self._source = choose_upstream(arguments.upstream, self._codex)
        self._folder = Path(tempfile.mkdtemp(prefix="responses-relay-"))
        self._log, self._recording = self._folder / "relay.log", self._folder / "run.flows"
        record, replay = arguments.record, arguments.replay
        self._draft = Draft(record, self._recording) if record else None
        self._extends = bool(record and replay and record.resolve() == replay.resolve())

    def status(self) -> int:
        relay = self._start()
        with command.signals_held():
            try:
                status = self._run_command(relay)
            finally:
                ending = relay.close()
            if ending:
                self._summarise(ending)
            else:
                _say(f"the relay stopped unexpectedly; its log is {self._log}")
                status = status or _RELAY_FAILED
            saved = self._save(status, ending)
        if (page := self._arguments.html) and ending:
            if ending.tally.total:
                status = self._write_page(relay.started, saved) or status
            else:
                _say(f"there was nothing to report, so {page} was not written.")
        if not self._draft:
            self._recording.unlink(missing_ok=True)
        return status

    def _start(self) -> Relay:
        try:
            if self._draft:
                self._draft.begin(self._extends)
            if page := self._arguments.html:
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
        return Launch(self._upstream, self._source, settings, defaults, arguments.web)

    def _run_command(self, relay: Relay) -> int:
        started, words = relay.started, self._arguments.command
        offline = self._arguments.replay and not self._extends
        upstream = f"upstream {started.upstream} ({self._source})"
        _say(f"replaying {self._arguments.replay}" if offline else upstream)
        _say(f"log in {self._log}")
        if started.web_url:
            _say(f"traffic at {started.web_url}")
        variables = os.environ | environment.pointing_at(started.base_url, os.environ)
        if self._codex:
            words, changes = self._codex.repointed(started.base_url)
            variables |= changes
        if offline:
            key = (self._codex and self._codex.key_variable) or "OPENAI_API_KEY"
            variables[key] = variables.get(key) or environment.NO_KEY
        try:
            status = command.run(words, variables, relay)
        except OSError as error:
            _say(f"cannot run {words[0]}: {error.strerror}")
            return _CANNOT_RUN
        return _RELAY_FAILED if status is None else status

    def _summarise(self, ending: Ending) -> None:
        for warning in ending.warnings:
            _say(self._in_user_terms(warning))
        _say(ending.summary or "summary: no request to a model came through the relay.")

    def _in_user_terms(self, message: str) -> str:
        return self._draft.as_target(message) if self._draft else message

    def _save(self, status: int, ending: Ending | None) -> Path | None:
        """Returns where the draft is now, if there was one."""
        if not (draft := self._draft):
            return None
        tally = ending and ending.tally
        if tally and not (tally.forwarded if self._extends else tally.total):
            draft.discard()
            _say(f"there was nothing to record, so {draft.target} was not written.")
            return draft.target
        good = tally and tally.ended_well and status == 0
        if not good and (draft.target.exists() or not tally):
            _say(f"the run failed, so {draft.target} is as it was. This run is in {draft.path}.")
            return draft.path
        try:
            draft.keep()
        except UserError as error:
            raise UserError(f"{error}. This run is in {draft.path}.") from None
        _say(f"recorded in {draft.target}")
        return draft.target

    def _write_page(self, started: Started, saved: Path | None) -> int:
        from responses_relay.cli import report

        words = [f"--html={self._arguments.html}"]
        if prices := started.options["prices"]:
            words.append(f"--prices={prices}")
        with suppress(OSError):  # The report then says that it cannot write.
            self._arguments.html.parent.mkdir(parents=True, exist_ok=True)
        with redirect_stdout(io.StringIO()):  # stdout is the command's alone.
            failed = report.main([*words, "--", str(saved or started.options["record"])])
        if not failed:
            _say(f"report in {self._arguments.html}")
        return _RELAY_FAILED if failed else 0


def choose_upstream(given: str | None, client: codex.Codex | None) -> tuple[str, str]:
    """Its URL, and where that came from."""
    if given is not None:
        return given, "--upstream"
    if client:
        return client.upstream(), f"Codex's provider {client.provider!r}"
    return environment.upstream_in(os.environ)

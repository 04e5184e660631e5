"""A program that becomes Codex, repointed for the home and the arguments that it has by now.

Its arguments are the run's folder, and then Codex's own command.
"""

import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from responses_relay.launch.codex.command_line import CodexCommand, recognise
from responses_relay.launch.codex.config import CodexConfig
from responses_relay.launch.codex.interception import DERIVED_VARIABLE, Interception
from responses_relay.launch.codex.providers import Providers
from responses_relay.launch.codex.repointing import Repointed, Repointing
from responses_relay.launch.codex.running import RunningRelay
from responses_relay.launch.errors import CANNOT_RUN, NOT_FOUND, RELAY_FAILED, UserError, say
from responses_relay.launch.run import routes


def main() -> NoReturn:
    folder, *words = sys.argv[1:]
    interception = Interception(Path(folder))
    environment = interception.removed_from(os.environ)
    command = recognise(words) or CodexCommand(words[:1], words[1:])
    if command.calls_a_model:
        try:
            codex = _repoint(command, environment, interception.read_relay())
        except (UserError, OSError) as error:
            say(f"Codex was not started: {error}")
            sys.exit(RELAY_FAILED)
        words = codex.command
        environment = interception.codex_environment(environment, codex)
    # Python ignores these two, and Codex would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, environment)
    except FileNotFoundError:
        say(f"command not found: {words[0]}")
        sys.exit(NOT_FOUND)
    except OSError as error:
        say(f"cannot run {words[0]}: {error.strerror}")
        sys.exit(CANNOT_RUN)


def _repoint(
    command: CodexCommand, environment: Mapping[str, str], relay: RunningRelay
) -> Repointed:
    # Behind a wrapper, our earlier overrides may be for another configuration than this one.
    route = f":{relay.address.rpartition(':')[2]}{routes.PREFIX}"
    command = command.without_overrides(lambda text: route in text)
    derived = os.environ.get(DERIVED_VARIABLE, "").split()
    command = command.without_overrides(lambda text: text in derived)
    # `-c openai_base_url=$OPENAI_BASE_URL` asks for the relay. If the user had not set that
    # variable, it names no server, and must not take the provider's key to our default one.
    own_variable = environment.get("OPENAI_BASE_URL", "").strip()
    if not own_variable:
        command = command.without_overrides(lambda text: _only_names_relay(text, relay))
    providers = Providers(CodexConfig(command, environment))
    providers.check()
    codex = Repointing(providers, relay).result()
    if not relay.offline and codex.upstream != relay.upstream:
        say(f"upstream {codex.upstream} (Codex's provider {providers.chosen!r})")
    return codex


def _only_names_relay(override: str, relay: RunningRelay) -> bool:
    key, _, value = override.partition("=")
    return key.strip().endswith("base_url") and f"//{relay.address}/" in f"{value}/"

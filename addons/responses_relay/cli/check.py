"""`responses-relay check URL`: what a server really does, and the options that suit it."""

import argparse
import asyncio
import json
import os
import re
import signal
import ssl
from urllib.parse import SplitResult

from mitmproxy.exceptions import OptionsError

from responses_relay.checking.client import MOST_REQUESTS, ProbeClient, Target
from responses_relay.checking.survey import CannotCheck, Survey
from responses_relay.cli.output import print_message, print_text
from responses_relay.launch.child import proxies, trust
from responses_relay.launch.child.upstream_url import parse_upstream
from responses_relay.support.progress import Progress

_ENDPOINT = re.compile(r"(/responses|/chat/completions|/models)$")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Find out what a server really does, and which options suit it. This sends at "
        f"most {MOST_REQUESTS} small requests, which spend tokens, with the key in OPENAI_API_KEY."
    )
    add = parser.add_argument
    add("url", metavar="URL", help="the base URL, as in http://localhost:8080/v1")
    add("--model", metavar="NAME", help="needed unless the server lists just one")
    add("--json", action="store_true", help="print the result as JSON")


def run(arguments: argparse.Namespace) -> int:
    progress = Progress("responses-relay check")

    def say(message: str) -> None:
        progress.erase()
        print_message("check", message)

    try:
        url = _base_url(arguments.url)
        client = ProbeClient(Target(url, _key(), _proxy(url), _tls()), progress.show)
        with progress:
            findings = asyncio.run(Survey(client, say).findings(arguments.model))
    except CannotCheck as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    text = json.dumps(findings.plain(), indent=2) if arguments.json else findings.lines()
    return 0 if print_text(text, encoding="utf-8") else 1


def _base_url(text: str) -> SplitResult:
    if not text.strip():
        raise CannotCheck("the URL is empty")
    try:
        url = parse_upstream(text)
    except ValueError as error:
        raise CannotCheck(f"this command {error}") from None
    return url._replace(path=_ENDPOINT.sub("", url.path.rstrip("/")), fragment="")


def _key() -> str:
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise CannotCheck("the key in OPENAI_API_KEY has a character that no header can carry")
    return key


def _proxy(url: SplitResult) -> str | None:
    try:
        proxies.check_proxy(url)
    except OptionsError as error:
        raise CannotCheck(str(error)) from None
    return proxies.proxy_for(url)


def _tls() -> ssl.SSLContext:
    try:
        return trust.client_context()
    except ValueError as error:
        raise CannotCheck(str(error)) from None

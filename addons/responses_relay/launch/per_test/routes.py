"""The HTTP routes by which a test runner drives its suite. docs/test-runners.md describes them."""

import hmac
import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mitmproxy import http
from mitmproxy.exceptions import AddonHalt

from responses_relay import flows
from responses_relay.api import endpoints, jsontext
from responses_relay.api.errors import FAULT, ApiError
from responses_relay.api.jsontext import Object
from responses_relay.launch.errors import UserError
from responses_relay.launch.per_test import withheld
from responses_relay.launch.per_test.running_test import EndOfTest
from responses_relay.launch.per_test.suite import PREFIX, Suite
from responses_relay.portable.recording_names import MODES, SUFFIXES
from responses_relay.recording.files import FlowFileError
from responses_relay.replay.injection import parse_faults
from responses_relay.support import faults

ROOT = "/_relay/suite"
_PATH = re.compile(rf"{ROOT}(?:/tests/([^/]+))?(/.*)?", re.DOTALL)
_LARGEST_BODY = 4 * 1024**2
_KINDS = {str: "text", bool: "true or false", list: "a list of texts", dict: "an object of texts"}
_WRONG_SECRET = ApiError(
    401, "This route takes the suite's secret, as `Authorization: Bearer SECRET`.", "wrong_secret"
)
_NO_ROUTE = ApiError(404, "A suite has no such route.", "not_found")
_NO_TEST = ApiError(404, "No running test has this id.", "no_test")


class Fields:
    """A request's JSON object. Raises `UserError` for a field that is unknown or wrong."""

    def __init__(self, request: http.Request, known: tuple[str, ...]) -> None:
        data = flows.body_of(request, _LARGEST_BODY).data
        fields = None if data is None else jsontext.load_object(data or b"{}")
        if fields is None:
            raise UserError("the body must be a JSON object of at most 4 MiB.")
        for name in fields.keys() - set(known):
            raise UserError(f"this route takes {', '.join(known) or 'no field'}, not {name!r}.")
        self._fields = fields

    def get(self, name: str, kind: type, default: object = None) -> Any:
        """With no `default`, the field is required."""
        value: Any = self._fields.get(name)
        if value is None:
            value = default
        if not (isinstance(value, kind) and _holds_only_texts(value)):
            raise UserError(f"{name} takes {_KINDS[kind]}.")
        return value

    def choice(self, name: str, choices: tuple[str, ...]) -> str | None:
        value: str = self.get(name, str, "")
        if value and value not in choices:
            raise UserError(f"{name} takes one of {', '.join(choices)}, not {value!r}.")
        return value or None


def _holds_only_texts(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return not isinstance(value, list) or all(isinstance(part, str) for part in value)


type Handler = Callable[[str, Fields], Awaitable[Object]]
"""It takes the id in the path, if there is one."""


class SuiteRoutes:
    """The addon that answers the routes.

    `base_url` is the relay's own, with the upstream's path. `ended` hears of each test's end.
    """

    def __init__(self, suite: Suite, base_url: str, ended: Callable[[EndOfTest], None]) -> None:
        self.secret = secrets.token_urlsafe(32)
        suite.keep_secret({"RELAY_SUITE_SECRET": self.secret})
        self._suite = suite
        self._base_url = urlsplit(base_url)
        self._ended = ended
        self.url = f"http://{self._base_url.netloc}{ROOT}"
        self._routes: dict[str, tuple[Handler, tuple[str, ...]]] = {
            "POST /tests": (
                self._begin,
                ("name", "folder", "mode", "format", "shared", "next_name", "next_folder"),
            ),
            "POST /tests/ID/faults": (self._inject, ("faults",)),
            "GET /tests/ID/exchanges": (self._exchanges, ()),
            "GET /tests/ID/misses": (self._misses, ()),
            "POST /tests/ID/end": (self._end, ("passed",)),
            "GET /tests/ID/upstreams": (self._recorded_upstreams, ()),
            "POST /tests/ID/environment": (self._withhold, ("variables",)),
            "POST /secrets": (self._keep_secret, ("variables",)),
            "POST /upstreams": (self._listen, ("origin", "path")),
            "POST /pass-through": (self._pass_through, ()),
        }

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        """Keep a call to a route from the other addons, since it is not a test's traffic."""
        if _PATH.fullmatch(endpoints.bare_path(flow.request.path)):
            raise AddonHalt

    responseheaders = response = error = requestheaders

    async def request(self, flow: http.HTTPFlow) -> None:
        path = _PATH.fullmatch(endpoints.bare_path(flow.request.path))
        if not path or flow.response:
            return
        try:
            answer = await self._answer(flow.request, path[1], path[2] or "")
        except FlowFileError as error:
            answer = ApiError(400, str(error), "bad_recording")
        except UserError as error:
            answer = ApiError(400, str(error), "invalid_request")
        except Exception as error:
            faults.report(error)
            answer = FAULT
        if isinstance(answer, ApiError):
            flow.response = flows.error_response(answer)
        else:
            flow.response = flows.json_response(200, jsontext.dumps(answer))
        raise AddonHalt

    async def _answer(self, request: http.Request, key: str | None, rest: str) -> Object | ApiError:
        given = request.headers.pop("authorization", "")  # So no view or file shows it.
        if not hmac.compare_digest(
            given.encode(errors="replace"), f"Bearer {self.secret}".encode()
        ):
            return _WRONG_SECRET
        route = self._routes.get(f"{request.method} {'/tests/ID' if key else ''}{rest}")
        if not route:
            return _NO_ROUTE
        if key and key not in self._suite.tests:
            return _NO_TEST
        handle, known = route
        fields = Fields(request, known)
        request.content = b""  # It may hold a whole environment.
        return await handle(key or "", fields)

    async def _begin(self, _: str, fields: Fields) -> Object:
        name = fields.get("name", str)
        if not name:
            raise UserError("name must not be empty.")
        folder = fields.get("folder", str, "")
        mode = fields.choice("mode", MODES) or self._suite.options.mode
        form = fields.choice("format", tuple(SUFFIXES))
        next_name = fields.get("next_name", str, "")
        next_folder = fields.get("next_folder", str, folder)
        key = self._suite.begin(name, folder, mode, form, fields.get("shared", bool, False))
        if next_name:
            self._suite.expect(next_name, next_folder, mode, form)
        recording = self._suite.tests[key].recording
        return {
            "id": key,
            "base_url": self._base_url._replace(path=PREFIX + key + self._base_url.path).geturl(),
            "recording": str(recording.path),
            "replays": recording.replays,
            "records": recording.records,
        }

    async def _inject(self, key: str, fields: Fields) -> Object:
        try:
            self._suite.tests[key].parts.injector.add(parse_faults(fields.get("faults", list)))
        except ValueError as error:
            raise UserError(f"inject {error}.") from None
        return {}

    async def _exchanges(self, key: str, _: Fields) -> Object:
        return {"exchanges": await self._suite.tests[key].exchanges()}

    async def _misses(self, key: str, _: Fields) -> Object:
        test = self._suite.tests[key]
        return {"misses": test.misses(), "stops": test.stops}

    async def _end(self, key: str, fields: Fields) -> Object:
        ending = await self._suite.end(key, fields.get("passed", bool))
        self._ended(ending)
        return asdict(ending)

    async def _recorded_upstreams(self, key: str, _: Fields) -> Object:
        return {"upstreams": self._suite.tests[key].paths.upstreams()}

    async def _withhold(self, key: str, fields: Fields) -> Object:
        test = self._suite.tests[key]
        folders = {test.recording.path.parent, Path.cwd()}
        test.withheld = withheld.keys_near(folders, fields.get("variables", dict))
        return {}

    async def _keep_secret(self, _: str, fields: Fields) -> Object:
        self._suite.keep_secret(fields.get("variables", dict))
        return {}

    async def _listen(self, _: str, fields: Fields) -> Object:
        origin = fields.get("origin", str)
        return {"port": await self._suite.listeners.open(origin, fields.get("path", str, ""))}

    async def _pass_through(self, _: str, __: Fields) -> Object:
        self._suite.pass_through()
        return {}

"""Translation between chat completions and Petals' `POST /api/v1/generate`."""

import math
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from responses_relay.api import jsontext, sse
from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import Object, dumps, object_at, string_at
from responses_relay.api.observers import DONE
from responses_relay.api.outcome import Failure
from responses_relay.dialects.base import Dialect, Outgoing, Reply, Untranslatable
from responses_relay.support.text import clip

_DEFAULT_MODEL = "stabilityai/StableBeluga2"
_DEFAULT_TOKENS = 256
_MOST_TOKENS = 4096
_TOKEN_LIMITS = ("max_new_tokens", "max_completion_tokens", "max_output_tokens", "max_tokens")
_SAMPLING = ("temperature", "top_k", "top_p")
_END_OF_TEXT = ("</s>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|im_end|>")
# Petals' chat models end a turn with ###, with which Markdown also begins a heading.
_NEXT_TURN = re.compile(
    r"(?<!#)#{3,}+\s*+(?:(?:User|Human|Assistant|System):|\Z|"
    + "|".join(map(re.escape, _END_OF_TEXT))
    + r")|(?:^|\n)[ \t]*User:"
)
_SPEAKERS = {"user": "User", "assistant": "Assistant"}
_ERROR_TYPES = {401: "authentication_error", 403: "authentication_error", 429: "rate_limit_error"}

_TRANSLATED = frozenset(
    {"model", "prompt", "input", "messages", "stop", "stream", "stream_options"}
    | {"repetition_penalty", *_SAMPLING, *_TOKEN_LIMITS}
)
# These label a request and cannot change its answer.
_LABELS = frozenset(
    {"metadata", "user", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"}
    | {"service_tier", "parallel_tool_calls"}
)
# Any other field is refused, unless it is empty or has one of these values, which ask for nothing.
_ASKS_NOTHING: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "store": (False,),
}
_DESCRIPTIONS = {
    "n": "`n` above 1",
    "response_format": "a JSON `response_format`",
    "modalities": "audio, or any `modalities` but text",
    "functions": "tools (`functions`)",
    "tool_choice": "tools (`tool_choice`)",
}


def _unsupported(param: str, what: str) -> Untranslatable:
    return Untranslatable(param, f"Petals does not support {what}.", "unsupported_parameter")


@dataclass(frozen=True)
class Generation:
    model: str
    prompt: str
    form: bytes
    stops: tuple[str, ...]
    stream: bool
    stream_usage: bool


def translate(request: Object) -> Generation:
    """Raises `Untranslatable`."""
    request = {key: value for key, value in request.items() if value is not None}
    for key, value in request.items():
        if key in _TRANSLATED or key in _LABELS:
            continue
        if value not in ([], {}, *_ASKS_NOTHING.get(key, ())):
            raise _unsupported(clip(key, 100), _DESCRIPTIONS.get(key, f"`{clip(key, 100)}`"))
    model = request.get("model") or _DEFAULT_MODEL
    stops = request.get("stop", [])
    if isinstance(stops, str):
        stops = [stops]
    if not isinstance(model, str):
        raise Untranslatable("model", "`model` takes a string.")
    if not (isinstance(stops, list) and all(isinstance(s, str) for s in stops)):
        raise Untranslatable("stop", "`stop` takes a string or a list of strings.")
    prompt = _prompt(request)
    try:
        form = urlencode({"model": model, "inputs": prompt, **_sampling(request)}).encode()
    except UnicodeEncodeError:
        raise Untranslatable("messages", "The prompt holds a lone surrogate.") from None
    return Generation(
        model=model,
        prompt=prompt,
        form=form,
        stops=tuple(filter(None, stops)),
        stream=request.get("stream") is True,
        stream_usage=object_at(request, "stream_options").get("include_usage") is True,
    )


def _prompt(request: Object) -> str:
    for key in ("prompt", "input"):
        given = request.get(key)
        if given:
            if not isinstance(given, str):
                raise Untranslatable(key, f"`{key}` takes a string.")
            if given.strip():
                return given
    messages = request.get("messages", [])
    if not (isinstance(messages, list) and all(isinstance(m, dict) for m in messages)):
        raise Untranslatable("messages", "`messages` takes a list of objects.")
    said = [(string_at(message, "role") or "", _text(message)) for message in messages]
    if not any(text.strip() for _, text in said):
        message = "There is no prompt: send `messages`, `prompt` or `input` with some text."
        raise Untranslatable("messages", message, "missing_required_parameter")
    system = [text for role, text in said if role not in _SPEAKERS and text]
    turns = [f"{_SPEAKERS[role]}: {text}" for role, text in said if role in _SPEAKERS]
    if not (turns and turns[-1].startswith("Assistant")):
        turns.append("Assistant:")
    if system:
        turns.insert(0, "System:\n" + "\n\n".join(system))
    return "\n\n".join(turns)


def _text(message: Object) -> str:
    role = string_at(message, "role")
    if role in ("tool", "function") or message.get("tool_calls") or message.get("function_call"):
        raise _unsupported("messages", "tools (a message holds a tool call or its result)")
    if role not in ("system", "developer", *_SPEAKERS):
        raise _unsupported("messages", f"the role {clip(str(message.get('role')), 100)!r}")
    if message.get("audio"):
        raise _unsupported("messages", "audio")
    content = message.get("content")
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise Untranslatable("messages", "A message's `content` takes a string or a list of parts.")
    for part in content:
        kind = string_at(part, "type")
        if kind not in ("text", "input_text"):
            raise _unsupported("messages", f"content of type `{clip(str(kind), 100)}`")
        if string_at(part, "text") is None:
            raise Untranslatable("messages", "A text part's `text` takes a string.")
    return "\n".join(part["text"] for part in content)


def _sampling(request: Object) -> dict[str, float]:
    numbers: dict[str, float] = {}
    for key in (*_TOKEN_LIMITS, *_SAMPLING, "repetition_penalty"):
        if key in request:
            if type(request[key]) not in (int, float):
                raise Untranslatable(key, f"`{key}` takes a number.")
            numbers[key] = request[key]
    limits = [numbers.pop(key) for key in _TOKEN_LIMITS if key in numbers]
    tokens = next((limit for limit in limits if limit > 0), _DEFAULT_TOKENS)
    if "top_k" in numbers:
        numbers["top_k"] = max(1, int(numbers["top_k"]))
    sample = any(key in numbers for key in _SAMPLING)
    if numbers.get("temperature") == 0:
        sample = False
        del numbers["temperature"]  # Greedy needs none, and a sampler would divide by it.
    return {
        "max_new_tokens": max(1, min(int(tokens), _MOST_TOKENS)),
        "do_sample": int(sample),
        **numbers,
    }


def _bad_gateway(message: str) -> ApiError:
    return ApiError(502, clip(message, 2000), "petals_error", "api_error")


def _generated(status: int, body: bytes | None, model: str) -> str | ApiError:
    """The text in a reply of Petals', or the error to give the client."""
    reply = jsontext.load_object(body or b"")
    # The rest of a traceback shows the server's paths and code.
    cause = (string_at(reply, "traceback") or "").strip().rpartition("\n")[2].strip()
    if status >= 400:
        detail = cause or Failure.read(reply or {}).message
        message = f"Petals answered HTTP {status}."
        if detail:
            message = clip(f"Petals answered HTTP {status}: {detail}", 2000)
        return ApiError(status, message, "petals_error", _ERROR_TYPES.get(status, "api_error"))
    if reply is None or status >= 300:
        return _bad_gateway(f"Petals answered HTTP {status} with something that is not JSON.")
    if reply.get("ok") is False:
        if cause == f"KeyError: {model!r}":  # Petals looks the model up in a dictionary.
            message = f"This Petals server does not have the model {clip(model, 200)!r}."
            return ApiError(400, message, "model_not_found", param="model")
        return _bad_gateway(cause or "Petals failed and gave no reason.")
    text = string_at(reply, "outputs")
    if text is None:
        return _bad_gateway("Petals' reply has no `outputs` text.")
    return text


def _until_stop(output: str, stops: tuple[str, ...]) -> tuple[str, str]:
    """The text before the first mark that ends it, and the finish reason."""
    cuts = [output.find(mark) for mark in (*_END_OF_TEXT, *stops) if mark in output]
    next_turn = _NEXT_TURN.search(output)
    if next_turn:
        cuts.append(next_turn.start())
    if not cuts:
        return output.strip(), "length"
    return output[: min(cuts)].strip(), "stop"


def _completion(generation: Generation, output: str, name: str, created: int) -> bytes:
    """The body of the reply: a `chat.completion`, or a stream of its chunks."""
    text, finish = _until_stop(output, generation.stops)
    asked = math.ceil(len(generation.prompt) / 4)
    given = math.ceil(len(text) / 4)
    usage = {"prompt_tokens": asked, "completion_tokens": given, "total_tokens": asked + given}
    head = {"id": f"chatcmpl-{name}", "created": created, "model": generation.model}
    if not generation.stream:
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return dumps({**head, "object": "chat.completion", "choices": [choice], "usage": usage})
    steps = [({"role": "assistant", "content": ""}, None), ({"content": text}, None), ({}, finish)]
    chunks: list[Object] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        for delta, reason in steps
    ]
    if generation.stream_usage:
        chunks.append({"choices": [], "usage": usage})
    events = [dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    return b"".join(map(sse.encode, [*events, DONE]))


class Petals(Dialect):
    name = "Petals"
    _generation: Generation

    def __init__(self, url: str, name: str, now: int) -> None:
        self._url = url
        self._name = name
        self._now = now

    def request(self, outgoing: Outgoing) -> Outgoing:
        self._generation = translate(jsontext.loads(outgoing.body))
        return Outgoing(self._url, self._generation.form, "application/x-www-form-urlencoded")

    def reply(self, reply: Reply) -> Reply:
        output = _generated(reply.status, reply.body, self._generation.model)
        if isinstance(output, ApiError):
            return Reply(output.status, output.body())
        body = _completion(self._generation, output, self._name, self._now)
        return Reply(200, body, streamed=self._generation.stream)

    def no_reply(self, problem: str) -> ApiError:
        return _bad_gateway(f"Petals gave no answer: {problem}")

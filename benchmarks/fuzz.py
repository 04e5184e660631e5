"""Coverage-guided fuzzing of the SSE framer, JSON editor, chat translator and text form.

An input that breaks a check is written to the current folder as `crash-…`. Add it to the tests.
"""

import argparse
import logging
import random
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["responses_relay", "tests", "json"]):
    from responses_relay.recording import files
    from tests.harness import chat_fuzz, reference, text_form

ROOT = Path(__file__).parents[1]
SECONDS_FOR_AN_INPUT = 20
"""Instrumented code is some ten times slower than the real thing."""


def framer(data: bytes) -> None:
    """The first byte picks the limit, and the next four where the chunks are cut."""
    if data:
        reference.check_framer(data[5:], data[1:5], data[0] or 10**6)


def editor(data: bytes) -> None:
    """The first byte picks the edit. Each NUL starts the next turn's body, for the fast path."""
    if not data:
        return
    store = (b"false", b"true", None)[data[0] % 3]
    bodies: list[bytes] = []
    for part in data[1:].split(b"\0"):
        body = part
        if bodies and part:  # Its first byte says how much of the turn before it repeats.
            body = bodies[-1][: part[0]] + part[1:]
        reference.check_editor(body, store)
        bodies.append(body)
    reference.check_fast_path(bodies)


def translator(data: bytes) -> None:
    """A chat stream. The first two bytes say where its chunks are cut."""
    chat_fuzz.check_reply(data[2:], data[:2])


def requests(data: bytes) -> None:
    """A Responses request, to be translated to chat."""
    chat_fuzz.check_translation(data)


def text(data: bytes) -> None:
    """A text recording is refused in the reader's own words, or is the same once written again."""
    with TemporaryDirectory() as folder:
        file = Path(folder, "recording.yaml")
        file.write_bytes(data)
        try:
            flows = list(files.read(file))
        except files.FlowFileError:
            return
        if flows:
            text_form.assert_comes_back(file, flows)


_WORD = re.compile(rb"""[\w$./-]+|'[^'\n]*'|\[[^][\n]*\]|\{[^{}\n]*\}""")
_ODD_VALUES = rb"""null true -1 0 1.5 1e400 99999999999999999999 '' [] {} [[]] [null] [{}] why?
    "\ud83d" "\0" "\u00e9\r\n" "\x85" &a *a""".split()


def mutated_text(data: bytes, longest: int, seed: int) -> bytes:
    """A changed byte seldom gets past the YAML parser, so most changes are of a key or a value."""
    chance = random.Random(seed)
    words = list(_WORD.finditer(data))
    if not words or chance.random() < 0.25:
        return bytes(atheris.Mutate(data, longest))
    old = chance.choice(words)
    others = _WORD.findall(chance.choice(SEEDS[text]))
    new: bytes = chance.choice(chance.choice([_ODD_VALUES, others]))
    return data[: old.start()] + new + data[old.end() :]


def recorded_turns(name: str, count: int) -> bytes:
    """The first turns of one of the project's text recordings."""
    turns = (ROOT / name).read_bytes().split(b"- turn: ")
    return b"- turn: ".join(turns[: count + 1])


HANDWRITTEN = [
    b"""- settings: {model: m, stream: true}
  input: When?
  reply: [{call: tide, arguments: {harbour: Dover}}]
- {after: 1, input: [result: '06:40'], reply: &a At 06:40., settings: {stream: {$gone: true}}}
- {like: 1, input: [{$: 2.input.0-1}, user: *a], reply: b}
""",
    b"""- request: POST http://a.example:81/v1/chat/completions
  settings: {stream: true, n: 1}
  input: [system: Be brief., user: Hi]
  reply: [assistant: Hello, {call: f, arguments: '{}'}]
- {after: 1, input: [result: x], status: 429, error: {message: Slow down., code: slow}}
""",
    b"""- {request: 'GET https://a.example/v1/models?a=1', response: {data: [1.5, null]}}
- {request: 'PUT https://a.example/f', body: {base64: /wA=}, status: 201, response_body: ok}
- input: {$json: '"a"'}
  status: null
  error: cut
  wire: {headers: {a: b}, response_headers: {c: d}, json: spaced, socket: {connection: 1}}
""",
]
SEEDS = {
    text: [
        *(b"format: 2\nturns:\n" + turns for turns in HANDWRITTEN),
        recorded_turns("tests/fixtures/recording-1.yaml", 1),
        recorded_turns("flows/agent-loop.yaml", 2),
    ],
    translator: [b"\3\50" + stream for stream in chat_fuzz.STREAMS],
    requests: chat_fuzz.REQUESTS,
    framer: [
        b"\0\3\7\11\40\xef\xbb\xbfevent: a\r\ndata: 1\r\ndata\r\n\r\n: ping\nid: 7\rdata:2\r\r",
        b"\12\1\2\3\4data: a long line\nerror: x\nretry: 5\n\ndata: b\n\n",
    ],
    editor: [
        b'\0\xef\xbb\xbf{"store": true, "a": [1e400, "\\ud83d", NaN], "st\\u006fre" : {"b": 0}}',
        b'\1{"input":[{"role":"user","content":"\xc3\xa9"}]}\0\x28,{"id":"a"}],"store":1}',
    ],
}


def main() -> None:
    targets = {target.__name__: target for target in SEEDS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=targets)
    parser.add_argument("--seconds", type=int, default=600)
    arguments = parser.parse_args()
    target = targets[arguments.target]
    with TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS[target]):
            Path(corpus, str(number)).write_bytes(seed)
        longest = max(400, 2 * max(map(len, SEEDS[target])))
        options = [f"-max_total_time={arguments.seconds}", f"-max_len={longest}", "-seed=1"]
        options.append(f"-timeout={SECONDS_FOR_AN_INPUT}")
        logging.disable(logging.WARNING)  # Most inputs would get a line for being cut short.
        mutator = {"custom_mutator": mutated_text} if target is text else {}
        atheris.Setup([sys.argv[0], *options, corpus], target, **mutator)
        atheris.Fuzz()


if __name__ == "__main__":
    main()

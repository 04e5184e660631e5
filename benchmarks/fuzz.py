"""Coverage-guided fuzzing of the SSE framer, the JSON editor and the chat translator.

An input that breaks a check is written to the current folder as `crash-…`. Add it to the tests.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["responses_relay", "tests", "json"]):
    from tests.harness import chat_fuzz, reference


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


SEEDS = {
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
        options = [f"-max_total_time={arguments.seconds}", f"-max_len={longest}", "-seed=1", corpus]
        atheris.Setup([sys.argv[0], *options], target)
        atheris.Fuzz()


if __name__ == "__main__":
    main()

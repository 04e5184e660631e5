"""Splitting a shell script into its simple commands, as far as is needed to tell its words apart.

Nothing is expanded, and a script that a shell would refuse is read all the same.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_QUOTED = r"""'(?P<single>[^']*+)'?|"(?P<double>(?:[^"\\]|\\.?)*+)"?|\\(?P<escaped>.?)"""
_PIECE = re.compile(_QUOTED, re.DOTALL)
_TOKEN = re.compile(
    r"(?P<comment>#[^\n]*+)|(?P<redirect>\d?(?:<<<|<<-?|[<>]&|>[>|]?|<)|&>>?)"
    rf"""|(?P<end>\|\||[\n;&|()`])|(?P<word>(?:[^\s'"\\;&|<>()`]++|{_QUOTED})++)""",
    re.DOTALL,
)
_LINE = re.compile(r"[^\n]*+\n?")
_BEFORE_PROGRAM = re.compile(r"\w+=.*|[{!]|if|then|elif|else|while|do|sudo|env", re.DOTALL)
_TO_FILE = (">", ">>", ">|", "1>", "1>>", "&>", "&>>")


@dataclass(frozen=True)
class Word:
    text: str
    """Without its quotes."""
    bare: str
    """What stood outside them."""


@dataclass
class SimpleCommand:
    words: list[Word] = field(default_factory=list)
    files: list[Word] = field(default_factory=list)
    """Those that it is redirected to or from."""
    inputs: list[str] = field(default_factory=list)
    """Its here-documents and here-strings."""
    comment: str = ""
    writes_file: bool = False
    is_piped: bool = False

    @property
    def program(self) -> str:
        names = (word.text for word in self.words if not _BEFORE_PROGRAM.fullmatch(word.text))
        return next(names, "").rpartition("/")[2]


def commands_in(script: str) -> list[SimpleCommand]:
    commands = [SimpleCommand()]
    awaited: list[tuple[SimpleCommand, str]] = []
    redirect = ""
    position = 0
    while token := _TOKEN.search(script, position):
        position = token.end()
        command = commands[-1]
        if token["comment"]:
            command.comment = token[0]
        elif token["redirect"]:
            redirect = token[0]
            command.writes_file |= redirect in _TO_FILE
        elif token["end"]:
            command.is_piped = token[0] == "|"
            commands.append(SimpleCommand())
        else:
            word = Word(_PIECE.sub(_unquoted, token[0]), _PIECE.sub("", token[0]))
            if redirect == "<<<":
                command.inputs.append(word.text)
            elif redirect.startswith("<<"):
                awaited.append((command, word.text))
            else:
                (command.files if redirect else command.words).append(word)
            redirect = ""
        if token[0] == "\n":
            for reader, last_line in awaited:
                document = "".join(_lines_until(last_line, script, position))
                reader.inputs.append(document)
                position += len(document)
            awaited = []
    return commands


def _lines_until(last_line: str, script: str, position: int) -> Iterator[str]:
    for line in _LINE.finditer(script, position):
        yield line[0]
        if line[0].strip() == last_line:
            return


def _unquoted(piece: re.Match[str]) -> str:
    if piece["double"]:
        return re.sub(r'\\(["\\])', r"\1", piece["double"])
    return piece["single"] or piece["escaped"] or ""

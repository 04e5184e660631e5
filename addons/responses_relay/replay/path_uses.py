"""What a tool call does with each path in it: it may open it, give it to a shell, or write it down.

The caller puts a `mark` in place of each path. A mark survives any quoting, so the call can be read
layer by layer: its JSON or its script, the shell command in that, and the patch or text in that.
"""

import re
from collections.abc import Iterator
from enum import IntEnum, auto

from responses_relay.replay.shell_words import SimpleCommand, Word, commands_in


class Use(IntEnum):
    """Each leaves less freedom to put another path there than the one before."""

    PLAIN = auto()
    """The tool takes it as it is."""
    QUOTED = auto()
    """It stands in quotes, and is read only once."""
    PASSED_ON = auto()
    """A program gets it whole, and may give it to a shell."""
    BARE = auto()
    """A shell reads it with no quotes."""
    WRITTEN = auto()
    """It is part of a file's text."""
    UNKNOWN = auto()


type _Uses = Iterator[tuple[int, Use]]

MARK_SIGN = "\ufdd0"  # Unicode keeps this for a program's own use.
_MARK = re.compile(rf"{MARK_SIGN}(\d+){MARK_SIGN}")

# The names of a tool's parameters, in lower case and with no underscores.
_PATH_FIELD = re.compile(r".*(path|dir|directory|directorie|file|filename|folder|cwd|root)s?")
_COMMAND_FIELD = re.compile(r".*(cmd|command)(s|line)?|chars")
_CODE_FIELD = re.compile(r"arguments|input|code|script")
_TEXT_FIELD = re.compile(r".*(content|(?<!con)text)s?|(old|new)str(ing)?|body|lines|write")
_PROSE_FIELD = re.compile(
    r"description|explanation|justification|message|prompt|query|question|reason|step|summary|task"
    r"|thought|title"
)

_STRING = re.compile(r"""("{3}|'{3}|["'`])((?:\\.|(?!\1).)*+)\1?""", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}
_LOOKED_AT = 80
_NAMING = re.compile(r"(\w*+)\s*+[:=(]\s*+(\[?)\s*+[rfb]?\Z")
_LOOKS_LIKE_CODE = re.compile(r"\A\s*+[{\[]|\w\(")
_PATCH_HEADER = re.compile(r"\*\*\* (?:\w+ File|Move to): |(?:---|\+\+\+) ")

_SHELLS = frozenset({"bash", "dash", "sh", "zsh"})
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby")
_EDITORS = frozenset({"awk", "jq", "perl", "sed", "yq"})
# These take an argument for a file's name, and give it to no shell.
_FILE_TOOLS = frozenset(
    {"[", "cat", "cd", "chmod", "cp", "diff", "find", "grep", "head", "ln", "ls", "mkdir", "mv"}
    | {"nl", "rg", "rm", "rmdir", "sed", "stat", "tail", "tee", "test", "touch", "wc"}
)
_USES_OUTPUT = re.compile(r"\$\(|`|\bxargs\b|\bread\b|(?:[})]|\b(?:done|fi|exec)) *+[>|]")


def mark(number: int) -> str:
    return f"{MARK_SIGN}{number}{MARK_SIGN}"


def uses_in(field: str, text: str) -> dict[int, Use]:
    """The use of each mark in a call's field. One that cannot be told may be left out."""
    return dict(_in_field(field, text))


def _all(text: str, use: Use) -> _Uses:
    return ((int(number), use) for number in _MARK.findall(text))


def _at_least(least: Use, uses: _Uses) -> _Uses:
    return ((number, max(least, use)) for number, use in uses)


def _is_patch(text: str) -> bool:
    return text.lstrip().startswith("*** Begin Patch")


def _in_field(field: str, text: str) -> _Uses:
    name = field.lower().replace("_", "")[-_LOOKED_AT:]
    if _COMMAND_FIELD.fullmatch(name) and not _is_patch(text):
        return _in_script(text)
    if _is_patch(text) or name in ("diff", "patch"):
        return _in_patch(text)
    if _TEXT_FIELD.fullmatch(name):
        return _all(text, Use.WRITTEN)
    if _PATH_FIELD.fullmatch(name) or _PROSE_FIELD.fullmatch(name):
        return _all(text, Use.PLAIN)
    if _CODE_FIELD.fullmatch(name) and _LOOKS_LIKE_CODE.search(text):
        return _in_code(text, is_json=name == "arguments")
    if text.startswith(MARK_SIGN) and "\n" not in text:
        return _all(text, Use.PASSED_ON)
    if text.partition(" ")[0] in _FILE_TOOLS | _SHELLS:
        return _in_script(text)
    return _all(text, Use.UNKNOWN)


def _in_patch(patch: str) -> _Uses:
    for line in patch.split("\n"):
        yield from _all(line, Use.PLAIN if _PATCH_HEADER.match(line) else Use.WRITTEN)


def _in_code(code: str, is_json: bool = False) -> _Uses:
    """JSON, or a program. Each string in it is read as a field, by the name that stands before."""
    field = previous = ""
    is_in_list = False
    end = 0
    for string in _STRING.finditer(code):
        between = code[end : string.start()].strip()[-_LOOKED_AT:]
        naming = _NAMING.search(between)
        if naming:
            field = naming[1] or (previous if between.startswith(":") else "")
            is_in_list = bool(naming[2])
        elif not (is_in_list and between == ","):
            field = ""
        previous = string[2]
        end = string.end()
        if MARK_SIGN not in previous:
            continue
        text = _ESCAPE.sub(lambda escape: _ESCAPED.get(escape[1], escape[1]), previous)
        least = Use.PLAIN
        if not is_json:  # A member is taken for a tool's parameter. A variable may end up anywhere.
            least = Use.QUOTED if between.endswith(":") or _is_patch(text) else Use.PASSED_ON
        yield from _at_least(least, _in_field(field, text))


def _in_script(script: str) -> _Uses:
    uses_output = bool(_USES_OUTPUT.search(script))
    for command in commands_in(script):
        program = command.program
        is_read_once = program in _FILE_TOOLS and not uses_output
        quoted = Use.QUOTED if is_read_once else Use.PASSED_ON
        yield from _all(command.comment, Use.QUOTED)
        for word in command.files:
            yield from _in_operand(word, Use.QUOTED)
        for text in command.inputs:
            yield from _at_least(Use.QUOTED, _in_input(command, program, text))
        option = ""
        for word in command.words:
            if MARK_SIGN not in word.text:
                option = word.text
                continue
            if program in ("echo", "printf") and not _is_substituted(word):
                yield from _all(word.text, _use_of_printed(command, uses_output))
            else:
                yield from _in_word(program, option, word, quoted)
            option = ""


def _is_substituted(word: Word) -> bool:
    """Whether its first path is in a command of its own, as in "$(cat PATH)"."""
    before = word.text.partition(MARK_SIGN)[0]
    return before.rfind("$(") > before.rfind(")")


def _use_of_printed(command: SimpleCommand, uses_output: bool) -> Use:
    if command.writes_file:
        return Use.WRITTEN
    return Use.UNKNOWN if command.is_piped or uses_output else Use.BARE


def _in_word(program: str, option: str, word: Word, quoted: Use) -> _Uses:
    """`option` is the word before it."""
    text = word.text
    if _is_patch(text):
        return _at_least(Use.QUOTED, _in_patch(text))
    is_script = program in _SHELLS and option.startswith("-") and option.endswith("c")
    if _is_substituted(word) or (is_script and text != word.bare):
        return _at_least(Use.PASSED_ON, _in_script(text))
    if option in ("-c", "-e") and _INTERPRETER.fullmatch(program):
        return _at_least(Use.PASSED_ON, _in_code(text))
    before = text.partition(MARK_SIGN)[0]
    is_edit = program in _EDITORS and bool(before)
    is_sed_address = program == "sed" and option in ("sed", "-e", "-i", "-n")  # As in /app/d.
    if is_edit or is_sed_address or any(map(str.isspace, before)):
        return _all(text, Use.UNKNOWN)
    return _in_operand(word, quoted)


def _in_operand(word: Word, quoted: Use) -> _Uses:
    yield from _all(word.text, quoted)
    yield from _all(word.bare, Use.BARE)


def _in_input(command: SimpleCommand, program: str, text: str) -> _Uses:
    if _is_patch(text):
        return _in_patch(text)
    if program == "tee" or (program == "cat" and command.writes_file):
        return _all(text, Use.WRITTEN)
    if program in _SHELLS:
        return _in_script(text)
    if _INTERPRETER.fullmatch(program):
        return _at_least(Use.PASSED_ON, _in_code(text))
    return _all(text, Use.UNKNOWN)

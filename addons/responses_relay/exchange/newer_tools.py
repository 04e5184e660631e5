"""The newer kinds of tool, which many servers refuse at `/responses` and chat can carry.

They are `namespace`, `custom` and `tool_search`, with the items that offer or call them. Codex
sends some on every turn, and translation makes functions of them all.
"""

import re

from responses_relay.api.jsontext import list_at, string_at
from responses_relay.api.request import Request
from responses_relay.dialects.chat import wording

_TYPES = r"namespace|custom(?:_tool_call\w*)?|tool_search\w*|additional_tools"
# Inside a JSON string every quotation mark is escaped, so a message's text never matches.
_IN_REQUEST = re.compile(rf'"type"\s*:\s*"(?:{_TYPES})"|"namespace"\s*:\s*"'.encode())

_REFUSED = (
    rf"{wording.REFUSED}|(?:not|n't) (?:\w+ ){{0,2}}(?:implement|recogni[sz]|match|valid)"
    r"|invalid (?:value|enum|(?:\w+ ){0,2}type|tool\W)|unimplemented|one of|no endpoints"
)
_NAMED = wording.near(rf"(?<![\w-])(?:{_TYPES})(?![\w-])", _REFUSED)
# "Namespace" and "custom" are common words, and an error may be about a part of such a tool.
_OF_TOOLS = r"tool|variant|\btype\b|\binput\W+\d"
_OF_A_PART = r"parameters|properties|schema for|arguments|tool_choice|grammar|\.(?:name|format)\b"
_ONLY_FUNCTIONS = (
    r"only (?:\w+ ){0,4}\W?function\W? (?:tool|type|is|are)|only supports? \W?function\b"
    r"|tool.{0,60}(?:(?:must|should) be|expected|supported\W+(?:\w+\W+){1,3}?)\W*function\b"
)
_ANY_TYPE = wording.near(r"tool.types?\b|types?\W? of tool|tools\W+type\b", _REFUSED)
_HOSTED = r"web.search|file.search|code.interpreter|image.generation|\bmcp\b"
# The way to a type, as in `tools[8].type` or `('tools', 8, 'FunctionTool', 'type')`. A validator
# that has tried each type in turn gives only the way to the tool.
_PLACE = r"\b(tools|input)\W{1,6}(\d{1,5})\b"
_PLACE_OF_TYPE = rf"{_PLACE}\W{{1,6}}(?:(?!parameters)\w+\W{{1,6}})?(?:type|function)\b"
_PLACE_OF_WHOLE = rf"{_PLACE}(?!\]?[.\[,/])"
_OF_A_UNION = r"union|variant|\btag\b|discriminator|one of"
_MOST_PLACES = 20


def are_in(request: Request) -> bool:
    return _IN_REQUEST.search(request.document.data) is not None


def are_refused_by(words: str, request: Request) -> bool:
    """Whether an error with these words says that the server takes no such tool of this request."""
    words = " ".join(words.lower().split())

    def says(sign: str) -> bool:
        return re.search(sign, words) is not None

    if not are_in(request):
        return False
    places = re.findall(_PLACE_OF_TYPE, words)
    if says(_OF_A_UNION):
        places += re.findall(_PLACE_OF_WHOLE, words)
    types = [_type_at(request, key, int(index)) for key, index in set(places[:_MOST_PLACES])]
    if any(re.fullmatch(_TYPES, kind) for kind in types) or says(_ONLY_FUNCTIONS):
        return True
    if says(_NAMED) and says(_OF_TOOLS) and not says(_OF_A_PART):
        return True
    # An error that does not say which type it means may mean ours, unless it points to another.
    return says(_ANY_TYPE) and not (types or says(_HOSTED))


def _type_at(request: Request, key: str, index: int) -> str:
    if key == "tools":
        found = list_at(request.fields, key)[index : index + 1]
    else:
        found = request.items(index, index + 1)
    return (found and string_at(found[0], "type")) or ""

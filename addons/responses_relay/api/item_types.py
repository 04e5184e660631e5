"""The table of item types, and of the tools that they belong to.

Code that treats a whole class of items alike asks this table, and neither lists types nor looks at
how their names end:

    item_type(name).is_call         `name` is what `items.type_of(item)` gives
    item_type(name).is_hosted       the server ran it, as it does a web search
    item_type(name).text_in(item)   a call's arguments, or what a tool returned
    item_type(name).streams         the events that carry its text, for whoever writes or reads them
    tool_type(name).name            `web_search`, also for a `web_search_preview`
    acts(tool)                      whether a request that offers this tool must not run twice

Code that handles one type in a way of its own, such as its translation, still names that type.
A type with no row is judged by its name, so the relay passes on what it has never met.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from responses_relay.api.jsontext import Object, list_at, object_at, string_at


@dataclass(frozen=True, slots=True)
class ToolType:
    name: str
    is_hosted: bool = False
    """The server runs it within a reply, and adds to the prompt what the request does not show."""
    acts: bool = False
    """The server runs it, and running it twice may do harm."""


FUNCTION = ToolType("function")
CUSTOM = ToolType("custom")
TOOL_SEARCH = ToolType("tool_search")
APPLY_PATCH = ToolType("apply_patch")
COMPUTER = ToolType("computer")
LOCAL_SHELL = ToolType("local_shell")
SHELL = ToolType("shell")  # It acts if its `environment` is the server's.
CLOCK = ToolType("clock")
VIDEO_READ = ToolType("video_read")
PROGRAM = ToolType("programmatic_tool_calling")  # Each tool that it calls counts by itself.
WEB_SEARCH = ToolType("web_search", is_hosted=True)
FILE_SEARCH = ToolType("file_search", is_hosted=True)
IMAGE_GENERATION = ToolType("image_generation", is_hosted=True)
CODE_INTERPRETER = ToolType("code_interpreter", is_hosted=True, acts=True)
MCP = ToolType("mcp", is_hosted=True, acts=True)


@dataclass(frozen=True, slots=True)
class StreamedPart:
    """A part that holds an item's text."""

    type: str
    holder: str = "content"
    """The item's field that lists such parts."""
    event: str = "response.content_part"
    """With `.added` and `.done`, the events that open and close it."""


@dataclass(frozen=True, slots=True)
class TextStream:
    """How one of an item's texts is streamed."""

    event: str
    """With `.delta` and `.done`, the events that carry it."""
    key: str = "text"
    """Its field in the `.done` event, and in its part or else in the item."""
    part: StreamedPart | None = None


OUTPUT_TEXT = TextStream("response.output_text", part=StreamedPart("output_text"))
REFUSAL = TextStream("response.refusal", "refusal", StreamedPart("refusal"))
REASONING_TEXT = TextStream("response.reasoning_text", part=StreamedPart("reasoning_text"))
REASONING_SUMMARY = TextStream(
    "response.reasoning_summary_text",
    part=StreamedPart("summary_text", "summary", "response.reasoning_summary_part"),
)
ARGUMENTS = TextStream("response.function_call_arguments", "arguments")
CUSTOM_INPUT = TextStream("response.custom_tool_call_input", "input")


class Category(Enum):
    MESSAGE = auto()
    REASONING = auto()
    CALL = auto()
    OUTPUT = auto()
    """What a tool returned."""
    APPROVAL_REQUEST = auto()
    """A call that has not run, since it waits for the user's consent."""
    TOOL_LIST = auto()
    COMPACTION = auto()
    """It stands for a compacted history."""
    REFERENCE = auto()
    OTHER = auto()


class Maker(Enum):
    MODEL = auto()
    """The model, or the server that runs it."""
    CLIENT = auto()
    USER = auto()
    """A person or another agent, through the client."""
    TOOL = auto()
    BY_ROLE = auto()
    """The item's `role` says who."""


@dataclass(frozen=True, slots=True)
class ItemType:
    category: Category
    maker: Maker
    tool: ToolType | None = None
    text: tuple[str, ...] = ()
    """The fields that may hold what it says. The first that is not empty counts."""
    streams: tuple[TextStream, ...] = ()
    id_prefix: str = ""
    """How its id starts, if the relay ever writes such an item."""
    known_by_id: bool = False
    """The server finds it again by its id, whatever the client kept of the rest.

    Its digest is then that of its id, so a change here makes stored digests useless.
    """
    offers_tools: bool = False
    """The model may call its `tools`, as it may the request's."""

    @property
    def is_call(self) -> bool:
        return self.category is Category.CALL

    @property
    def is_output(self) -> bool:
        return self.category is Category.OUTPUT

    @property
    def is_hosted(self) -> bool:
        """Whether it is the call of a hosted tool, which no output answers."""
        return self.is_call and self.tool is not None and self.tool.is_hosted

    def text_in(self, item: Object) -> Any:
        """What an item of this type says: a text, a list of parts or other JSON, or else None."""
        return next((item[key] for key in self.text if item.get(key)), None)


def _call(tool: ToolType | None, *text: str, **columns: Any) -> ItemType:
    return ItemType(Category.CALL, Maker.MODEL, tool, text, **columns)


def _output(tool: ToolType | None, text: str = "output", **columns: Any) -> ItemType:
    return ItemType(Category.OUTPUT, Maker.TOOL, tool, (text,), **columns)


ITEM_TYPES = {
    "message": ItemType(
        Category.MESSAGE,
        Maker.BY_ROLE,
        text=("content", "refusal"),
        streams=(OUTPUT_TEXT, REFUSAL),
        id_prefix="msg",
    ),
    "reasoning": ItemType(
        Category.REASONING,
        Maker.MODEL,
        text=("content", "summary"),
        streams=(REASONING_SUMMARY, REASONING_TEXT),
        id_prefix="rs",
        known_by_id=True,
    ),
    # Calls that another item answers.
    "function_call": _call(FUNCTION, "arguments", streams=(ARGUMENTS,), id_prefix="fc"),
    "function_call_output": _output(FUNCTION),
    "custom_tool_call": _call(CUSTOM, "input", streams=(CUSTOM_INPUT,), id_prefix="ctc"),
    "custom_tool_call_output": _output(CUSTOM),
    "tool_search_call": _call(TOOL_SEARCH, "arguments", id_prefix="tsc"),
    "tool_search_output": _output(TOOL_SEARCH, offers_tools=True),
    "apply_patch_call": _call(APPLY_PATCH, "operation"),
    "apply_patch_call_output": _output(APPLY_PATCH),
    "computer_call": _call(COMPUTER, "action", "actions"),
    "computer_call_output": _output(COMPUTER),
    "local_shell_call": _call(LOCAL_SHELL, "action"),
    "local_shell_call_output": _output(LOCAL_SHELL),
    "shell_call": _call(SHELL, "action"),
    "shell_call_output": _output(SHELL),
    "clock_call": _call(CLOCK),
    "clock_call_output": _output(CLOCK),
    "video_metadata_call": _call(VIDEO_READ),
    "video_metadata_call_output": _output(VIDEO_READ),
    "video_read_call": _call(VIDEO_READ),
    "video_read_call_output": _output(VIDEO_READ),
    "program": ItemType(Category.OTHER, Maker.MODEL, PROGRAM, ("code",)),
    "program_output": _output(PROGRAM, "result"),
    # Hosted tools.
    "web_search_call": _call(WEB_SEARCH, "action", known_by_id=True),
    "file_search_call": _call(FILE_SEARCH, "queries", known_by_id=True),
    "image_generation_call": _call(IMAGE_GENERATION, "action", known_by_id=True),
    "code_interpreter_call": _call(CODE_INTERPRETER, "code", known_by_id=True),
    "mcp_call": _call(MCP, "arguments", known_by_id=True),
    "mcp_list_tools": ItemType(Category.TOOL_LIST, Maker.TOOL, MCP, known_by_id=True),
    "mcp_approval_request": ItemType(Category.APPROVAL_REQUEST, Maker.MODEL, MCP, ("arguments",)),
    "mcp_approval_response": ItemType(Category.OTHER, Maker.USER, MCP),
    # The conversation itself.
    "additional_tools": ItemType(Category.TOOL_LIST, Maker.CLIENT, offers_tools=True),
    "agent_message": ItemType(Category.OTHER, Maker.USER, text=("content",)),
    "compaction": ItemType(Category.COMPACTION, Maker.MODEL, id_prefix="cmp"),
    "compaction_summary": ItemType(Category.COMPACTION, Maker.MODEL),
    "compaction_trigger": ItemType(Category.OTHER, Maker.CLIENT),
    "configuration_update": ItemType(Category.OTHER, Maker.CLIENT),
    "current_time_reminder": ItemType(Category.OTHER, Maker.MODEL),
    "item_reference": ItemType(Category.REFERENCE, Maker.MODEL),
    "reasoning_deadline": ItemType(Category.OTHER, Maker.MODEL),
}
TOOL_TYPES = {row.tool.name: row.tool for row in ITEM_TYPES.values() if row.tool}
TOOL_TYPES["computer_use_preview"] = COMPUTER

KNOWN_BY_ID = frozenset(name for name, row in ITEM_TYPES.items() if row.known_by_id)
OFFERING_TOOLS = frozenset(name for name, row in ITEM_TYPES.items() if row.offers_tools)
COMPACTIONS = frozenset(
    name for name, row in ITEM_TYPES.items() if row.category is Category.COMPACTION
)

_UNKNOWN_CALL = _call(
    None, "arguments", "input", "action", "actions", "operation", "code", "queries"
)
_UNKNOWN_OUTPUT = _output(None)
_UNKNOWN = ItemType(Category.OTHER, Maker.MODEL, text=("content",))


def item_type(name: str) -> ItemType:
    """The row of an item type. One that has none is a call or an output if its name ends so."""
    if name in ITEM_TYPES:
        return ITEM_TYPES[name]
    if name.endswith("_call"):
        return _UNKNOWN_CALL
    return _UNKNOWN_OUTPUT if name.endswith("_output") else _UNKNOWN


def tool_type(name: str) -> ToolType:
    """The tool of this `type`, or the one that it is a version of, as `web_search_preview` is.

    A type that is not listed is taken to act, unless it is a search.
    """
    if name in TOOL_TYPES:
        return TOOL_TYPES[name]
    versions = (tool for listed, tool in TOOL_TYPES.items() if name.startswith(f"{listed}_"))
    return replace(next(versions, ToolType(name)), acts="search" not in name.split("_"))


def acts(tool: Any) -> bool:
    """Whether a tool that a request offers acts, as MCP and a code interpreter do."""
    name = string_at(tool, "type") or "function"
    if name == "namespace":
        return any(map(acts, list_at(tool, "tools")))
    if name == "shell":
        return string_at(object_at(tool, "environment"), "type") not in (None, "local")
    return tool_type(name).acts

"""The parts of a message, or of a tool's output, as chat content."""

from responses_relay.api.jsontext import Object
from responses_relay.dialects.chat.audio import audio_of
from responses_relay.dialects.chat.values import (
    objects,
    optional,
    present,
    quoted,
    required,
    unsupported,
)
from responses_relay.dialects.chat.workarounds import Workaround, Workarounds

_MEDIA = {"image_url": "An image", "file": "A file", "input_audio": "Audio"}
_CIPHERTEXT = "gAAAAA"  # How all of OpenAI's begins.


def parts_of(item: Object, key: str) -> list[Object]:
    if isinstance(item.get(key), str):
        return [text_part(item[key])]
    return [_part(part) for part in objects(item, key)]


def text_part(text: str) -> Object:
    return {"type": "text", "text": text}


def text_of(parts: list[Object]) -> str:
    return "\n".join(part["text"] for part in parts if part["type"] == "text")


def media_of(parts: list[Object]) -> list[Object]:
    return [part for part in parts if part["type"] != "text"]


def as_result(call_id: str, parts: list[Object]) -> list[Object]:
    """A tool's result, for where it cannot be a tool message."""
    return [text_part(f"The result of tool call {call_id}:"), *parts]


def with_notes(parts: list[Object], workarounds: Workarounds) -> list[Object]:
    """The parts, with a note in the place of each whose kind the server does not take."""
    return [_note(part) if any(map(workarounds.use, leaving_out(part))) else part for part in parts]


def leaving_out(part: Object) -> tuple[Workaround, ...]:
    """The workarounds that would put a note in this part's place."""
    if part["type"] == "text":
        return ()
    if part["type"] == "image_url":
        return (Workaround.TEXT_ONLY,)
    return (Workaround.TEXT_ONLY, Workaround.NO_FILES)


def _note(part: Object) -> Object:
    what = _MEDIA[part["type"]]
    return text_part(f"[{what} was left out here, since this model cannot take it.]")


def _part(part: Object) -> Object:
    kind = required(part, "type", str)
    match kind:
        case "input_text" | "output_text" | "text":
            return text_part(required(part, "text", str))
        case "refusal":
            return text_part(required(part, "refusal", str))
        case "encrypted_content" if not required(part, kind, str).startswith(_CIPHERTEXT):
            # Codex labels what one agent writes to another so, expecting OpenAI to encrypt it.
            return text_part(part[kind])
        case "input_image":
            return _image(part)
        case "input_file":
            return _file(part)
        case "input_audio":
            return {"type": kind, kind: audio_of(part)}
    raise unsupported("type", f"content of type {quoted(kind)}")


def _image(part: Object) -> Object:
    if part.get("file_id") and not part.get("image_url"):
        raise unsupported("file_id", "an `input_image` by `file_id`", "Send `image_url`.")
    detail = optional(part, "detail", str)
    if detail == "original":
        detail = "high"  # That is the most that chat has.
    image = present(url=required(part, "image_url", str), detail=detail)
    return {"type": "image_url", "image_url": image}


def _file(part: Object) -> Object:
    if part.get("file_url") and not part.get("file_data"):
        raise unsupported("file_url", "an `input_file` by `file_url`", "Send `file_data`.")
    if part.get("file_id"):
        required(part, "file_id", str)
    else:
        required(part, "file_data", str)
    fields = {key: optional(part, key, str) for key in ("filename", "file_data", "file_id")}
    return {"type": "file", "file": present(**fields)}

"""An `input_audio` part as chat has it: base64 data, and the name of its format."""

import base64
import io
import re
import wave

from responses_relay.api.jsontext import Object, integer_at
from responses_relay.dialects.base import Untranslatable
from responses_relay.dialects.chat.values import optional, required, unsupported

_DATA_URL = re.compile(r"data:([^;,]{0,100})(?:;[^;,]{0,100}){0,8};base64,", re.IGNORECASE)
# Chat names a format by its usual file extension. That of any other media type is its subtype.
_FORMATS = {"wave": "wav", "vnd.wave": "wav", "mpeg": "mp3", "mpeg3": "mp3", "mp4": "m4a"}
_SAMPLE_RATES = range(8_000, 48_001)


def audio_of(part: Object) -> Object:
    """The value of a chat part's `input_audio`. Some clients already send it in that form."""
    if part.get("input_audio") is not None:
        return required(part, "input_audio", dict)
    if part.get("file_id") and not part.get("audio_url"):
        raise unsupported("file_id", "an `input_audio` by `file_id`", "Send `audio_url`.")
    url = required(part, "audio_url", str)
    opening = _DATA_URL.match(url)
    if not opening:
        raise Untranslatable("audio_url", "`audio_url` takes a base64 data URL.")
    data = url[opening.end() :]
    declared = optional(part, "format", dict) or {}
    media_type = optional(declared, "type", str) or opening[1]
    kind, _, subtype = media_type.lower().partition("/")
    if kind not in ("audio", "video") or not subtype:
        raise Untranslatable("audio_url", "`audio_url` needs a media type, such as audio/wav.")
    name = subtype.removeprefix("x-")
    if name == "pcm":
        return {"data": _as_wav(data, integer_at(declared, "sample_rate")), "format": "wav"}
    return {"data": data, "format": _FORMATS.get(name, name)}


def _as_wav(data: str, sample_rate: int | None) -> str:
    """Raw mono 16-bit samples under a WAV header, since chat has no field for their rate."""
    if sample_rate is None or sample_rate not in _SAMPLE_RATES:
        raise Untranslatable("format", "Raw PCM needs a `format.sample_rate` from 8000 to 48000.")
    try:
        samples = base64.b64decode(data, validate=True)
    except ValueError:
        raise Untranslatable("audio_url", "The data in `audio_url` is not base64.") from None
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setnchannels(1)
        writer.setsampwidth(2)
        writer.setframerate(sample_rate)
        writer.writeframes(samples)
    return base64.b64encode(file.getvalue()).decode()

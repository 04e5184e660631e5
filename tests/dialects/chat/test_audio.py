"""Audio, as the SDK and Codex send it, reaches a chat server."""

import base64
import io
import wave

import pytest

from responses_relay.dialects.base import Untranslatable
from tests.dialects.chat.test_request import messages
from tests.harness.upstream import called, result, user

PCM = {"type": "audio/pcm", "sample_rate": 16_000}


def clip(media_type="audio/wav", data="AAEC/w==", **fields):
    return {"type": "input_audio", "audio_url": f"data:{media_type};base64,{data}", **fields}


def as_chat(name):
    return {"type": "input_audio", "input_audio": {"data": "AAEC/w==", "format": name}}


@pytest.mark.parametrize(
    ("part", "name"),
    [
        (clip(), "wav"),
        (clip("audio/x-wav"), "wav"),
        (clip("AUDIO/MPEG"), "mp3"),
        (clip("audio/mp3"), "mp3"),
        (clip("audio/mp4"), "m4a"),
        (clip("audio/webm;codecs=opus"), "webm"),
        (clip("audio/ogg", format=None), "ogg"),
        (clip("application/octet-stream", format={"type": "audio/mpeg"}), "mp3"),
        (as_chat("wav"), "wav"),
    ],
)
def test_audio_keeps_its_data_and_has_its_format_named(part, name):
    assert messages(user([part])) == [user([as_chat(name)])]


def test_audio_from_a_tool_follows_the_results():
    call = called("listen")
    assert as_chat("wav") in messages(user("Listen."), call, result(call, [clip()]))[-1]["content"]


def test_raw_samples_become_a_wav_file_of_their_rate():
    [audio] = messages(user([clip("audio/pcm", format=PCM)]))[0]["content"]
    assert audio["input_audio"]["format"] == "wav"
    with wave.open(io.BytesIO(base64.b64decode(audio["input_audio"]["data"]))) as file:
        assert file.getparams()[:4] == (1, 2, 16_000, 2)
        assert file.readframes(2) == b"\x00\x01\x02\xff"


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ({"type": "input_audio"}, "`audio_url` is missing"),
        ({"type": "input_audio", "file_id": "f"}, "by `file_id`"),
        ({"type": "input_audio", "audio_url": "https://example.test/a.wav"}, "data URL"),
        (clip(""), "media type"),
        (clip("audio/pcm"), "sample_rate"),
        (clip("audio/pcm", format=PCM | {"sample_rate": 2**40}), "sample_rate"),
        (clip("audio/pcm", "é", format=PCM), "not base64"),
    ],
)
def test_audio_that_chat_cannot_carry_is_refused_with_the_cause(part, words):
    with pytest.raises(Untranslatable) as refusal:
        messages(user([part]))
    assert words in refusal.value.error.message

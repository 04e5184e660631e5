"""A request's tokens by its size alone."""

import json

import pytest

from responses_relay.usage.estimate import tokens_in_json

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64," + "A" * 400_000}
FILE = {"type": "input_file", "file_data": "A" * 400_000}


def tokens_of(*parts):
    return tokens_in_json(json.dumps({"input": [{"role": "user", "content": parts}]}).encode())


def test_a_file_after_many_large_images_is_not_taken_for_text():
    assert 31 * 500 < tokens_of(*[IMAGE] * 30, FILE) < 31 * 550


@pytest.mark.parametrize("attachment", [IMAGE, FILE])
def test_an_attachment_is_found_wherever_it_begins(attachment):
    for length in range(32 * 1024 - 200, 32 * 1024 + 20):
        text = {"type": "input_text", "text": "a" * length}
        assert 500 < tokens_of(text, attachment) - length / 4 < 600

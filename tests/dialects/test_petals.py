import json
from urllib.parse import parse_qsl

import pytest

from responses_relay.dialects import petals
from responses_relay.dialects.base import Outgoing, Reply, Untranslatable

HI = [{"role": "user", "content": "Hi"}]


def form(**fields):
    return dict(parse_qsl(petals.translate({"messages": HI} | fields).form.decode()))


def answer(reply, **fields):
    dialect = petals.Petals("http://petals.example/api/v1/generate", "1", 1)
    dialect.request(
        Outgoing("/v1/chat/completions", json.dumps({"messages": HI} | fields).encode())
    )
    return dialect.reply(Reply(200, json.dumps(reply).encode()))


def message(role, content):
    return {"role": role, "content": content}


@pytest.mark.parametrize(
    ("fields", "prompt"),
    [
        ({"prompt": "P", "input": "I"}, "P"),
        ({"input": "I"}, "I"),
        (
            {"messages": [message("system", "S"), *HI, message("developer", "D")]},
            "System:\nS\n\nD\n\nUser: Hi\n\nAssistant:",
        ),
        ({"messages": [*HI, message("assistant", "Well,")]}, "User: Hi\n\nAssistant: Well,"),
        (
            {
                "messages": [
                    message(
                        "user", [{"type": "text", "text": "a"}, {"type": "input_text", "text": "b"}]
                    )
                ]
            },
            "User: a\nb\n\nAssistant:",
        ),
    ],
)
def test_the_prompt(fields, prompt):
    assert form(**fields)["inputs"] == prompt


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {"model": "stabilityai/StableBeluga2", "max_new_tokens": "256", "do_sample": "0"}),
        (
            {"max_new_tokens": 0, "max_completion_tokens": 7, "max_tokens": 9},
            {"max_new_tokens": "7"},
        ),
        ({"max_tokens": 10**30}, {"max_new_tokens": "4096"}),
        ({"temperature": 0.5}, {"do_sample": "1", "temperature": "0.5"}),
        ({"temperature": 0, "top_p": 0.9}, {"do_sample": "0"}),
        ({"top_k": 0.4}, {"do_sample": "1", "top_k": "1"}),
        ({"repetition_penalty": 1.1}, {"do_sample": "0", "repetition_penalty": "1.1"}),
        (
            {"n": 1, "tools": [], "seed": None, "presence_penalty": 0.0, "user": "u"},
            {"do_sample": "0"},
        ),
    ],
)
def test_generation_settings(fields, expected):
    assert form(**fields).items() >= expected.items()


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"messages": [message("user", " ")]}, "no prompt"),
        ({"tools": [{}]}, "tools"),
        ({"messages": [message("tool", "x")]}, "tools"),
        ({"messages": [message("user", [{"type": "image_url"}])]}, "image_url"),
        ({"modalities": ["text", "audio"], "audio": {"voice": "v"}}, "audio"),
        ({"modalities": ["audio"]}, "audio"),
        ({"n": 2}, "`n` above 1"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"seed": 0}, "seed"),
        ({"temperature": "hot"}, "temperature"),
        ({"stop": [1]}, "stop"),
        ({"prompt": "\ud83d"}, "surrogate"),
    ],
)
def test_what_petals_cannot_do_is_named(fields, named):
    with pytest.raises(Untranslatable) as raised:
        form(**fields)
    assert (raised.value.error.status, named in raised.value.error.message) == (400, True)


@pytest.mark.parametrize(
    ("output", "text", "finish"),
    [
        (" Hello \n", "Hello", "length"),
        (" Hello###", "Hello", "stop"),
        (" Hello\n\n### User: more", "Hello", "stop"),
        (" Hello###Human: more", "Hello", "stop"),
        (" Hello\n###\nAssistant: more", "Hello", "stop"),
        (" Hello ###\n</s> more", "Hello", "stop"),
        (" Do this.\n### Steps\n1. Go.", "Do this.\n### Steps\n1. Go.", "length"),
        ("### User guide\n#### Steps:\nGo.###", "### User guide\n#### Steps:\nGo.", "stop"),
        (" Hello</s> more", "Hello", "stop"),
        (" Hello\n\nUser: more</s>", "Hello", "stop"),
        (" Say User: once. END more", "Say User: once.", "stop"),
    ],
)
def test_the_text_is_cut(output, text, finish):
    reply = answer({"ok": True, "outputs": output}, stop="END")
    (choice,) = json.loads(reply.body)["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text, finish)


@pytest.mark.parametrize(
    ("cause", "status", "code"),
    [("KeyError: 'gpt-5.5'", 400, "model_not_found"), ("KeyError: 'other'", 502, "petals_error")],
)
def test_an_unknown_model_is_the_clients_error(cause, status, code):
    traceback = f"Traceback:\n    model, tokenizer = models[model_name]\n{cause}\n"
    reply = answer({"ok": False, "traceback": traceback}, model="gpt-5.5")
    assert (reply.status, json.loads(reply.body)["error"]["code"]) == (status, code)

"""A prompt cache for the stand-in. It knows only text, so it shares no rule with the relay."""

import json
from bisect import bisect_left

from tests.harness.upstream import seen


def common_start(one, other):
    return bisect_left(range(len(one)), True, key=lambda n: not other.startswith(one[: n + 1]))


class PromptCache:
    """A token is four characters. As at OpenAI, it caches from 1,024 tokens, in blocks of 128."""

    def __init__(self):
        self.prompts = []

    def usage(self, body, context, output):
        keys = ("model", "tools", "instructions", "reasoning", "text", "prompt_cache_key")
        prompt = json.dumps([*map(body.get, keys), *seen(context)])
        common = max((common_start(prompt, one) for one in self.prompts), default=0)
        self.prompts = [*self.prompts[-20:], prompt]
        cached = common // 4 // 128 * 128
        written = len(json.dumps(output)) // 4
        return {
            "input_tokens": len(prompt) // 4,
            "input_tokens_details": {"cached_tokens": cached if cached >= 1024 else 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": written // 2},
            "total_tokens": len(prompt) // 4 + written,
        }

    def tamper(self, call, events):
        response = events[-1]["response"]
        response["usage"] = self.usage(call.body, call.context, response["output"])
        return events

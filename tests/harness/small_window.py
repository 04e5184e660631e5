"""A Responses stand-in with a small window, and a model whose job does not fit into it."""

import json

from tests.harness.upstream import Upstream, called, error, json_reply, said


class SmallWindow(Upstream):
    """It counts a token for every three bytes, which is more than Codex reckons with."""

    upgrade_status = 426

    def __init__(self, window=32_768, steps=6, **options):
        super().__init__(**options)
        self.window = window
        self.models = json_reply(200, {"data": [{"id": "stand-in", "context_length": window}]})
        self.listings = []
        self.sizes = []
        self.summaries = 0
        self.command = "seq 100000 130000"
        self.model = self._work
        self.tamper = self._count
        self._steps_left = steps

    def respond(self, request):
        if request.method == "GET":
            self.listings.append(request)
            return self.models
        return super().respond(request)

    def _work(self, context):
        if "CONTEXT CHECKPOINT COMPACTION" in json.dumps(context[-1]):
            self.summaries += 1
            return [said("Some steps are done.")]
        if not self._steps_left:
            return [said("Finished.")]
        self._steps_left -= 1
        return [called("exec_command", cmd=self.command)]

    def _count(self, call, events):
        tokens = len(json.dumps([call.context, call.body.get("tools")])) // 3
        self.sizes.append(tokens)
        if tokens > self.window:
            return [error(400, "too_long", f"{tokens} tokens do not fit.")]
        usage = {"input_tokens": tokens, "output_tokens": 20, "total_tokens": tokens + 20}
        events[-1]["response"]["usage"] = usage
        return events

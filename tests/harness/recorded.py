"""Recordings written by hand, with any token counts, and what `report` makes of them."""

import contextlib
import io
import itertools
import json

from mitmproxy import http
from mitmproxy.io import FlowWriter
from mitmproxy.test import tflow

from responses_relay import cli
from tests.harness.upstream import said

_numbers = itertools.count(1)


def run_report(*arguments):
    """Returns the command's status, output and errors."""
    out, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        status = cli.main(["report", *map(str, arguments)])
    return status, out.getvalue(), errors.getvalue()


def usage(tokens, cached=0, output=10):
    details = {} if cached is None else {"input_tokens_details": {"cached_tokens": cached}}
    return {"input_tokens": tokens, "output_tokens": output, **details}


class Recording:
    def __init__(self, path):
        self.path, self.now = path, 1_790_000_000.0

    def exchange(self, body, reply, path="/v1/responses", status=200, key="sk-one", **headers):
        """`body` and `reply` are JSON values, or text. Text for a reply may be a stream."""
        sent, got = (one if isinstance(one, str) else json.dumps(one) for one in (body, reply))
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        kind = "application/json" if got.lstrip().startswith("{") else "text/event-stream"
        flow = tflow.tflow(
            req=http.Request.make(
                "POST", f"http://upstream{path}", sent, {"authorization": key, **headers}
            ),
            resp=http.Response.make(status, got.encode(), {"content-type": kind}),
        )
        flow.request.timestamp_start = flow.request.timestamp_end = self.now
        flow.response.timestamp_start = flow.response.timestamp_end = self.now = self.now + 2
        with self.path.open("ab") as file:
            FlowWriter(file).add(flow)

    def turn(self, items, used=None, output=None, headers=None, path="/v1/responses", **fields):
        """Returns the response. By default it says something new."""
        number = next(_numbers)
        output = [said(f"Answer {number}.")] if output is None else output
        response = {"id": f"resp_{number}", "status": "completed", "output": output}
        response["usage"] = used or usage(100)
        body = {"model": "gpt-5.5", **fields, "input": items}
        self.exchange(body, response, path, **headers or {})
        return response

    def report(self, *arguments):
        status, out, errors = run_report(self.path, *arguments)
        assert (status, errors) == (0, "")
        return out

    def conversations(self, *arguments):
        return json.loads(self.report("--json", *arguments))["conversations"]

    def lengths(self):
        return [len(one["turns"]) for one in self.conversations()]

    def breaks(self):
        turns = [turn for one in self.conversations() for turn in one["turns"]]
        return {turn["turn"]: turn["cache_break"] for turn in turns if turn["cache_break"]}

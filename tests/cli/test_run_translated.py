"""What `run` says last, when the model did not get all that the client sent."""

import json
import sys

import pytest

from tests.harness.chat import ChatServer
from tests.harness.chat_habits import IMAGE, ONE, anywhere, habit
from tests.harness.long_job import TRIGGER, Job, ResponsesWindow
from tests.harness.upstream import result
from tests.harness.upstream import user as asked

POST = """
import json, os, sys, urllib.request
headers = {"content-type": "application/json", "thread-id": sys.argv[2]}
url = os.environ["OPENAI_BASE_URL"] + "/responses"
urllib.request.urlopen(urllib.request.Request(url, sys.argv[1].encode(), headers)).read()
"""


def summary_after(user, server, thread="thread-1", **fields):
    body = json.dumps({"model": "m", "store": False} | fields)
    done = user.run(
        "--upstream", f"{server.url}/v1", "--", sys.executable, "-c", POST, body, thread
    )
    assert done.returncode == 0, done.stderr
    return done.stderr.partition("relay: summary: ")[2].splitlines()


def test_the_summary_names_web_search_and_images_that_were_left_out(user, stack):
    server = stack.enter_context(ChatServer())
    server.habits = [habit(anywhere("image_url"), "This model does not support images.")]
    items = [asked("Look."), ONE, result(ONE, [IMAGE])]
    last = summary_after(user, server, input=items, tools=[{"type": "web_search"}])[-1]
    assert last.startswith("  left out web_search; older images")


@pytest.mark.parametrize(("thread", "shown"), [("thread-1", "thread-1"), ("a; b", "ID")])
def test_the_summary_says_how_to_resume_a_thread_that_needs_the_relay(user, stack, thread, shown):
    server = stack.enter_context(ResponsesWindow(Job(), "refuses"))
    last = summary_after(user, server, thread, input=[asked("Work."), TRIGGER])[-1]
    assert "now needs the relay" in last
    assert last.endswith(f"responses-relay run -- codex resume {shown}")


def test_the_summary_says_nothing_of_a_servers_own_compaction(user, stack):
    server = stack.enter_context(ResponsesWindow(Job(), "compacts"))
    lines = summary_after(user, server, input=[asked("Work."), TRIGGER])
    assert lines[-1].split()[0] == "turns"

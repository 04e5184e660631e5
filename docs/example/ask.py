"""Ask the server at OPENAI_BASE_URL one question, with no SDK."""

import json
import os
from urllib.request import Request, urlopen

question = {"model": "gpt-5.5", "input": "When is high water?"}
request = Request(
    os.environ["OPENAI_BASE_URL"] + "/responses",
    data=json.dumps(question).encode(),
    headers={"Content-Type": "application/json"},
)
with urlopen(request) as reply:
    print(json.load(reply)["output"][-1]["content"][0]["text"])

"""A scripted agent whose prompt cache breaks, for `cache-break.flows`."""

from typing import Any

from tests.harness import clients
from tests.harness.caching import PromptCache
from tests.harness.upstream import Upstream, called, result, said, thought, user

HARBOURS = ("Dover", "Calais", "Ostend", "Harwich", "Ramsgate", "Dunkirk", "Dieppe")
TURNS = 2 * len(HARBOURS) + 1
_RULES = (
    "You plan passages for a small boat that draws 1.8 metres. The time is {time}.\n"
    "Read each harbour's tide table and forecast before you answer, and never guess a depth.\n"
)
_ABOUT = {
    "tides": "The tide table of a harbour.",
    "forecast": "The wind at a harbour, by the hour.",
    "berths": "The free berths in a harbour.",
}


def _tool(name: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {"harbour": {"type": "string"}}}
    return {"type": "function", "name": name, "description": _ABOUT[name], "parameters": parameters}


def _look_up(tool: str, step: int) -> str:
    if tool == "tides":
        return "".join(
            f"Day {day}: high water {(day + step) % 12:02}:{day * 7 % 60:02}, "
            f"{4 + (day + step) % 5 / 2} m\n"
            for day in range(1, 91)
        )
    return "".join(f"Hour {hour}: wind SW {2 + hour * step % 5}\n" for hour in range(1, 49))


def _model(context: list[Any]) -> list[Any]:
    step = sum(item.get("type") == "function_call_output" for item in context)
    if step == TURNS - 1:
        return [said("Sail on day 4. Every harbour has 4 m of water and no more than force 5.")]
    harbour = HARBOURS[step // 2]
    tool = ("tides", "forecast")[step % 2]
    return [thought(f"I need the {tool} for {harbour}."), called(tool, harbour=harbour)]


def serve(upstream: Upstream) -> None:
    upstream.model = _model
    upstream.tamper = PromptCache().tamper


def run(url: str) -> None:
    """The time in its instructions moves on at turn 8, and it gains a tool at turn 12."""
    history: list[Any] = [user("Find a day when we can sail from every harbour.")]
    time = "09:14"
    tools = [_tool("tides"), _tool("forecast")]
    for turn in range(1, TURNS + 1):
        if turn == 8:
            time = "09:15"
        if turn == 12:
            tools.append(_tool("berths"))
        request = {
            "model": "gpt-5.5",
            "instructions": _RULES.format(time=time),
            "tools": tools,
            "input": history,
            "store": False,
            "stream": True,
        }
        reply = clients.http(url).post("/v1/responses", json=request)
        output = clients.response_in(reply)["output"]
        history += output
        if output[-1]["type"] == "function_call":
            history.append(result(output[-1], _look_up(output[-1]["name"], turn)))

"""Recordings in which the dearest thing is easy to miss, or a part of the cost is not known."""

from tests.harness.recorded import usage
from tests.harness.upstream import called, result, said, user

SIGN_IN = (
    "<!doctype html><html><head><title>Sign in to Harbour Corp</title></head><body>"
    '<script>document.title = 1</script><img src="http://127.0.0.1:9/x">Your session has ended.'
    "</body></html>"
)
BAD_KEY = {"error": {"code": "invalid_api_key", "message": "Incorrect API key provided."}}


def late_output(recording):
    """Eight early outputs are carried for long, from the cache. The last is paid for in full."""
    history = [user("Read the logs.")]
    tokens = before = 1200
    for number in range(40):
        call = called("exec_command", cmd=f"cat {number}.log")
        recording.turn(history, usage(tokens, before if number else 0), [call])
        output = f"{number} " + "word " * (2000 if number < 8 else 1)
        if number == 39:
            output = "late " * 40_600
        history += [call, result(call, output)]
        before, tokens = tokens, tokens + len(output) // 5 + 20
    recording.turn(history, usage(tokens, before))


def late_break(recording, breaks=7):
    """Each break loses fewer tokens than the one before. The last is with a dearer model."""
    history = [user("Go.")]
    for number in range(breaks + 1):
        tokens = 30_000 - 100 * number
        fields = {"instructions": f"It is hour {number}.", "headers": {"thread_id": "breaks"}}
        fields["model"] = "gpt-5.5" if number == breaks else "gpt-5-mini"
        used = usage(tokens, 0 if number else 128)
        history += [*recording.turn(history, used, **fields)["output"], user(f"Step {number}.")]


def unpriced_conversation(recording):
    for number in range(12):
        recording.turn(f"Question {number}.", usage(2000), headers={"thread_id": f"t{number}"})
    recording.turn("At home.", usage(70_000), headers={"thread_id": "home"}, model="our-own")


def many_subagents(recording):
    """The dearest subagent is the last of a family, and the next family is dearer than most."""
    recording.turn("Plan.", usage(100), headers={"thread_id": "main"})
    for number in range(12):
        headers = {"thread_id": f"sub{number}", "x_codex_parent_thread_id": "main"}
        recording.turn(f"Part {number}.", usage(5000 + number), headers=headers)
    recording.turn("Alone.", usage(20_000), headers={"thread_id": "alone"})


def long_answer(recording):
    """At gpt-5.5's prices, $0.03 of input and $1.44 of output."""
    recording.turn("Write a book.", usage(6000, output=48_000))


def searches(recording):
    """Ten searches cost $0.10, and the code interpreter's fee is not known."""
    output = [
        {"type": "web_search_call", "id": f"ws_{n}", "status": "completed"} for n in range(10)
    ]
    output.append({"type": "code_interpreter_call", "id": "ci_1", "status": "completed"})
    recording.turn("Any news?", usage(1000, output=100), output)


def without_cache_counts(recording):
    recording.turn("Go.", usage(2000, cached=None))


def _second_turn(recording):
    history = [user("Go.")]
    return [*history, *recording.turn(history, usage(2000))["output"], user("More.")]


def partly_unpriced(recording):
    recording.turn(_second_turn(recording), usage(2100), model="our-own")


def partly_uncounted(recording):
    body = {"model": "gpt-5.5", "input": _second_turn(recording)}
    recording.exchange(body, {"status": "completed", "output": [said("No counts.")]})


def uncounted(recording):
    reply = {"status": "completed", "output": [said("No counts.")]}
    recording.exchange({"model": "gpt-5.5", "input": "Go."}, reply)


def refused(recording):
    for _ in range(5):
        recording.exchange({"model": "gpt-5.5", "input": "Go."}, BAD_KEY, status=401, thread_id="t")


def signed_out(recording):
    recording.exchange({"model": "gpt-5.5", "stream": True, "input": "Go."}, SIGN_IN)

"""A recorded call in another directory: it does there what it did in its own, or it is a miss."""

import json
import re
import subprocess

import pytest
from mitmproxy import http

from responses_relay.api.errors import ApiError
from responses_relay.recording.recorder import Recorder
from responses_relay.replay.player import Player
from tests.harness.replaying import played
from tests.replay.test_replay import asking, context, exchange, post


def tool(name, **arguments):
    return {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}


def custom(name, text):
    return {"type": "custom_tool_call", "name": name, "input": text}


def script(command):
    return custom("exec", f"text(await tools.exec_command({{cmd: {json.dumps(command)}}}))")


def argv(command):
    action = {"type": "exec", "command": ["bash", "-lc", command]}
    return {"type": "local_shell_call", "action": action}


def listed(command):
    return {"type": "shell_call", "action": {"commands": ["true", command]}}


def bash(command):
    return tool("bash", command=command, description="Run it")


SHELL_TOOLS = [lambda command: tool("exec_command", cmd=command), script, argv, listed, bash]


@pytest.fixture
def move(tmp_path):
    """Records `call(old)` in `old`. Returns what `new` is served, or the words of the miss."""

    def move(call, old, new):
        file = tmp_path / "a.flows"
        file.unlink(missing_ok=True)
        recorder = Recorder(file)
        reply = http.Response.make(200, json.dumps({"id": "r", "output": [call(old)]}))
        recorder.add(exchange(asking(context(old)), reply), 10**8)
        recorder.close()
        player = Player(file)
        served = played(player, post(asking(context(new.replace("&", "&amp;")))))
        player.close()
        return served.message if isinstance(served, ApiError) else served.json()["output"][0]

    return move


def at(kind, text):
    """A call with its directory in place of each DIR."""
    return lambda directory: kind(text.replace("DIR", directory))


@pytest.mark.parametrize("kind", SHELL_TOOLS)
@pytest.mark.parametrize("name", ["shop copy", "shop*", "shop&b", "a;b", "$shop", "it's", "a(1)"])
def test_a_path_that_a_shell_would_split_or_expand_is_a_miss(move, kind, name):
    miss = move(at(kind, "rm -r DIR/build"), "/srv/shop", f"/srv/{name}")
    assert f"get /srv/{name} for /srv/shop, and a shell would split or expand" in miss


@pytest.mark.parametrize(
    "command",
    [
        'bash -c "rm -r DIR/build"',
        "sh -c 'DIR/clean'",
        'D="DIR"; rm -r $D/build',
        'for d in "DIR/build"; do rm -r $d; done',
        'find "DIR/build" | xargs rm -r',
        'rm -r $(ls -d "DIR/build")',
        'eval "DIR/clean"',
        "rm -r $PWD/build",
        "rm -r $(pwd)/build",
        "bash <<EOF\nrm -r DIR/build\nEOF",
        "python3 -c \"import os; os.system('rm -r ' + 'DIR/build')\"",
        "echo it\\'s; rm -r DIR/build # it's",
    ],
)
def test_a_path_that_reaches_a_shell_by_any_way_is_a_miss(move, command):
    for kind in SHELL_TOOLS:
        assert "a shell would split" in move(at(kind, command), "/srv/shop", "/srv/shop copy")


def patch(text):
    return f"*** Begin Patch\n*** Add File: DIR/Dockerfile\n+{text}\n*** End Patch"


@pytest.mark.parametrize(
    "call",
    [
        at(bash, 'rm -r "DIR/build" \'DIR/dist\' "$PWD/a" > "DIR/log"'),
        at(lambda text: custom("apply_patch", text), patch("FROM a")),
        at(bash, f"apply_patch <<'EOF'\n{patch('FROM a')}\nEOF"),
        lambda directory: tool("exec_command", cmd="ls", workdir=directory),
        at(lambda text: custom("exec", text), 'tools.exec_command({cmd: "ls", workdir: "DIR"})'),
        lambda directory: tool("move", old_path=f"{directory}/a", new_path=f"{directory}/b"),
        lambda directory: tool("read", filePath=f"{directory}/a b.txt"),
    ],
)
def test_a_path_that_no_shell_splits_may_have_a_space(move, call):
    assert move(call, "/srv/shop", "/srv/shop copy") == call("/srv/shop copy")


def test_a_path_is_escaped_in_the_json_of_a_call(move):
    def call(directory):
        return tool("read", path=f"{directory}/a")

    assert move(call, "/srv/a", '/srv/"b"') == call('/srv/"b"')


def test_a_call_that_was_recorded_with_a_space_moves(move):
    quoted = at(bash, 'python "DIR/a.py"')
    assert move(quoted, "/my work/a", "/my work/b") == quoted("/my work/b")
    escaped = move(lambda _: bash(r"rm -r /my\ work/a/build"), "/my work/a", "/srv/b")
    assert escaped == bash("rm -r /srv/b/build")


@pytest.mark.parametrize(
    "command",
    [
        "cd DIR && pwd; echo one > DIR/one.txt 2>DIR/log",
        "PYTHONPATH=DIR/src:DIR/lib python DIR/a.py --out=DIR/b | head",
        "sed -n '1,20p' DIR/a.py; git -C DIR status # in DIR",
        'echo "== DIR =="; ls DIR | head',
        'x="$(cat DIR/a)"; echo "$(cat DIR/b)" > c',
        "bash -lc 'cd DIR && make'",
        "python3 - <<'PY'\nfrom pathlib import Path\nprint(Path('DIR/a').read_text())\nPY\nls DIR",
        "cat > DIR/a <<'EOF'\nit's\nEOF\ncat DIR/a",
    ],
)
@pytest.mark.parametrize("old", ["/app", "/srv/shop"])
def test_a_commands_paths_move(move, command, old):
    for kind in SHELL_TOOLS:
        assert move(at(kind, command), old, "/build") == at(kind, command)("/build")


def operation(text):
    change = {"type": "create_file", "path": "DIR/Dockerfile", "diff": f"+{text}\n"}
    return {"type": "apply_patch_call", "operation": change}


WRITERS = [
    lambda text: custom("apply_patch", patch(text)),
    lambda text: tool("apply_patch", input=patch(text)),
    lambda text: tool("shell", command=["apply_patch", patch(text)]),
    lambda text: custom("exec", f"await tools.apply_patch({json.dumps(patch(text))})"),
    lambda text: tool("write", filePath="DIR/Dockerfile", content=text),
    lambda text: tool("edit", file_path="DIR/Dockerfile", old_string="a", new_string=text),
    lambda text: bash(f"apply_patch <<'EOF'\n{patch(text)}\nEOF"),
    lambda text: bash(f"cat > DIR/Dockerfile <<EOF\n{text}\nEOF\nls DIR"),
    lambda text: bash(f"tee DIR/Dockerfile <<-'EOF'\n{text}\n\tEOF"),
    lambda text: bash(f"echo {text} >> DIR/Dockerfile"),
    lambda text: script(f"printf '%s\\n' '{text}' > DIR/Dockerfile"),
    lambda text: bash(f"python3 -c \"open('DIR/Dockerfile', 'w').write('{text}')\""),
    operation,
]


def writing(writer, text):
    call = json.dumps(writer(text))
    return lambda directory: json.loads(re.sub(r"\bDIR\b", directory, call))


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    ("old", "text"),
    [
        ("/app", "WORKDIR /app"),
        ("/app", "working_dir: /app"),
        ("/app", "/app/static"),
        ("/usr/src/app", "COPY . /usr/src/app WORKDIR /usr/src/app"),
    ],
)
def test_a_files_text_stays_and_its_path_moves(move, writer, old, text):
    call = writing(writer, text)
    assert move(call, old, "/build") == call("/build")


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_that_would_lead_to_the_recorded_directory_is_a_miss(move, writer):
    call = writing(writer, "rm -r /srv/shop/build")
    assert "it writes /srv/shop into a file" in move(call, "/srv/shop", "/build")
    assert move(call, "/srv/shop", "/srv/shop") == call("/srv/shop")


@pytest.mark.parametrize(
    "call",
    [
        at(bash, "sed -i 's|root: .*|root: DIR|' a.yml"),
        at(bash, "sed -i 'DIR/d' a.yml"),
        at(bash, "jq '.root=\"DIR\"' a.json > b.json"),
        at(bash, "echo 'root: DIR' | tee a.yml"),
        at(bash, "{ echo a; echo root: DIR; } > a.yml"),
        at(bash, "python3 - <<PY\ns = '''\nroot = \"DIR\"\n'''\nopen('a', 'w').write(s)\nPY"),
        lambda directory: tool("save", to="a.yml", stuff=f"root: {directory}"),
    ],
)
def test_what_may_be_a_path_or_a_files_text_is_a_miss(move, call):
    assert "cannot tell a path" in move(call, "/app", "/build")


def test_a_real_shell_removes_only_what_it_did_when_recorded(move, tmp_path):
    for folder in ("shop/build", "shop copy/build"):
        (tmp_path / folder).mkdir(parents=True)
    served = move(at(bash, 'rm -r "DIR/build"'), f"{tmp_path}/shop", f"{tmp_path}/shop copy")
    command = json.loads(served["arguments"])["command"]
    subprocess.run(command, shell=True, check=True, cwd=tmp_path)
    assert list(tmp_path.glob("shop*/*")) == [tmp_path / "shop/build"]

set positional-arguments

export PATH := justfile_directory() / ".venv/bin:" + env("PATH")
export PYTHONPATH := justfile_directory() / "addons"

_list:
    @just --list --unsorted

# Make .venv, with everything that development needs from Python
setup:
    python3 -m venv .venv
    pip install -q -e '.[dev]'

# Run the relay on 127.0.0.1:8080
run upstream="https://api.openai.com" *options: _venv
    shift; mitmdump -s addons/relay.py --mode "reverse:{{ upstream }}@127.0.0.1:8080" "$@"

# Run the tests; those that need a missing program are skipped
test *arguments: _venv
    pytest "$@"

# Try the lowest version of each dependency, with these tests or with some that use them all
lowest *arguments: _venv
    #!/usr/bin/env bash
    set -euo pipefail
    pip install -q uv
    lowest=$(mktemp -d)
    trap 'rm -r "$lowest"' EXIT
    uv venv -q --python .venv/bin/python "$lowest"
    uv pip install --python "$lowest" --resolution lowest-direct --compile-bytecode -e '.[dev]'
    paths=(
        tests/cli/test_{check,report,service,signals}.py
        tests/api/test_fingerprint.py
        tests/live/test_{bridge,chat_dialect,operations}.py
        tests/plugin/test_sdks.py
        tests/storage/test_contract.py
    )
    "$lowest/bin/pytest" -o "testpaths=${paths[*]}" "$@"

# Show that the plugin's own package changes nothing that these frameworks resolve to
beside *frameworks="crewai litellm[proxy] google-adk": _venv
    #!/usr/bin/env bash
    set -euf -o pipefail
    pip install -q uv
    resolve() { printf '%s\n' "$@" | uv pip compile -q --no-header --no-annotate --python-version 3.12 - | sort; }
    for framework in {{ frameworks }}; do
        alone=$(resolve "$framework")
        both=$(resolve "$framework" ./addons)
        changed=$(comm -23 <(echo "$alone") <(echo "$both"))
        [ -z "$changed" ] || { echo "Beside the plugin, $framework loses:" $changed; exit 1; }
        echo "$(grep -i "^${framework%%[*}==" <<<"$both") keeps its $(wc -l <<<"$alone") packages, and gains:" \
            $(comm -13 <(echo "$alone") <(echo "$both"))
    done

# Check style and types
lint: _venv
    ruff check
    ruff format --check
    mypy

# Install everything and run every check, as CI does
ci:
    bash .ci/run

# Measure cost against bare mitmdump and the last release, and against the peers after `just peers`
bench: _venv
    #!/usr/bin/env bash
    missed=()
    just bench-release || missed+=(release)
    for name in cost translation waiting stalls large_replay large_report large_usage plugin startup scale; do
        python -m benchmarks.$name || missed+=($name)
    done
    ((${#missed[@]} == 0)) || { echo "These failed or missed a target: ${missed[*]}"; exit 1; }

# Measure waiting, CPU and start-up beside an earlier commit, by default the last release
bench-release commit="a61650d" *arguments: _venv
    #!/usr/bin/env bash
    set -euo pipefail
    earlier=$(mktemp -d)
    trap 'rm -r "$earlier"' EXIT
    git archive "$1" | tar -x -C "$earlier"
    python -m benchmarks.release "$earlier" "${@:2}"

# Take the driver through a million turns with no sockets, against a model of each client
simulate *arguments: _venv
    python -m tests.simulation "$@"

# Run conversations under seeded faults, for three minutes unless told otherwise
soak *arguments: _venv
    python -m tests.soak "$@"

# Fuzz the SSE framer, the JSON editor, the chat translation and the text form, each for this many seconds
fuzz seconds="600": _venv
    pip install -q atheris
    for target in framer editor translator requests text; do python -m benchmarks.fuzz $target --seconds {{ seconds }} || exit; done

# Compare answers through the relay with direct ones, from real llama-server and OGX
real: _venv servers
    python -m benchmarks.real

# Run Responses clients on real llama-server's chat completions
real-chat: _venv servers clients
    python -m benchmarks.real_chat
    python -m benchmarks.real_templates

# Take Codex through a compaction on real llama-server, under a template whose roles must alternate
real-compaction: _venv servers clients
    python -m benchmarks.real_compaction

# Compare what the model sees directly and through `run`, with real LangChain, Codex, OGX and LiteLLM
real-gateway: _venv servers clients litellm langchain
    python -m benchmarks.real_gateway

# Compare the verdicts of `check` with what real llama-server, OGX and LiteLLM are known to do
real-check: _venv servers litellm
    python -m benchmarks.real_check

# Show that a prompt which real Ollama cuts is noticed, and what `check` says of that server
real-ollama: _venv servers clients
    [ -x .tools/ollama/bin/ollama ] || micromamba create -q -y -p "$PWD/.tools/ollama" -c conda-forge 'ollama=0.24.0=cpu*'
    unshare --net --map-root-user sh -c 'ip link set lo up && python -m benchmarks.real_ollama'

# Plant cache breaks on real llama-server, and check that each is named
real-cache: _venv servers
    python -m benchmarks.real_cache

# Compare the report's sources with a real llama-server's tokenizer
real-sources: _venv servers clients
    python -m benchmarks.real_sources

# Show a Codex run as a session in real Phoenix, in a network of loopback alone (needs Python 3.11)
phoenix: _venv clients
    [ -x .tools/phoenix/bin/phoenix ] || { python3.11 -m venv .tools/phoenix && .tools/phoenix/bin/pip install -q \
        arize-phoenix==20.26.1 'opentelemetry-sdk<1.45' 'opentelemetry-instrumentation>=0.60b0'; }
    unshare --net --map-root-user sh -c 'ip link set lo up && python -m benchmarks.real_phoenix'

# Run two relays and Redis behind HAProxy, with the configuration in the manual
balanced: _venv
    pytest -m haproxy

# Record flows/ again, from real clients and servers
flows: _venv servers clients
    python -m flows.make

# Take the pictures of mitmweb and the report again
screenshot: _venv
    RELAY_SCREENSHOT=docs/mitmweb.png pytest tests/live/test_mitmweb.py -k found_by
    RELAY_PAGE_PICTURE=docs/report.png pytest tests/views/test_page.py -k broke_the_cache

# Install Codex, opencode, vitest and the Node SDKs into .tools (needs npm)
clients:
    bash .ci/install-clients

# Try `run` on the newest Codex, whose help calls -c deprecated (needs npm)
newest-codex: _venv
    npm install --prefix .tools/newest-codex --no-audit --no-fund --no-save @openai/codex@latest
    .tools/newest-codex/node_modules/.bin/codex --version
    RELAY_TEST_ALL=1 RELAY_TEST_TOOLS="$PWD/.tools/newest-codex/node_modules/.bin" pytest -m codex tests/cli

# Install LiteLLM's proxy into .tools
litellm:
    python3 -m venv .tools/litellm
    .tools/litellm/bin/pip install -q 'litellm[proxy]'

# Install LangChain into .tools
langchain:
    python3 -m venv .tools/langchain
    .tools/langchain/bin/pip install -q langchain langchain-openai

# Install the benchmarks' peers into .tools: LiteLLM and codex-relay
peers: litellm
    python3 -m venv .tools/codex-relay
    .tools/codex-relay/bin/pip install -q codex-relay

# Install llama-server, OGX and a small model into .tools (needs micromamba and ../shared)
servers:
    #!/usr/bin/env bash
    set -euo pipefail
    mkdir -p .tools && cd .tools
    [ -x llama/bin/llama-server ] || micromamba create -q -y -p "$PWD/llama" -c conda-forge llama.cpp=9222
    [ -x ogx/bin/ogx ] || { python3 -m venv ogx && ogx/bin/pip install -q ogx==1.5.0; }
    [ -f smol.gguf ] && exit
    python3 -m venv convert && convert/bin/pip install -q huggingface_hub gguf numpy
    export HF_HUB_DISABLE_TELEMETRY=1
    for file in config.json tokenizer.json tokenizer_config.json model.safetensors; do
        convert/bin/hf download HuggingFaceTB/SmolLM2-135M-Instruct $file --local-dir smol
    done
    convert/bin/python ../../shared/tools/smol2gguf.py smol smol.gguf

_venv:
    @[ -x .venv/bin/mypy ] || just setup

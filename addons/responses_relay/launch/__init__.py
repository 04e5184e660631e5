"""A relay in a child process, and pointing Codex and other clients at it.

Only the child's side imports mitmproxy: `child/` less its `handle`, and the addons.
"""

from pathlib import Path

SCRIPT = Path(__file__).parent / "script" / "responses_relay_script.py"

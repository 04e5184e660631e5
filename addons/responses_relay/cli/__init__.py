"""The `responses-relay` command: mitmdump, or mitmweb, with the addon loaded."""

import sys
from pathlib import Path

from mitmproxy.tools.main import mitmdump, mitmweb


def main() -> None:
    arguments = sys.argv[1:]
    tool = mitmdump
    if arguments[:1] == ["web"]:
        tool, arguments = mitmweb, arguments[1:]
    tool(["-s", str(Path(__file__).with_name("responses_relay_script.py")), *arguments])

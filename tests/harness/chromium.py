"""Chromium under Playwright. It can reach nothing but this machine."""

from contextlib import contextmanager

from tests.harness import processes

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def launched():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=processes.tool("chromium"), args=QUIET)

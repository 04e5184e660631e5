"""`rewrite` on a disk that fills."""

import pytest

from tests.harness.upstream import said
from tests.plugin.test_plugin import AGENT

LIMIT = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
"""
TEST = """
from agent import ask

def test_job(relay):
    assert all(map(ask, "abcdef"))
"""


@pytest.mark.slow
def test_the_test_fails_and_its_old_recording_stays(project, pytester, upstream):
    upstream.model = lambda context: [said("." * 20_000)]
    pytester.makepyfile(agent=AGENT, test_jobs=LIMIT + TEST)
    old = pytester.path / "flows" / "test_jobs" / "test_job.flows"
    old.parent.mkdir(parents=True)
    old.write_text("Old.")
    done = project("--relay-mode=rewrite")
    assert done.ret == 1
    done.stdout.fnmatch_lines(["*recording failed (*File too large), so *test_job.flows is as it*"])
    assert old.read_text() == "Old."

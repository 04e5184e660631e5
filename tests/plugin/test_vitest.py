"""The manual's vitest example, through `run --suite`."""

import shutil

import pytest

from tests.cli import User
from tests.harness.processes import ROOT
from tests.harness.upstream import said

pytestmark = [pytest.mark.vitest, pytest.mark.slow]

VITEST = ["--", "node_modules/.bin/vitest", "run", "--maxWorkers=2", "--no-cache"]
CONCURRENT = """
import OpenAI from "openai";
import { describe, expect, test } from "vitest";

describe("together", () => {
  test.concurrent.for(["a", "b"])("%s", async (input, { relay }) => {
    const client = new OpenAI({ baseURL: relay.base_url });
    expect((await client.responses.create({ model: "m", input })).output_text).toBe(input);
  });
});

test("red", async () => {
  await new OpenAI().responses.create({ model: "m", input: "red" });
  throw new Error("Red.");
});
"""


@pytest.fixture
def user(tmp_path, confdir, upstream):
    upstream.model = lambda context: [said(context[-1]["content"])]
    no_recordings = shutil.ignore_patterns("flows")
    shutil.copytree(ROOT / "docs" / "example", tmp_path, ignore=no_recordings, dirs_exist_ok=True)
    (tmp_path / "node_modules").mkdir()  # Vite writes in it.
    for package in (ROOT / ".tools" / "vitest" / "node_modules").iterdir():
        (tmp_path / "node_modules" / package.name).symlink_to(package)
    return User(tmp_path, confdir)


def recordings(user):
    return sorted(str(f.relative_to(user.folder)) for f in user.folder.glob("flows/*/*"))


def test_two_files_record_in_parallel_and_replay_together_or_alone(user, upstream):
    done = user.run("--suite=flows", "--mode=once", f"--upstream={upstream.url}/v1", *VITEST)
    assert done.returncode == 0, done.stdout + done.stderr
    assert recordings(user) == [
        "flows/tide.test/the tide at Dover.yaml",
        "flows/tide.test/the tide at Hull.yaml",
        "flows/wind.test/the wind survives a rate limit.yaml",
    ]
    assert len(upstream.calls) == 3
    offline = ["--suite=flows", "--strict", f"--upstream={upstream.url}/elsewhere", *VITEST]
    for alone in ([], ["tide"]):
        done = user.run(*offline, *alone)
        assert done.returncode == 0, done.stdout + done.stderr

    test = user.folder / "tide.test.ts"
    test.write_text(test.read_text().replace("Describe", "Tell me"))
    done = user.run(*offline, "tide")
    assert done.returncode == 1
    assert "First difference" in done.stderr and "add --mode rewrite" in done.stderr
    assert len(upstream.calls) == 3


def test_concurrent_tests_record_and_a_failed_one_does_not(user, upstream):
    (user.folder / "more.test.js").write_text(CONCURRENT)
    words = ["--suite=flows", "--mode=once", f"--upstream={upstream.url}/v1", *VITEST, "more"]
    assert user.run(*words).returncode == 1
    assert recordings(user) == [f"flows/more.test/together.{name}.yaml" for name in "ab"]

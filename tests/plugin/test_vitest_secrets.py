"""The manual's vitest setup file shows the relay the variables that vitest and its tests set."""

import pytest

from tests.plugin.test_vitest import VITEST, user  # noqa: F401

pytestmark = [pytest.mark.vitest, pytest.mark.slow]

QUOTING = """
import OpenAI from "openai";
import { test, vi } from "vitest";

process.env.DB_PASSWORD = "Zq81xKp3vT9w77";
const client = new OpenAI();

test("login", async () => {
  await client.responses.create({ model: "m", input: `Log in with ${process.env.DB_PASSWORD}` });
  vi.stubEnv("DEPLOY_TOKEN", "Wm52nRc8yH4b19");
  await client.responses.create({ model: "m", input: `Deploy with ${process.env.DEPLOY_TOKEN}` });
});
"""


def test_a_secret_that_a_test_sets_stays_out_of_its_recording(user, upstream):  # noqa: F811
    (user.folder / "quoting.test.js").write_text(QUOTING)
    words = ["--suite=flows", f"--upstream={upstream.url}/v1"]
    done = user.run(*words, "--mode=once", *VITEST, "quoting")
    assert done.returncode == 0, done.stdout + done.stderr
    recording = (user.folder / "flows" / "quoting.test" / "login.yaml").read_text()
    assert "Zq81xKp3vT9w77" not in recording
    assert "Wm52nRc8yH4b19" not in recording

    done = user.run(*words, "--strict", *VITEST, "quoting")
    assert done.returncode == 0, done.stdout + done.stderr

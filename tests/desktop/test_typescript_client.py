"""The npm package as a user gets it: packed, installed elsewhere, compiled against, and run."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BIN, REPO, environment, needs

PACKAGE = REPO / "client/typescript"

# Each marked line must be refused by the compiler, or the types say nothing.
MISUSE = """
import { connect } from "hermesd-client";
const { sessions } = connect();
// @ts-expect-error
await sessions.listSessions({ limit: "ten" });
// @ts-expect-error
(await sessions.listSessions()).sesions;
// @ts-expect-error
for await (const piece of sessions.exportSessions()) piece.jsonl satisfies string;
"""


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@needs("npm")
@pytest.mark.timeout(900)
@pytest.mark.slow
def test_the_packed_client_and_the_example_work_outside_the_checkout(tmp_path_factory):
    app = tmp_path_factory.mktemp("app")  # A short path: one daemon puts its socket in it.
    run("npm", "pack", "--pack-destination", app, cwd=PACKAGE)
    (app / "package.json").write_text(json.dumps({"type": "module"}))
    run("npm", "install", "--prefer-offline", "--ignore-scripts", "--no-audit", *app.glob("*.tgz"), cwd=app)

    shutil.copy(PACKAGE / "example/src/sidebar.ts", app)
    shutil.copy(Path(__file__).with_name("client.test.mjs"), app)
    (app / "misuse.ts").write_text(MISUSE)
    options = ["--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2023"]
    run(PACKAGE / "node_modules/.bin/tsc", *options, "sidebar.ts", "misuse.ts", cwd=app)

    env = environment(app / "unused", HERMESD=os.fspath(BIN / "hermesd"))
    report = run("node", "--test", "--test-reporter=tap", "client.test.mjs", cwd=app, env=env)
    assert "# pass 8" in report, report

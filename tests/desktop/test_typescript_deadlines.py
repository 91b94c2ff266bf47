"""The TypeScript client's connection, to a socket that accepts and never answers, as a frozen daemon's does."""

import subprocess

from harness import REPO, environment, needs

PACKAGE = REPO / "client/typescript"

# The mocked clock stands still, so nothing here can end by the handshake's own time limit.
SCRIPT = """
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { mock } from "node:test";

import { Connection } from "./connection.js";
import { Endpoint } from "./locate.js";

mock.timers.enable({ apis: ["setTimeout"] });
const server = createServer((peer) => peer.resume()).listen("mute.sock");
await once(server, "listening");
const connection = new Connection(new Endpoint(".", "mute.sock"), { profile: "default", waitMs: 0 });

const caller = new AbortController();
const [first, second] = [connection.ready(connection.until(caller.signal)), connection.ready(connection.until())];
await once(server, "connection");
caller.abort(new Error("too late"));
await assert.rejects(first, /too late/);
connection.close();
await assert.rejects(second, { reason: "CLOSED" });
process.exit(0);
"""


@needs("npm")
def test_a_signal_or_close_ends_a_call_that_is_still_connecting(tmp_path_factory):
    app = tmp_path_factory.mktemp("mute")
    options = ["--ignoreConfig", "--noCheck", "--module", "nodenext", "--target", "es2023", "--rootDir", "src"]
    sources = ["src/connection.ts", "src/locate.ts"]
    subprocess.run([PACKAGE / "node_modules/.bin/tsc", *options, "--outDir", app, *sources], cwd=PACKAGE, check=True)
    (app / "node_modules").symlink_to(PACKAGE / "node_modules")
    (app / "package.json").write_text('{"type": "module"}')
    (app / "check.js").write_text(SCRIPT)
    subprocess.run(["node", "check.js"], cwd=app, env=environment(app / "unused"), check=True, timeout=120)

// Runs in a folder outside the checkout, against the installed package and a real daemon.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { HermesdError, Operation, Topic, connect } from "hermesd-client";

import { followSidebar } from "./sidebar.js";

/** A new home, a client of it, and the means to run its daemon. */
function world(t, options) {
  const home = mkdtempSync(join(process.cwd(), "home-"));
  const client = connect({ home, waitMs: 60_000, ...options });
  let daemon;
  const stop = async (signal) => daemon?.kill(signal) && (await once(daemon, "exit"));
  t.after(() => (client.close(), stop("SIGTERM")));
  const start = (...args) => (daemon = spawn(process.env.HERMESD, ["--home", home, ...args], { stdio: "ignore" }));
  return { home, client, start, stop };
}

async function until(condition) {
  for (const deadline = Date.now() + 60_000; !condition(); await sleep(10)) assert.ok(Date.now() < deadline, String(condition));
}

async function collect(iterator) {
  const all = [];
  for await (const item of iterator) all.push(item);
  return all;
}

const say = (client, sessionId, content) => client.sessions.appendMessages({ sessionId, messages: [{ role: "user", content }] });

test("lists, searches, appends and streams both ways", async (t) => {
  const { client, start } = world(t);
  start();
  const { session } = await client.sessions.createSession({ title: "Trip" });
  const { messageIds } = await say(client, session.id, "a tram in Lisbon");
  const { sessions } = await client.sessions.listSessions();
  assert.deepEqual(sessions.map((s) => [s.title, s.messageCount]), [["Trip", 1]]);
  const { hits } = await client.sessions.searchMessages({ query: "lisb", prefix: true });
  assert.deepEqual(hits.map((hit) => hit.id), messageIds);

  // Larger than gRPC's own limit.
  const large = " ".repeat(5 << 20);
  await say(client, session.id, large);
  assert.equal((await client.sessions.listMessages({ sessionId: session.id, afterId: messageIds[0] })).messages[0].content, large);

  const pieces = await collect(client.sessions.exportSessions());
  await collect(client.sessions.deleteSessions({ sessionIds: [session.id] }));
  function* brokenOff() {
    yield { jsonl: pieces[0].jsonl };
    throw new Error("the disk went away");
  }
  await assert.rejects(collect(client.sessions.importSessions(brokenOff())), /the disk went away/);
  const replies = await collect(client.sessions.importSessions([...pieces.map(({ jsonl }) => ({ jsonl })), { last: true }]));
  assert.equal(replies.at(-1).imported.messages, 2);
});

test("errors carry a reason and a remedy, and calls can be cancelled", async (t) => {
  const { home, client, start } = world(t);
  await assert.rejects(connect({ home, waitMs: 0 }).sessions.listSessions(), { reason: "UNREACHABLE", remedy: /hermesctl/ });
  await assert.rejects(client.sessions.listSessions({}, { signal: AbortSignal.timeout(20) }), { name: "TimeoutError" });
  start();
  await assert.rejects(client.sessions.listSessions({ profile: "absent" }), { reason: "PROFILE_NOT_FOUND", remedy: /hermesctl profiles/ });
  await assert.rejects(collect(client.sessions.exportSessions({ sessionIds: ["absent"] })), HermesdError);

  const raw = client.watch.watchChanges();
  await raw.next();
  const waiting = raw.next();
  client.close();
  await assert.rejects(waiting, { reason: "CLOSED" });
});

test("a profile's home selects that profile", async (t) => {
  const { home, client, start } = world(t);
  mkdirSync(join(home, "profiles/work"), { recursive: true });
  start();
  const work = connect({ home: join(home, "profiles/work"), waitMs: 60_000 });
  await work.sessions.createSession({ sessionId: "w" });
  assert.equal((await client.sessions.listSessions()).sessions.length, 0);
  assert.equal((await client.sessions.listSessions({ profile: "work" })).sessions.length, 1);
});

test("changes resume from a position, and outlast a daemon that moves its socket", async (t) => {
  const { home, client, start, stop } = world(t);
  start();
  await client.sessions.createSession({ sessionId: "s" });
  const topics = [Topic.MESSAGE];
  const first = client.changes({ topics });
  const { value: opening } = await first.next();
  assert.equal(opening.type, "resync");
  await first.return();

  const { messageIds } = await say(client, "s", "while nobody watched");
  const events = client.changes({ topics, after: opening.position });
  const next = async () => (await events.next()).value;
  const [change] = (await next()).changes;
  assert.deepEqual([change.operation, change.id, change.parentId], [Operation.CREATED, String(messageIds[0]), "s"]);

  await stop("SIGKILL");
  assert.equal((await next()).type, "away");
  start("--socket", join(mkdtempSync(join(home, "../run-")), "s"));
  assert.equal((await next()).type, "resync");
  await say(client, "s", "afterwards");
  assert.equal((await next()).type, "changes");
  client.close();
  assert.equal((await events.next()).done, true);
});

test("appends that a kill cuts off land exactly once", async (t) => {
  const { client, start, stop } = world(t);
  start();
  await client.sessions.createSession({ sessionId: "s" });
  const texts = Array.from({ length: 200 }, (_, number) => String(number));
  const appends = texts.map((text) => say(client, "s", text));
  await appends[0];
  await stop("SIGKILL");
  start();
  await Promise.all(appends);
  const { messages } = await client.sessions.listMessages({ sessionId: "s", limit: 1000 });
  assert.deepEqual(messages.map(({ content }) => content).sort(), texts.sort());
});

test("a home that is set up for it starts its daemon on demand", async (t) => {
  const { home, client } = world(t);
  mkdirSync(join(home, "hermesd"), { mode: 0o700 });
  writeFileSync(join(home, "hermesd/setup.json"), JSON.stringify({ root: home, service: "on-demand", hermesd: process.env.HERMESD, python: null }));
  const { pid } = await client.daemon.stopDaemon();
  assert.match(readFileSync(join(home, "hermesd/hermesd.log"), "utf8"), /\S/);
  assert.ok(pid > 0);
});

test("a daemon that is started on demand listens at the socket that setup recorded", async (t) => {
  const { home, client } = world(t);
  const socket = join(home, "chosen.sock");
  mkdirSync(join(home, "hermesd"), { mode: 0o700 });
  writeFileSync(join(home, "hermesd/setup.json"), JSON.stringify({ root: home, service: "on-demand", hermesd: process.env.HERMESD, socket }));
  const { daemon } = await client.daemon.getDaemon();
  await client.daemon.stopDaemon();
  assert.equal(daemon.socket, socket);
});

test("the example's sidebar follows writes and an outage", async (t) => {
  const { client, start, stop } = world(t);
  start();
  let shown;
  const leaving = new AbortController();
  const following = followSidebar(client, (state) => (shown = state), leaving.signal);
  const names = () => shown?.rows.map(({ name, messages }) => `${name}: ${messages}`).join();
  await until(() => names() === "");

  await client.sessions.createSession({ sessionId: "a", title: "Older" });
  await client.sessions.createSession({ sessionId: "b" });
  await say(client, "b", "hello");
  await until(() => names() === "hello: 1,Older: 0");

  await stop("SIGTERM");
  await until(() => shown.problem.includes("away"));
  assert.equal(shown.rows.length, 2);
  start();
  await say(client, "a", "again");
  await until(() => names() === "Older: 1,hello: 1" && shown.problem === "");
  leaving.abort();
  await following;
});

// The change feed, carried across broken connections and restarts of the daemon.

import { setTimeout as sleep } from "node:timers/promises";

import { type CallOptions, exchange, route } from "./calls.js";
import type { Connection } from "./connection.js";
import { HermesdError } from "./error.js";
import { type Change, type Position, type Topic, WatchChangesRequest, type WatchChangesResponse, WatchDefinition } from "./generated/hermes/v1/watch.js";

export interface ChangesOptions extends CallOptions {
  profile?: string;
  /** All of them unless given. */
  topics?: Topic[];
  /** Carry on from the `position` of an earlier event. */
  after?: Position;
}

export type ChangeEvent =
  /** Read everything that you show. Comes first (unless `after` could be resumed), and whenever changes were missed. */
  | { type: "resync"; position: Position }
  /** These were stored, in this order. */
  | { type: "changes"; changes: Change[]; position: Position }
  /** The daemon does not answer. Comes once for each outage; the iterator keeps trying. */
  | { type: "away"; error: HermesdError };

const OUTAGES = new Set(["CONNECTION_LOST", "UNREACHABLE", "UNAVAILABLE"]);
const RETRY_MS = 500;
const WATCH = route(WatchDefinition, WatchDefinition.methods.watchChanges);

export async function* changes(connection: Connection, options: ChangesOptions): AsyncGenerator<ChangeEvent, void> {
  const { profile = connection.profile, topics } = options;
  const signal = connection.until(options.signal);
  let { after } = options;
  let away = false;
  let first = true;
  for (;;) {
    try {
      // Only the first attempt may start the daemon: a watcher must not undo `hermesctl daemon stop`.
      const client = await connection.ready(signal, { wait: first });
      const request = WatchChangesRequest.fromPartial({ profile, topics, after });
      for await (const reply of exchange(client, WATCH, [request], signal) as AsyncIterable<WatchChangesResponse>) {
        const { position, changes } = reply;
        if (!position) throw new HermesdError("INTERNAL", "the daemon sent changes without a position");
        const missed = reply.resync || !after;
        const back = away;
        after = position;
        away = false;
        if (missed) yield { type: "resync", position };
        // An empty batch tells the reader that the outage is over and nothing was missed.
        else if (changes.length > 0 || back) yield { type: "changes", changes, position };
      }
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof HermesdError) || !OUTAGES.has(error.reason)) throw error;
      if (!away) yield { type: "away", error };
      away = true;
    }
    first = false;
    await sleep(RETRY_MS);
  }
}

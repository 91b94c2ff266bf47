// The page's one subscription to the daemon's changes, held only while the tab is visible.

import { LOCKED, isBecause, onNewToken, stream } from "./api.js";

/** @import { Change, Position } from "../types.js" */

/**
 * @typedef {object} Listener
 * @property {() => void} connected
 * @property {(error: unknown) => void} lost
 * @property {(changes: Change[]) => void} changed
 * @property {() => void} resync Everything on the page may be stale.
 */

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 3000;

export class Feed {
  #listener;
  #profile = "";
  /** @type {Position | undefined} */
  #position;
  /** @type {AbortController | undefined} */
  #subscription;

  /** @param {Listener} listener */
  constructor(listener) {
    this.#listener = listener;
    document.addEventListener("visibilitychange", this.#subscribe.bind(this));
    onNewToken(this.#subscribe.bind(this));
  }

  /** @param {string} profile */
  follow(profile) {
    this.#profile = profile;
    this.#position = undefined;
    this.#subscribe();
  }

  #subscribe() {
    this.#subscription?.abort();
    if (document.hidden) return;
    this.#subscription = new AbortController();
    void this.#listen(this.#subscription.signal);
  }

  /** @param {AbortSignal} signal */
  async #listen(signal) {
    let delay = FIRST_RETRY_MS;
    for (;;) {
      try {
        for await (const reply of stream("Watch/WatchChanges", { profile: this.#profile, after: this.#position }, signal)) {
          const missed = reply.resync || !this.#position;
          this.#position = reply.position;
          delay = FIRST_RETRY_MS;
          this.#listener.connected();
          if (missed) this.#listener.resync();
          else if (reply.changes.length > 0) this.#listener.changed(reply.changes);
        }
      } catch (error) {
        if (signal.aborted) return;
        // Loads fail during an outage too, so resuming would not be enough.
        this.#position = undefined;
        this.#listener.lost(error);
        if (isBecause(error, LOCKED)) return;
      }
      await new Promise((resume) => setTimeout(resume, delay));
      delay = Math.min(2 * delay, LONGEST_RETRY_MS);
    }
  }
}

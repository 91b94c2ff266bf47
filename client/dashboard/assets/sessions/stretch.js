// The stretch of a transcript that the page holds. Its size is bounded, so a session of any
// length costs the same.

import { call } from "../lib/api.js";

/** @import { Message, RequestOf } from "../types.js" */

const PAGE = 50;
const MOST_HELD = 300;
const PREVIEW_BYTES = 32 * 1024;
/** More text than this in one element makes a browser stall; an export has all of it. */
const WHOLE_BYTES = 2 * 1024 * 1024;

export class Stretch {
  /** @type {Message[]} */
  messages = [];
  hasOlder = false;
  hasNewer = false;
  /** @type {Set<number>} The messages that the reader asked to see in full. */
  #expanded = new Set();
  #scope;

  /**
   * @param {string} profile
   * @param {string} id
   */
  constructor(profile, id) {
    this.#scope = { profile, session_id: id, whole_conversation: true, include_compacted: true, as_transcript: true };
  }

  /**
   * @param {RequestOf<"Sessions/ListMessages">} range
   * @param {AbortSignal} [signal]
   */
  #page(range, signal) {
    return call("Sessions/ListMessages", { ...this.#scope, limit: PAGE, max_text_bytes: PREVIEW_BYTES, ...range }, signal);
  }

  /**
   * @param {Message[]} messages
   * @param {boolean} hasOlder
   * @param {boolean} hasNewer
   */
  #hold(messages, hasOlder, hasNewer) {
    this.messages = messages;
    this.hasOlder = hasOlder;
    this.hasNewer = hasNewer;
  }

  /**
   * The id under which a message is shown. A search can find the copy that a compaction made of it.
   * @param {number} id
   * @param {AbortSignal} signal
   */
  async locate(id, signal) {
    return (await this.#page({ locate_id: id, limit: 1, max_text_bytes: 1 }, signal)).located_id ?? id;
  }

  /**
   * @param {"first" | "latest" | number} place An end, or the id of a message.
   * @param {AbortSignal} signal
   */
  async moveTo(place, signal) {
    const none = { messages: [], has_more: false };
    const id = typeof place === "number" ? place : undefined;
    const [before, after] = await Promise.all([
      place === "first" ? none : this.#page({ before_id: id, from_end: true }, signal),
      place === "latest" ? none : this.#page({ after_id: id && id - 1 }, signal),
    ]);
    this.#expanded.clear();
    this.#hold([...before.messages, ...after.messages], before.has_more, after.has_more);
  }

  /** @param {AbortSignal} signal */
  async addOlder(signal) {
    const page = await this.#page({ before_id: this.messages[0]?.id, from_end: true }, signal);
    const all = [...page.messages, ...this.messages];
    this.#hold(all.slice(0, MOST_HELD), page.has_more, this.hasNewer || all.length > MOST_HELD);
  }

  /** @param {AbortSignal} signal */
  async addNewer(signal) {
    const page = await this.#page({ after_id: this.messages.at(-1)?.id }, signal);
    const all = [...this.messages, ...page.messages];
    this.#hold(all.slice(-MOST_HELD), this.hasOlder || all.length > MOST_HELD, page.has_more);
  }

  /**
   * Reads the same stretch again, after messages in it were rewritten or removed.
   * @param {AbortSignal} signal
   */
  async reread(signal) {
    const first = this.messages[0]?.id ?? 1;
    const page = await this.#page({ after_id: first - 1, limit: Math.max(this.messages.length, PAGE) }, signal);
    this.#expanded.clear();
    if (page.messages.length > 0) this.#hold(page.messages, this.hasOlder, page.has_more);
    else await this.moveTo("latest", signal);
  }

  /** @param {Message} message */
  isExpanded({ id }) {
    return this.#expanded.has(id);
  }

  /**
   * @param {Message} message One that was cut short.
   * @param {AbortSignal} [signal]
   */
  async expand({ id }, signal) {
    const { messages } = await this.#page({ after_id: id - 1, before_id: id + 1, max_text_bytes: WHOLE_BYTES }, signal);
    this.#expanded.add(id);
    this.messages = this.messages.map((held) => (held.id === id ? (messages[0] ?? held) : held));
  }
}

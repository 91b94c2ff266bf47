// The scrolling transcript: it follows the newest message, and loads more at either edge.

import { isOutage } from "../lib/api.js";
import { fill, h, reconcile } from "../lib/dom.js";
import { isRaw } from "../lib/markdown.js";
import { Refresher } from "../lib/refresher.js";
import { button, empty, failure } from "../lib/widgets.js";
import { drawMessage } from "./message.js";
import { Stretch } from "./stretch.js";
import { targetOf } from "./target.js";

/** @import { Route } from "../lib/router.js" */
/** @import { Change, Message } from "../types.js" */

/** In pixels: how near an edge more is loaded, and how near the end still counts as there. */
const LOOKAHEAD = 900;
const AT_END = 24;

export class Transcript {
  #stretch;
  /** The sessions of the conversation. */
  #sessions;
  #target;
  /** The id under which the target is shown, or 0. */
  #located = 0;
  /** @type {"first" | "latest" | number | undefined} Where to go next. */
  #destination;
  /** Whether the reader is at the newest message, and wants to stay there. */
  #following = false;
  /** The scroller's height when it was last kept at its end. */
  #height = 0;
  /** Whether messages were added, and whether held ones changed, since the last load. */
  #grown = false;
  #stale = false;

  #messages = h("div", { class: "messages" });
  #notice = h("div", {}, h("p", { class: "loading" }, "Loading…"));
  #scroller = h("div", { class: "scroller", tabindex: 0, role: "region", "aria-label": "Transcript" }, this.#messages, this.#notice);
  #toFirst = button("First message", this.#go.bind(this, "first"), { icon: "up", bare: true, props: { "data-key": "Home", hidden: true } });
  #toLatest = button("Latest", this.#go.bind(this, "latest"), { icon: "down", props: { "data-key": "End", hidden: true } });
  #loader = new Refresher(this.#load.bind(this), this.#fail.bind(this), 16);
  #resizes = new ResizeObserver(this.#keepAtEnd.bind(this));

  element = h("div", { class: "transcript" }, this.#scroller, h("div", { class: "jumps" }, this.#toFirst, this.#toLatest));

  /**
   * @param {string} profile
   * @param {Route} route
   */
  constructor(profile, { id, params }) {
    this.#stretch = new Stretch(profile, id);
    this.#sessions = new Set([id]);
    this.#target = targetOf(params.m);
    this.#destination = this.#target.id || "latest";
    this.#scroller.addEventListener("scroll", this.#scrolled.bind(this), { passive: true });
    this.#resizes.observe(this.#scroller);
  }

  /** @param {Route} route */
  navigate({ params }) {
    const [before, target] = [this.#target, targetOf(params.m)];
    this.#target = target;
    if (!target.id) this.#located = 0;
    if (target.id !== before.id || target.text !== before.text) this.#go(target.id || "latest");
    else if (!this.#destination) this.#draw();
  }

  /** @param {string[]} sessions */
  follow(sessions) {
    const continued = sessions.some((id) => !this.#sessions.has(id));
    this.#sessions = new Set(sessions);
    // The continuation's first messages were reported before it was known to belong here.
    this.#grown ||= continued;
    if (continued) this.#loader.request();
  }

  /** @param {Change[]} changes */
  changed(changes) {
    const ours = changes.filter(({ topic, parent_id }) => topic === "TOPIC_MESSAGE" && this.#sessions.has(parent_id));
    if (ours.length === 0) return;
    const added = new Set(ours.filter(({ operation }) => operation === "OPERATION_CREATED").map(({ id }) => id));
    this.#grown = true;
    // Triggers finish a new row with an update, which is no reason to read the others again.
    this.#stale ||= ours.some(({ id }) => !added.has(id));
    this.#loader.request();
  }

  reload() {
    this.#stale = true;
    this.#loader.restart();
  }

  stop() {
    this.#loader.stop();
    this.#resizes.disconnect();
  }

  /** @param {"first" | "latest" | number} destination */
  #go(destination) {
    this.#destination = destination;
    this.#loader.restart();
  }

  get #distanceToEnd() {
    return this.#scroller.scrollHeight - this.#scroller.scrollTop - this.#scroller.clientHeight;
  }

  /** The edge that the reader is about to reach, if there is more beyond it. */
  get #edge() {
    if (this.#scroller.clientHeight === 0) return undefined;
    if (this.#stretch.hasNewer && this.#distanceToEnd < LOOKAHEAD) return "newer";
    return this.#stretch.hasOlder && this.#scroller.scrollTop < LOOKAHEAD ? "older" : undefined;
  }

  /** @param {AbortSignal} signal */
  async #load(signal) {
    const stretch = this.#stretch;
    const [destination, stale] = [this.#destination, this.#stale];
    stretch.hasNewer ||= this.#grown;
    this.#grown = this.#stale = false;

    if (typeof destination === "number") this.#located = await stretch.locate(destination, signal);
    if (destination) await stretch.moveTo(typeof destination === "number" ? this.#located : destination, signal);
    else if (stale) await stretch.reread(signal);
    else if (this.#edge === "newer") await stretch.addNewer(signal);
    else if (this.#edge === "older") await stretch.addOlder(signal);
    // A burst of more than a page is skipped, not scrolled through.
    if (!destination && this.#following && stretch.hasNewer) await stretch.moveTo("latest", signal);
    // The match may lie in the part that was cut off.
    const hit = this.#target.text && stretch.messages.find(({ id }) => id === this.#located);
    if (hit && hit.truncated && !stretch.isExpanded(hit)) await stretch.expand(hit, signal);

    this.#destination = undefined;
    if (destination) this.#following = destination === "latest";
    this.#draw();
    if (destination === "first") this.#scroller.scrollTop = 0;
    else if (typeof destination === "number") this.#showTarget();
    this.#scrolled();
  }

  #showTarget() {
    const message = this.#messages.querySelector(".target");
    (message?.querySelector("mark") ?? message)?.scrollIntoView({ block: "center" });
  }

  /** @param {unknown} error */
  #fail(error) {
    if (isOutage(error) && !this.#destination) return;
    this.#destination ??= "latest";
    fill(this.#messages);
    fill(this.#notice, failure(error, this.reload.bind(this)));
  }

  /** Draws the stretch, leaving what the reader is looking at where it is. */
  #draw() {
    const { top } = this.#scroller.getBoundingClientRect();
    const inView = [...this.#messages.querySelectorAll(".message > .body")].find((body) => body.getBoundingClientRect().bottom > top);
    // By id, since a message is drawn again when the one above it arrives.
    const anchor = `[data-id="${inView?.parentElement?.dataset.id ?? ""}"] > .body`;
    const before = inView?.getBoundingClientRect().top ?? 0;

    const { messages } = this.#stretch;
    const entries = messages.map((message, index) => ({ message, previous: messages[index - 1], target: message.id === this.#located ? this.#target : undefined }));
    const raw = isRaw();
    /** @param {Message} message */
    const expand = async (message) => {
      await this.#stretch.expand(message);
      this.#following = false;
      this.#draw();
    };
    reconcile(
      this.#messages,
      entries,
      ({ message }) => String(message.id),
      ({ message, previous, target }) => drawMessage(message, previous, { target, expand: this.#stretch.isExpanded(message) ? undefined : expand }),
      ({ message, previous, target }) => [stateOf(message), previous?.id, previous?.state, JSON.stringify(target), this.#stretch.isExpanded(message), raw && Boolean(message.markdown)].join(),
    );
    fill(this.#notice, messages.length === 0 && empty("sessions", "No messages yet", "They appear here as they are written."));

    const after = this.#messages.querySelector(anchor)?.getBoundingClientRect().top ?? before;
    // Setting it at all would cut a smooth scroll short.
    if (after !== before) this.#scroller.scrollTop += after - before;
    this.#keepAtEnd();
  }

  #keepAtEnd() {
    this.#height = this.#scroller.clientHeight;
    if (this.#following) this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  #scrolled() {
    if (this.#destination) return;
    // A frame reports scrolling before resizing, and a shorter scroller is not the reader leaving the end.
    if (this.#scroller.clientHeight !== this.#height) this.#keepAtEnd();
    const { hasOlder, hasNewer } = this.#stretch;
    this.#following = this.#distanceToEnd < AT_END && (this.#following || !hasNewer);
    this.#toLatest.hidden = this.#following;
    this.#toFirst.hidden = this.#following || (!hasOlder && this.#scroller.scrollTop === 0);
    if (this.#edge) this.#loader.request();
  }
}

/** @type {WeakMap<Message, string>} */
const states = new WeakMap();

/**
 * A message as text for comparing, made once: all that are held are compared at each new one.
 * @param {Message} message
 */
function stateOf(message) {
  const state = states.get(message) ?? JSON.stringify({ ...message, markdown: undefined });
  states.set(message, state);
  return state;
}

// One conversation: its heading, its lineage and its transcript.

import { ApiError, call, isBecause, isOutage } from "../lib/api.js";
import { fill, h, reconcile } from "../lib/dom.js";
import { counted, dollars, moment } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { isRaw } from "../lib/markdown.js";
import { Refresher } from "../lib/refresher.js";
import { go, link } from "../lib/router.js";
import { badge, button, empty, failure } from "../lib/widgets.js";
import { actions } from "./actions.js";
import { nameOf } from "./rows.js";
import { Transcript } from "./transcript.js";

/** @import { Route } from "../lib/router.js" */
/** @import { Change, ConversationTotals, Session, SessionKind } from "../types.js" */
/** @import { Subject } from "./actions.js" */

/** @type {Partial<Record<SessionKind, [origin: string, noun: string]>>} */
const RELATIONS = {
  SESSION_KIND_BRANCH: ["Branched from another session", "Branch"],
  SESSION_KIND_RESET: ["Follows an earlier session of this chat", "Reset"],
  SESSION_KIND_DELEGATE: ["Subagent of another session", "Subagent"],
  SESSION_KIND_CHILD: ["Started by another session", "Child"],
};

/** @param {string} id */
const linkTo = (id) => link({ id, params: { m: "" } });

function close() {
  go({ id: "", params: { m: "" } });
}

/**
 * @param {Session} root
 * @param {Session} tip
 * @param {ConversationTotals} totals
 */
function facts(root, tip, { message_count, total_tokens, cost_usd, compactions }) {
  return [
    tip.source,
    tip.model,
    moment(root.started_at),
    counted(message_count, "message"),
    total_tokens > 0 && counted(total_tokens, "token"),
    cost_usd > 0 && dollars(cost_usd),
    compactions > 0 && `compacted ${counted(compactions, "time")}`,
  ].filter((fact) => typeof fact === "string" && fact !== "");
}

export class Conversation {
  #profile;
  #transcript;
  #name = h("div", { class: "name" });
  #actions = h("div");
  #facts = h("div", { class: "facts" });
  #origin = h("div");
  #childCount = h("span");
  #childList = h("ul");
  #children = h("details", { hidden: true }, h("summary", {}, icon("chevron"), this.#childCount), this.#childList);
  #content;
  #problem = h("div", { class: "centered", hidden: true });
  #loader = new Refresher(this.#load.bind(this), this.#fail.bind(this));
  #loaded = false;
  /** @type {Subject | undefined} */
  #subject;
  /** @type {Set<string>} The sessions whose changes show here. */
  #related = new Set();

  /**
   * @param {string} profile
   * @param {Route} route
   */
  constructor(profile, route) {
    this.id = route.id;
    this.#profile = profile;
    this.#transcript = new Transcript(profile, route);
    const back = button("Back to the list", close, { icon: "back", bare: true, props: { "data-key": "Escape" } });
    const heading = h(
      "header",
      {},
      h("div", { class: "first" }, back, this.#name, this.#actions),
      this.#facts,
      h("nav", { class: "lineage", "aria-label": "Lineage" }, this.#origin, this.#children),
    );
    this.#content = h("div", { class: "conversation" }, heading, this.#transcript.element);
    this.element = h("div", { class: "contents" }, this.#content, this.#problem);
  }

  /** @param {Route} route */
  navigate(route) {
    this.#transcript.navigate(route);
    this.#drawActions();
  }

  /** @param {Change[]} changes */
  changed(changes) {
    this.#transcript.changed(changes);
    // A new session may be a child or the continuation of this one.
    const concerns = changes.some(({ topic, operation, id }) => topic === "TOPIC_SESSION" && (operation === "OPERATION_CREATED" || this.#related.has(id)));
    if (concerns) this.#loader.request();
  }

  reload() {
    this.#transcript.reload();
    this.#loader.restart();
  }

  stop() {
    this.#transcript.stop();
    this.#loader.stop();
  }

  /** @param {AbortSignal} signal */
  async #load(signal) {
    const { session, lineage, children } = await call("Sessions/GetSession", { profile: this.#profile, session: this.id, include_totals: true }, signal);
    const [root] = lineage;
    const tip = lineage.at(-1);
    // The daemon also takes prefixes and titles, but a link to a deleted session must not open another.
    if (session?.id !== this.id || !session.totals || !root || !tip) throw new ApiError({ reason: "NOT_FOUND", message: "no such session", remedy: "" });

    const title = lineage.findLast((part) => part.title)?.title ?? "";
    const name = nameOf(session);
    const ids = lineage.map(({ id }) => id);
    this.#related = new Set([...ids, ...children.map(({ id }) => id)]);
    this.#transcript.follow(ids);
    document.title = `${name} · hermesd`;

    // As in the list: a part that began after the conversation was marked does not have the mark.
    const { pinned, archived } = root;
    reconcile(this.#name, [{ name, archived }], () => "", () => h("div", { class: "contents" }, h("h1", { class: "clip", dir: "auto", title: name }, name), archived && badge("Archived")));
    this.#subject = { profile: this.#profile, ids, tip: tip.id, name, title, pinned, archived };
    fill(this.#facts, facts(root, tip, session.totals).map((fact) => h("span", {}, fact)));
    this.#drawLineage(root, children);
    this.#report(null);
    this.#loaded = true;
  }

  #drawActions() {
    const shown = this.#subject ? [{ subject: this.#subject, raw: isRaw() }] : [];
    reconcile(this.#actions, shown, () => "", ({ subject }) => actions(subject, close));
  }

  /**
   * @param {Session} root
   * @param {Session[]} children
   */
  #drawLineage(root, children) {
    const origin = root.parent_session_id ? RELATIONS[root.kind]?.[0] : undefined;
    fill(this.#origin, origin && h("a", { href: linkTo(root.parent_session_id), "data-focus": "parent" }, icon("branch"), origin));
    this.#children.hidden = children.length === 0;
    this.#childCount.textContent = `${counted(children.length, "session")} started from here`;
    /** @param {Session} child */
    const drawChild = (child) =>
      h("li", {}, badge(RELATIONS[child.kind]?.[1] ?? "Child"), h("a", { class: "clip", href: linkTo(child.id), "data-focus": child.id }, nameOf(child)));
    reconcile(this.#childList, children, ({ id }) => id, drawChild);
  }

  /** @param {unknown} error */
  #fail(error) {
    if (this.#loaded && isOutage(error)) return;
    const gone = isBecause(error, "NOT_FOUND", "AMBIGUOUS");
    const help = "It was deleted, or it belongs to another profile.";
    this.#report(gone ? empty("sessions", "This session is not here", help, button("Back to the list", close)) : failure(error, this.reload.bind(this)));
  }

  /** @param {Element | null} problem Shown in place of the conversation. */
  #report(problem) {
    fill(this.#problem, problem);
    this.#problem.hidden = !problem;
    this.#content.hidden = Boolean(problem);
    // Shortcuts press these buttons even when they are hidden.
    if (problem) this.#subject = undefined;
    this.#drawActions();
  }
}

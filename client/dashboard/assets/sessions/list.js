// The scrolling list of sessions or search results.

import { isOutage } from "../lib/api.js";
import { fill, h, reconcile } from "../lib/dom.js";
import { Refresher } from "../lib/refresher.js";
import { link } from "../lib/router.js";
import { command, empty, failure } from "../lib/widgets.js";
import { drawRow, keyOf, loadRows } from "./rows.js";
import { parameterOf, targetOf } from "./target.js";

/** @import { Route } from "../lib/router.js" */
/** @import { Change } from "../types.js" */
/** @import { Row } from "./rows.js" */

const FIRST_ROWS = 40;
/** More rows are asked for when the end is this many pixels away. */
const LOOKAHEAD = 800;

/** @param {Route} route */
const questionOf = ({ params }) => JSON.stringify([params.q, params.source, params.show, params.order]);

/** @param {Route["params"]} params */
function nothing({ q = "", source, show }) {
  const widen = source && h("a", { href: link({ params: { source: "" } }) }, "Look in all sources");
  if (q.trim()) return empty("search", "Nothing matches", "Try fewer words. \"A phrase\", a OR b and a NOT b also work.", widen);
  if (show === "pinned") return empty("pin", "Nothing is pinned", "A pinned session stays at the top of the list and is never pruned.", widen);
  if (show === "archived") return empty("archive", "Nothing is archived", "An archived session leaves the list, and search still finds it.", widen);
  if (source) return empty("sessions", `No sessions from ${source}`, widen);
  return empty("sessions", "No sessions yet", "Start a chat with Hermes and it appears here as it happens.", command("hermes chat"));
}

export class SessionList {
  #profile;
  #route;
  /** @type {Row[]} */
  #rows = [];
  #wanted = FIRST_ROWS;
  #more = false;
  /** The question that the rows answer. */
  #answered = "";
  #body = h("div");
  #foot = h("div", {}, h("p", { class: "loading" }, "Loading…"));

  element = h("div", { class: "list" }, this.#body, this.#foot);
  loader = new Refresher(this.#load.bind(this), this.#fail.bind(this));

  /**
   * @param {string} profile
   * @param {Route} route
   */
  constructor(profile, route) {
    this.#profile = profile;
    this.#route = route;
    this.element.addEventListener("scroll", this.#extend.bind(this), { passive: true });
  }

  /** @param {Route} route */
  navigate(route) {
    const same = questionOf(route) === questionOf(this.#route);
    this.#route = route;
    this.#link();
    if (same) return;
    this.#wanted = FIRST_ROWS;
    this.loader.restart();
  }

  /** @param {Change[]} changes */
  changed(changes) {
    if (changes.some(({ topic }) => topic === "TOPIC_SESSION" || topic === "TOPIC_MESSAGE")) this.loader.request();
  }

  /** @param {AbortSignal} signal */
  async #load(signal) {
    const { rows, more } = await loadRows(this.#profile, this.#route.params, this.#wanted, signal);
    this.#show(rows, rows.length === 0 && nothing(this.#route.params));
    if (this.#answered !== questionOf(this.#route)) this.element.scrollTop = 0;
    this.#answered = questionOf(this.#route);
    this.#more = more;
    this.#extend();
  }

  /** @param {unknown} error */
  #fail(error) {
    if (isOutage(error) && this.#answered === questionOf(this.#route)) return;
    this.#answered = "";
    this.#more = false;
    this.#show([], failure(error, this.loader.restart.bind(this.loader)));
  }

  /**
   * @param {Row[]} rows
   * @param {Element | false} foot
   */
  #show(rows, foot) {
    this.#rows = rows;
    reconcile(this.#body, rows, keyOf, drawRow);
    fill(this.#foot, foot);
    this.#link();
  }

  /** Points each row at its session under the present filters, and marks the open one. */
  #link() {
    const { id, params } = this.#route;
    for (const [index, row] of this.#rows.entries()) {
      const element = this.#body.children[index];
      if (!(element instanceof HTMLAnchorElement)) continue;
      if ("hit" in row) {
        element.href = link({ id: row.hit.session_id, params: { m: row.hit.in_title ? "" : parameterOf(row.hit) } });
        const open = row.hit.in_title ? row.hit.session_id === id : targetOf(params.m).id === row.hit.id;
        element.ariaCurrent = open ? "true" : null;
      } else if ("session" in row) {
        const open = row.session.id === id || row.session.lineage_ids.includes(id);
        element.href = link({ id: row.session.id, params: { m: "" } });
        element.ariaCurrent = open && !(params.q && params.m) ? "true" : null;
      }
    }
  }

  #extend() {
    const { scrollHeight, scrollTop, clientHeight } = this.element;
    // On a phone the list has no height while a session covers it.
    if (!this.#more || clientHeight === 0 || scrollHeight - scrollTop - clientHeight > LOOKAHEAD) return;
    this.#more = false;
    this.#wanted = Math.ceil(1.5 * this.#wanted);
    this.loader.request();
  }
}

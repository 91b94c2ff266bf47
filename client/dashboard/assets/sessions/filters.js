// The search box and the filters above the list. They only change the address.

import { call } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { move } from "../lib/keys.js";
import { Refresher } from "../lib/refresher.js";
import { go, link } from "../lib/router.js";
import { offer, segments } from "../lib/widgets.js";

/** @import { Route } from "../lib/router.js" */
/** @import { Change } from "../types.js" */

/** Long enough to skip the letters in the middle of a quickly typed word. */
const TYPING_PAUSE_MS = 80;
const SOURCES_REST_MS = 5000;

const SHOW = { "": "Recent", pinned: "Pinned", archived: "Archived" };
const ORDER = { "": "Best match", newest: "Newest" };

export class Filters {
  #query = h("input", { type: "search", placeholder: "Search sessions", "aria-label": "Search sessions", maxlength: 2048, spellcheck: "false", "data-key": "/" });
  #choices = h("div");
  #source = h("select", { "aria-label": "Source" });
  /** @type {string[]} */
  #sources = [];
  #route;
  /** @type {number | undefined} */
  #typing;

  element = h(
    "div",
    { class: "filters", role: "search" },
    h("label", { class: "search" }, icon("search"), this.#query, h("kbd", { "aria-hidden": "true" }, "/")),
    this.#choices,
    this.#source,
  );

  /**
   * @param {string} profile
   * @param {Route} route
   */
  constructor(profile, route) {
    this.#route = route;
    /** @param {AbortSignal} signal */
    const loadSources = async (signal) => {
      this.#sources = Object.keys((await call("Sessions/GetStats", { profile }, signal)).by_source).filter(Boolean).sort();
      this.#offerSources();
    };
    // The list below fails for the same reasons, and says so.
    this.loader = new Refresher(loadSources, () => undefined, SOURCES_REST_MS);

    this.#source.addEventListener("change", () => {
      go({ params: { source: this.#source.value } });
    });
    this.#query.addEventListener("input", () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(this.#search.bind(this), TYPING_PAUSE_MS);
    });
    this.#query.addEventListener("keydown", (event) => {
      if (event.isComposing) return;
      if (event.key === "Escape" && !this.#query.value) this.#query.blur();
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      move(1);
    });
    this.navigate(route);
  }

  #search() {
    this.#typing = undefined;
    // One search is one step back, however many letters it took.
    if (this.element.isConnected) go({ params: { q: this.#query.value } }, { replace: Boolean(this.#route.params.q) });
  }

  #offerSources() {
    /** @type {[string, string][]} */
    const sources = this.#sources.map((source) => [source, source]);
    offer(this.#source, [["", "All sources"], ...sources], this.#route.params.source ?? "");
  }

  /** @param {Route} route */
  navigate(route) {
    this.#route = route;
    const { q = "" } = route.params;
    if (this.#typing === undefined && this.#query.value !== q) this.#query.value = q;
    const [name, label, options] = q.trim() ? ["order", "Order", ORDER] : ["show", "Show", SHOW];
    const choices = Object.entries(options).map(([value, text]) => ({
      text,
      href: link({ params: { [name]: value } }),
      chosen: value === (route.params[name] ?? ""),
    }));
    fill(this.#choices, segments(label, choices));
    this.#offerSources();
  }

  /** @param {Change[]} changes */
  changed(changes) {
    if (changes.some(({ topic, operation }) => topic === "TOPIC_SESSION" && operation !== "OPERATION_UPDATED")) this.loader.request();
  }
}

// The Sessions tab: the list beside the conversation that is open.

import { fill, h } from "../lib/dom.js";
import { empty } from "../lib/widgets.js";
import { Conversation } from "./conversation.js";
import { Filters } from "./filters.js";
import { SessionList } from "./list.js";

/** @import { Route } from "../lib/router.js" */
/** @import { Change, View } from "../types.js" */

/** @implements {View} */
export class SessionsView {
  #profile;
  #filters;
  #list;
  #detail = h("section", { class: "detail", "aria-label": "Session" });
  /** @type {Conversation | undefined} */
  #conversation;

  /**
   * @param {string} profile
   * @param {Route} route
   */
  constructor(profile, route) {
    this.#profile = profile;
    this.#filters = new Filters(profile, route);
    this.#list = new SessionList(profile, route);
    const side = h("section", { class: "side", "aria-label": "Sessions" }, this.#filters.element, this.#list.element);
    this.element = h("div", { class: "split" }, side, this.#detail);
    this.#open(route);
  }

  /** @param {Route} route */
  navigate(route) {
    this.#filters.navigate(route);
    this.#list.navigate(route);
    if (route.id === (this.#conversation?.id ?? "")) {
      this.#conversation?.navigate(route);
      return;
    }
    this.#open(route);
    this.#conversation?.reload();
  }

  /** @param {Route} route */
  #open(route) {
    this.#conversation?.stop();
    this.#conversation = route.id ? new Conversation(this.#profile, route) : undefined;
    this.element.classList.toggle("opened", Boolean(route.id));
    document.title = "Sessions · hermesd";
    const hint = h("p", {}, "Press ", h("kbd", {}, "j"), " to open the first, or ", h("kbd", {}, "/"), " to search everything that was said.");
    fill(this.#detail, this.#conversation?.element ?? empty("sessions", "No session is open", hint));
  }

  /** @param {Change[]} changes */
  changed(changes) {
    // First, so that the open transcript is not behind the list for a connection.
    this.#conversation?.changed(changes);
    this.#list.changed(changes);
    this.#filters.changed(changes);
  }

  reload() {
    this.#conversation?.reload();
    this.#list.loader.restart();
    this.#filters.loader.restart();
  }

  stop() {
    this.#conversation?.stop();
    this.#list.loader.stop();
    this.#filters.loader.stop();
  }
}

// The bar above every view: tabs, the profile switch and the state of the connection.

import { DAEMON_AWAY, SERVER_AWAY, call, isBecause } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { icon } from "./lib/icons.js";
import { showShortcuts } from "./lib/keys.js";
import { Refresher } from "./lib/refresher.js";
import { VIEWS, link } from "./lib/router.js";
import { switchTheme } from "./lib/theme.js";
import { button, explain, offer, prose } from "./lib/widgets.js";

/** @import { Route } from "./lib/router.js" */

export const TITLES = { sessions: "Sessions", cron: "Cron", insights: "Insights", health: "Health", trash: "Trash" };

/** @param {unknown} error */
function outage(error) {
  if (isBecause(error, DAEMON_AWAY)) {
    return [h("strong", {}, "The daemon is away. "), ...prose("This page catches up by itself when it is back. To start it, run `hermesctl daemon start`.")];
  }
  if (isBecause(error, SERVER_AWAY)) {
    return [h("strong", {}, "The dashboard has stopped. "), ...prose("Run `hermesctl dashboard` and open its link, and this page carries on.")];
  }
  return prose(explain(error));
}

export class Header {
  #tabs = h("nav", { "aria-label": "Views" });
  #profiles = h("select", { "aria-label": "Profile", hidden: true });
  #connection = h("span", { class: "connection" });
  #banner = h("div", { class: "banner", role: "status" });
  #profile = "";
  /** @type {Route | undefined} */
  #route;

  /** The profiles on offer. The banner reports an outage, so a failure needs no word here. */
  profiles = new Refresher(
    async (signal) => {
      const { profiles } = await call("Profiles/ListProfiles", {}, signal);
      offer(this.#profiles, profiles.map(({ name }) => [name, name]), this.#profile);
      this.#profiles.hidden = this.#profiles.length < 2;
    },
    () => undefined,
  );

  elements = [
    h(
      "header",
      { class: "top" },
      h("span", { class: "brand" }, h("img", { src: "/assets/icon.svg", alt: "" }), "hermesd"),
      this.#tabs,
      this.#connection,
      this.#profiles,
      button("Change the theme", switchTheme, { icon: "theme", bare: true, props: { "data-key": "t" } }),
      button("Keyboard shortcuts", showShortcuts, { icon: "keys", bare: true, props: { "data-key": "?" } }),
    ),
    this.#banner,
  ];

  constructor() {
    // The feed is one profile's, so it does not tell of a new one.
    this.#profiles.addEventListener("focus", this.profiles.request.bind(this.profiles));
    this.#profiles.addEventListener("change", () => {
      location.assign(`#/${this.#route?.view ?? ""}?profile=${encodeURIComponent(this.#profiles.value)}`);
    });
  }

  /**
   * @param {Route} route
   * @param {string} profile
   */
  navigate(route, profile) {
    this.#route = route;
    this.#profile = this.#profiles.value = profile;
    const tabs = VIEWS.map((view, index) =>
      h(
        "a",
        { href: link({ view, id: "", params: { m: "" } }), "aria-current": view === route.view && "page", "data-key": index + 1, "data-focus": view },
        icon(view),
        TITLES[view],
      ),
    );
    fill(this.#tabs, tabs);
  }

  connected() {
    this.#show("good", "Live", []);
  }

  locked() {
    this.#show("warn", "Locked", []);
  }

  /** @param {unknown} error */
  lost(error) {
    this.#show("warn", "Offline", outage(error));
  }

  /**
   * @param {string} tone
   * @param {string} state
   * @param {import("./lib/dom.js").Child} notice
   */
  #show(tone, state, notice) {
    if (this.#connection.textContent !== state) fill(this.#connection, h("span", { class: `dot ${tone}` }), state);
    // A screen reader speaks the banner each time it is filled.
    const fresh = h("div", {}, notice);
    if (fresh.textContent !== this.#banner.textContent) fill(this.#banner, [...fresh.childNodes]);
  }
}

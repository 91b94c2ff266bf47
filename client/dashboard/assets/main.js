// Starts the page, and keeps the view in step with the address and with the daemon's changes.

import { CronView } from "./cron/view.js";
import { Header, TITLES } from "./header.js";
import { HealthView } from "./health/view.js";
import { InsightsView } from "./insights/view.js";
import { LOCKED, adoptToken, isBecause } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { Feed } from "./lib/feed.js";
import { retime } from "./lib/format.js";
import { onKey } from "./lib/keys.js";
import { ignoreRepeatedPresses } from "./lib/presses.js";
import { current, nameProfile } from "./lib/router.js";
import { applyTheme } from "./lib/theme.js";
import { command, empty } from "./lib/widgets.js";
import { SessionsView } from "./sessions/view.js";
import { TrashView } from "./trash/view.js";

/** @import { View } from "./types.js" */

const VIEW_CLASSES = { sessions: SessionsView, cron: CronView, insights: InsightsView, health: HealthView, trash: TrashView };
const RETIME_MS = 15000;

const header = new Header();
const main = h("main");
/** @type {{ view: View, name: string, profile: string } | undefined} */
let shown;
let profileFollowed = "";
/** Until the feed has answered, a load could miss a change that the feed would not report either. */
let feedAnswered = false;

const feed = new Feed({
  connected: header.connected.bind(header),
  changed(changes) {
    if (changes.some(({ topic }) => topic === "TOPIC_STORE")) reload();
    else shown?.view.changed(changes);
  },
  resync() {
    feedAnswered = true;
    if (shown) reload();
    else navigate();
  },
  lost(error) {
    if (isBecause(error, LOCKED)) {
      lock();
      return;
    }
    header.lost(error);
    if (!feedAnswered) reload();
    feedAnswered = true;
  },
});

function reload() {
  header.profiles.request();
  shown?.view.reload();
}

function lock() {
  shown?.view.stop();
  shown = undefined;
  header.locked();
  const help = "Open the link that this command prints. Your bookmarks and open tabs then work again.";
  fill(main, empty("lock", "This browser needs the dashboard’s link", help, command("hermesctl dashboard")));
}

function navigate() {
  nameProfile(document.documentElement.dataset.profile ?? "");
  const route = current();
  const { profile = "" } = route.params;
  header.navigate(route, profile);
  if (profile !== profileFollowed) {
    profileFollowed = profile;
    feedAnswered = false;
    feed.follow(profile);
  }
  if (shown?.name === route.view && shown.profile === profile) {
    shown.view.navigate(route);
    return;
  }
  shown?.view.stop();
  document.title = `${TITLES[route.view]} · hermesd`;
  shown = { view: new VIEW_CLASSES[route.view](profile, route), name: route.view, profile };
  fill(main, shown.view.element);
  if (feedAnswered) reload();
}

adoptToken();
applyTheme();
ignoreRepeatedPresses();
document.body.prepend(...header.elements, main);
addEventListener("hashchange", navigate);
addEventListener("storage", applyTheme);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", retime);
setInterval(() => {
  if (!document.hidden) retime();
}, RETIME_MS);
navigate();

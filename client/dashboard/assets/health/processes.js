// The daemon, and the profile's gateway.

import { h } from "../lib/dom.js";
import { counted, moment } from "../lib/format.js";
import { badge, card, properties } from "../lib/widgets.js";

/** @import { Tone } from "../lib/widgets.js" */
/** @import { Gateway, GetDaemonResponse, GetGatewayResponse } from "../types.js" */

/** @type {Record<string, Tone | undefined>} */
const TONES = { running: "good", connected: "good", dead: "bad", startup_failed: "bad", fatal: "bad" };

/** @param {Gateway} gateway */
function drawGateway({ state, active_agents, exit_reason }) {
  if (state === "absent") return "Has not run in this profile";
  return h("div", { class: "pair" }, badge(state, TONES[state]), active_agents > 0 && `${counted(active_agents, "turn")} under way`, exit_reason);
}

/** @param {[GetDaemonResponse, GetGatewayResponse]} answers */
export function drawProcesses([{ daemon }, { gateway }]) {
  const platforms = gateway?.platforms.map(({ name, state, error_message }) => h("div", { class: "pair" }, name, badge(state, TONES[state]), error_message));
  return card(
    "Processes",
    properties({
      Daemon: daemon && `hermesd ${daemon.version}, pid ${String(daemon.pid)}`,
      "Up since": moment(daemon?.started_at),
      Serves: daemon && h("code", {}, daemon.root),
      Gateway: gateway && drawGateway(gateway),
      Platforms: platforms?.length ? platforms : null,
    }),
  );
}

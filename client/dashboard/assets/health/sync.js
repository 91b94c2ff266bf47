// The machines that share this profile's sessions.

import { h } from "../lib/dom.js";
import { counted, duration, relative } from "../lib/format.js";
import { badge, card, notice, prose, table } from "../lib/widgets.js";

/** @import { GetSyncStatusResponse } from "../types.js" */

/** @param {GetSyncStatusResponse} status */
export function drawSync({ enabled, server, error, remedy, machines, to_send, to_fetch, waiting, held, conflicts }) {
  if (!enabled) return card("Sync", h("p", { class: "facts" }, prose("Off. `hermesctl sync init URL` shares your sessions with other machines.")));
  const rows = machines.map(({ name, is_this, seen_at, behind, lag_seconds, has_erasure_left }) => [
    h("span", {}, name, " ", is_this && badge("this one"), has_erasure_left && badge("has a secret to erase", "warn")),
    relative(seen_at),
    behind > 0 ? `${counted(behind, "session")}, ${duration(lag_seconds)}` : "none",
  ]);
  const left = [to_send > 0 && `${counted(to_send, "session")} to send.`, to_fetch > 0 && `${counted(to_fetch, "session")} to fetch.`];
  const body = h(
    "div",
    { class: "stack" },
    error && notice("warn", "Sync is not working", error, remedy),
    rows.length > 0 && table(["Machine", "Last seen", "Lag"], rows),
    conflicts.length > 0 && table(["Continued on two machines", "The second part"], conflicts.map(({ session, branch, title }) => [session, title || branch])),
    held.length > 0 && table(["Does not sync", "Because"], held.map(({ session, why }) => [session, why])),
    waiting.length > 0 && table(["Waits until Hermes closes it here"], waiting.map((session) => [session])),
    h("p", { class: "facts" }, [`Through ${server}.`, ...left].filter(Boolean).join(" ")),
  );
  return card("Sync", body);
}

// The profile's backups, and a button that takes one.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment, size, whole } from "../lib/format.js";
import { Panel } from "../lib/panel.js";
import { button, card, notice, prose, table, toast } from "../lib/widgets.js";

/** @import { ListBackupsResponse } from "../types.js" */

const LISTED = 8;

/** @param {ListBackupsResponse} answer */
function listing({ backups, target_error }) {
  const rows = backups.slice(0, LISTED).map(({ id, created_at, kind, label, encrypted, sessions, size_bytes }) => [
    h("span", { title: id }, moment(created_at)),
    [kind, label, encrypted && "encrypted"].filter(Boolean).join(", "),
    sessions === undefined ? "" : whole(sessions),
    size(size_bytes),
  ]);
  const older = backups.length > LISTED ? `\`hermesctl backup list\` shows all ${whole(backups.length)}. ` : "";
  const advice = rows.length > 0 ? `${older}\`hermesctl backup restore\` brings one back.` : "No backup yet. One can be taken while Hermes is running.";
  return h(
    "div",
    { class: "stack" },
    target_error && notice("warn", "Only local backups are listed", target_error),
    rows.length > 0 && table(["Taken", "Kind", ">Sessions", ">Size"], rows),
    h("p", { class: "facts" }, prose(advice)),
  );
}

/** @param {string} profile */
export function backupsPanel(profile) {
  const backUp = async () => {
    const { result } = await call("Backups/CreateBackup", { profile });
    toast(result?.status === "empty" ? "There is nothing to back up yet" : "Backed up and verified");
    panel.restart();
  };
  const control = button("Back up now", backUp, { props: { "data-focus": "back up" } });
  const panel = new Panel({
    load: (signal) => call("Backups/ListBackups", { profile }, signal),
    draw: (answer) => card(["Backups", control], listing(answer)),
  });
  return panel;
}

// The profile's backups, and a button that takes one.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment, size, whole } from "../lib/format.js";
import { Panel } from "../lib/panel.js";
import { badge, button, card, notice, prose, table, toast } from "../lib/widgets.js";

/** @import { ListBackupsResponse } from "../types.js" */

const LISTED = 8;

/** @param {ListBackupsResponse} answer */
function listing({ backups, target_error }) {
  const rows = backups.slice(0, LISTED).map(({ id, created_at, kind, label, encrypted, of_another_home, sessions, size_bytes, notes }) => [
    h("span", { title: id }, moment(created_at)),
    h("span", { title: notes.join(" ") }, [kind, label, encrypted && "encrypted", of_another_home && "of another home"].filter(Boolean).join(", "), " ", notes.length > 0 && badge("had faults", "warn")),
    sessions === undefined ? "" : whole(sessions),
    size(size_bytes),
  ]);
  const faults = backups[0]?.notes ?? [];
  const older = backups.length > LISTED ? `\`hermesctl backup list\` shows all ${whole(backups.length)}. ` : "";
  const advice = rows.length > 0 ? `${older}\`hermesctl backup restore\` brings one back.` : "No backup yet. One can be taken while Hermes is running.";
  return h(
    "div",
    { class: "stack" },
    target_error && notice("warn", "Only local backups are listed", target_error),
    faults.length > 0 && notice("warn", "The newest backup had faults", ...faults),
    rows.length > 0 && table(["Taken", "Kind", ">Sessions", ">Size"], rows),
    h("p", { class: "facts" }, prose(advice)),
  );
}

/** @param {string} profile */
export function backupsPanel(profile) {
  const backUp = async () => {
    const { result } = await call("Backups/CreateBackup", { profile });
    const faults = result?.backup?.notes ?? [];
    if (faults.length > 0) toast(`Backed up, with faults. ${faults.join(" ")}`, "bad");
    else toast(result?.status === "empty" ? "There is nothing to back up yet" : "Backed up and verified");
    panel.restart();
  };
  const control = button("Back up now", backUp, { props: { "data-focus": "back up" } });
  const panel = new Panel({
    load: (signal) => call("Backups/ListBackups", { profile }, signal),
    draw: (answer) => card(["Backups", control], listing(answer)),
  });
  return panel;
}

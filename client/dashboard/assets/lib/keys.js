// Keyboard shortcuts. A key presses whichever element on the page names it in `data-key`.

import { dialog } from "./dialog.js";
import { h } from "./dom.js";

/** @type {[keys: string[], meaning: string][]} */
const SHORTCUTS = [
  [["z"], "Undo a delete"],
  [["1", "2", "3", "4", "5"], "Sessions, Cron, Insights, Health, Trash"],
  [["/"], "Search"],
  [["j", "k"], "Next or previous in the list"],
  [["Home", "End"], "First or latest message"],
  [["r"], "Rename"],
  [["p"], "Pin or unpin"],
  [["a"], "Archive or bring back"],
  [["e"], "Export"],
  [["c"], "Copy the session’s id"],
  [["#"], "Delete"],
  [["m"], "Answers as Markdown or raw"],
  [["Esc"], "Close the session"],
  [["t"], "Change the theme"],
  [["?"], "This list"],
];

export function showShortcuts() {
  const rows = SHORTCUTS.flatMap(([keys, meaning]) => [h("dt", {}, keys.map((key) => h("kbd", {}, key))), h("dd", {}, meaning)]);
  dialog("Keyboard shortcuts", h("dl", {}, rows));
}

/**
 * Opens the row of the list that is `step` rows from the current one.
 * @param {number} step
 */
export function move(step) {
  const rows = [...document.querySelectorAll("a.row")];
  const current = rows.findIndex((row) => row.hasAttribute("aria-current"));
  const next = rows[current < 0 ? 0 : current + step];
  if (!(next instanceof HTMLElement)) return;
  next.focus();
  next.click();
}

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const typing = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  const chord = event.metaKey || (event.ctrlKey !== event.altKey); // Both together are AltGr, which types `#` or `/`.
  if (typing || chord || document.querySelector("dialog[open]")) return;
  const target = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (event.key === "j" || event.key === "k") move(event.key === "j" ? 1 : -1);
  else if (event.repeat) return;
  else if (target instanceof HTMLInputElement) target.select();
  else if (target instanceof HTMLElement) target.click();
  else return;
  event.preventDefault();
}

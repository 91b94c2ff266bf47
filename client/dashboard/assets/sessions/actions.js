// What can be done to a conversation. The page shows each result when the daemon reports it.

import { call, post } from "../lib/api.js";
import { dialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { counted, whole } from "../lib/format.js";
import { isRaw, switchRaw } from "../lib/markdown.js";
import { button, copy, toast } from "../lib/widgets.js";
import { restore } from "../trash/restore.js";

/** @import { IconName } from "../lib/icons.js" */

/**
 * @typedef {object} Subject
 * @property {string} profile
 * @property {string[]} ids Its sessions, from root to tip.
 * @property {string} tip
 * @property {string} name What the page calls it.
 * @property {string} title
 * @property {boolean} pinned
 * @property {boolean} archived
 */

const FORMATS = { html: "Web page", md: "Markdown", jsonl: "JSON Lines, which hermesctl can import" };

/** @param {Subject} subject */
function rename({ profile, tip, title }) {
  const field = h("input", { value: title, "aria-label": "Title", placeholder: "No title" });
  const run = () => call("Sessions/RenameSession", { profile, session_id: tip, title: field.value });
  dialog("Rename session", field, { label: "Rename", run });
  field.select();
}

/** @param {Subject} subject */
async function pin({ profile, tip, pinned }) {
  await call("Sessions/PinSessions", { profile, session_ids: [tip], unpin: pinned });
  toast(pinned ? "Unpinned" : "Pinned");
}

/** @param {Subject} subject */
async function archive({ profile, tip, archived }) {
  await call("Sessions/ArchiveSessions", { profile, session_ids: [tip], unarchive: archived });
  toast(archived ? "Back in the list" : "Archived");
}

/** @param {Subject} subject */
function save({ profile, ids, name }) {
  const choices = Object.keys(FORMATS).map((value, index) => h("input", { type: "radio", name: "format", value, checked: index === 0 }));
  const redact = h("input", { type: "checkbox" });
  const run = async () => {
    const format = choices.find(({ checked }) => checked)?.value ?? "html";
    const response = await post("export", { profile, session_ids: ids, format, redact: redact.checked });
    const href = URL.createObjectURL(await response.blob());
    const stem = Array.from(name.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "")).slice(0, 60).join("");
    h("a", { href, download: `${stem || "session"}.${format}` }).click();
    // The browser reads the blob some time after the click.
    setTimeout(URL.revokeObjectURL.bind(URL, href), 60000);
  };
  const labels = Object.values(FORMATS).map((text, index) => h("label", {}, choices[index], text));
  dialog("Export session", [...labels, h("label", { class: "apart" }, redact, "Mask keys, tokens and passwords")], { label: "Export", run });
}

/**
 * @param {Subject} subject
 * @param {() => void} close
 */
async function remove({ profile, tip, name, pinned }, close) {
  const target = { profile, session_ids: [tip] };
  const { removed } = await call("Sessions/DeleteSessions", { ...target, dry_run: true });
  if (!removed) throw new Error("The daemon did not say what would be deleted");
  const run = async () => {
    // What was agreed to is all that may go, even if the conversation has grown since.
    const { batch } = await call("Sessions/DeleteSessions", { ...target, expected_messages: removed.messages });
    close();
    const undo = () => restore(profile, { sessions: [], batch, all: false });
    toast("Deleted", "plain", batch ? button("Undo", undo, { props: { "data-key": "z" } }) : undefined);
  };
  const shown = removed.transcript_messages ?? removed.messages;
  const extent = counted(shown, "message") + (removed.messages > shown ? `, and ${whole(removed.messages - shown)} more in copies, undone turns or subagent runs` : "");
  const hasTrash = await call("History/ListTrash", { profile, limit: 1 }).then(Boolean, () => false);
  const fate = hasTrash ? ` goes to the trash, with its ${extent}.` : ` goes, with its ${extent}. The trash is not available, so only a backup may bring it back.`;
  const warning = h("p", {}, h("strong", {}, name), pinned && ", which is pinned,", fate);
  dialog("Delete this session?", warning, { label: "Delete", danger: true, run });
}

/**
 * @param {Subject} subject
 * @param {() => void} close Leaves the conversation.
 */
export function actions(subject, close) {
  /** @type {[label: string, icon: IconName, key: string, act: (subject: Subject, close: () => void) => unknown, on?: boolean][]} */
  const all = [
    ["Rename", "rename", "r", rename],
    [subject.pinned ? "Unpin" : "Pin", "pin", "p", pin, subject.pinned],
    [subject.archived ? "Unarchive" : "Archive", "archive", "a", archive, subject.archived],
    ["Export", "export", "e", save],
    ["Raw", "raw", "m", switchRaw, isRaw()],
    ["Copy id", "copy", "c", ({ tip }) => copy(tip)],
    ["Delete", "delete", "#", remove],
  ];
  const buttons = all.map(([label, icon, key, act, on]) => {
    // The other two that can be on say so in their labels.
    const props = { class: on && "on", title: label, "aria-pressed": icon === "raw" && String(on), "data-key": key, "data-focus": key };
    return button(label, () => act(subject, close), { icon, props });
  });
  return h("div", { class: "actions" }, buttons);
}

// The doctor's findings, and each database with the processes that hold it.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, duration, moment, size } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { badge, button, card, prose, table } from "../lib/widgets.js";

/** @import { Tone } from "../lib/widgets.js" */
/** @import { DatabaseHolder, Finding, GetDiagnosisResponse, Severity, StoreInfo } from "../types.js" */

/** @type {Partial<Record<Severity, [label: string, tone: Tone]>>} */
const SEVERITIES = { SEVERITY_ERROR: ["Error", "bad"], SEVERITY_WARNING: ["Warning", "warn"] };

/** @type {Record<string, Tone | undefined>} */
const TONES = { owned: "good", shared: "warn", damaged: "bad", outside: "warn", unknown: "warn" };

/** @param {Finding} finding */
function drawFinding({ id, severity, message, remedy, profile, subject, since, until_dismissed }) {
  const [label, tone] = SEVERITIES[severity] ?? ["Note", "plain"];
  const dismiss = () => call("Daemon/DismissFindings", { profile, ids: [id], subject });
  const dismissal = until_dismissed && h("p", { class: "dismissal muted" }, moment(since), button("Dismiss", dismiss));
  return h(
    "li",
    {},
    badge(label, tone),
    h("div", {}, h("p", {}, prose(message)), remedy && h("p", { class: "muted" }, prose(remedy)), dismissal),
    h("code", { class: "muted id" }, id),
  );
}

/** @param {Finding[]} findings */
function drawFindings(findings) {
  const errors = findings.filter(({ severity }) => severity === "SEVERITY_ERROR").length;
  const warnings = findings.filter(({ severity }) => severity === "SEVERITY_WARNING").length;
  const tally = [errors > 0 && counted(errors, "error"), warnings > 0 && counted(warnings, "warning")].filter(Boolean).join(" and ");
  const tone = errors > 0 ? "bad" : warnings > 0 ? "warn" : "good";
  return h(
    "section",
    { class: "card", "aria-label": "Findings" },
    h("h2", { class: `verdict ${tone}` }, icon(tally ? "warning" : "check"), tally || "Nothing needs your attention"),
    findings.length > 0 && h("ul", { class: "findings" }, findings.map(drawFinding)),
  );
}

/** @param {DatabaseHolder} holder */
function holderRow({ kind, pid, command, locks, activity, transaction_seconds }) {
  const transaction = transaction_seconds === undefined ? "" : ` for ${duration(transaction_seconds)}`;
  // The folders of an interpreter and its script would fill the column before their names.
  const brief = command.replace(/(^| )\/\S*\//g, "$1");
  return [badge(kind, TONES[kind]), String(pid ?? "unknown"), h("code", { class: "clip process", title: command }, brief), activity + transaction, locks.join(", ")];
}

/**
 * @param {StoreInfo} database
 * @param {DatabaseHolder[]} holders
 */
function drawDatabase({ name, path, state, journal_mode, filesystem, size_bytes, wal_bytes }, holders) {
  const word = state.replace("STORE_STATE_", "").toLowerCase();
  const journal = { wal: `${size(wal_bytes)} in the write-ahead log`, delete: "rollback journal" }[journal_mode];
  const facts = [size(size_bytes), journal, filesystem].filter(Boolean);
  const rows = holders.filter(({ database }) => database === name).map(holderRow);
  return h(
    "div",
    { class: "database" },
    h("h3", {}, h("code", { title: path }, name), badge(word, TONES[word])),
    h("p", { class: "facts" }, facts.map((fact) => h("span", {}, fact))),
    rows.length > 0 && table(["Holder", "Pid", "Command", "Doing", "Locks"], rows),
  );
}

/** @param {GetDiagnosisResponse} answer */
export function drawDiagnosis({ diagnosis }) {
  if (!diagnosis) return null;
  const databases = diagnosis.databases.map((database) => drawDatabase(database, diagnosis.holders));
  const free = h("span", { class: "muted" }, `${size(diagnosis.disk_free_bytes)} free`);
  return [drawFindings(diagnosis.findings), databases.length > 0 && card(["Databases and who holds them", free], databases)];
}

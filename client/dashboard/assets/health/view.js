// The Health tab: findings, who holds each database, where the bytes are, backups and sync.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { Panel } from "../lib/panel.js";
import { button } from "../lib/widgets.js";
import { backupsPanel } from "./backups.js";
import { drawDiagnosis } from "./diagnosis.js";
import { drawProcesses } from "./processes.js";
import { drawStorage } from "./storage.js";
import { drawSync } from "./sync.js";

/** @import { Change, View } from "../types.js" */

/** A diagnosis looks at every process of the machine. */
const DIAGNOSIS_REST_MS = 1000;

/** The status of a sync asks its server. */
const SYNC_REST_MS = 3000;

/** @implements {View} */
export class HealthView {
  #diagnosis;
  #processes;
  #storage;
  #backups;
  #sync;

  /** @param {string} profile */
  constructor(profile) {
    this.#diagnosis = new Panel({
      load: (signal) => call("Doctor/GetDiagnosis", { profile }, signal),
      draw: drawDiagnosis,
      rest: DIAGNOSIS_REST_MS,
      props: { class: "stack" },
    });
    this.#processes = new Panel({
      load: (signal) => Promise.all([call("Daemon/GetDaemon", {}, signal), call("Status/GetGateway", { profile }, signal)]),
      draw: drawProcesses,
    });
    this.#storage = new Panel({ load: (signal) => call("Maintenance/GetDatabaseUsage", { profile }, signal), draw: drawStorage });
    this.#backups = backupsPanel(profile);
    this.#sync = new Panel({ load: (signal) => call("Sync/GetSyncStatus", { profile }, signal), draw: drawSync, rest: SYNC_REST_MS });

    const heading = h("div", { class: "first" }, h("h1", {}, "Health"), button("Check again", this.reload.bind(this), { icon: "refresh" }));
    const beside = h("div", { class: "stack" }, this.#backups.element, this.#sync.element, this.#processes.element);
    const sheet = h("div", { class: "sheet" }, heading, this.#diagnosis.element, h("div", { class: "columns" }, this.#storage.element, beside));
    this.element = h("div", { class: "page scrolls" }, sheet);
  }

  get #panels() {
    return [this.#diagnosis, this.#processes, this.#backups, this.#sync, this.#storage];
  }

  navigate() {
    // The address holds nothing for this view.
  }

  /**
   * Storage is left out: measuring it reads the whole database.
   * @param {Change[]} changes
   */
  changed(changes) {
    const topics = new Set(changes.map(({ topic }) => topic));
    if (topics.has("TOPIC_FINDING") || topics.has("TOPIC_LEASE")) this.#diagnosis.request();
    if (topics.has("TOPIC_FINDING")) this.#backups.request();
    if (topics.has("TOPIC_FINDING") || topics.has("TOPIC_SESSION")) this.#sync.request();
    if (topics.has("TOPIC_STATUS")) this.#processes.request();
  }

  reload() {
    for (const panel of this.#panels) panel.restart();
  }

  stop() {
    for (const panel of this.#panels) panel.stop();
  }
}

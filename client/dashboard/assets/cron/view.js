// The Cron tab: jobs in the order they fall due, beside one job or the latest runs of all.

import { call } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { relative } from "../lib/format.js";
import { Panel } from "../lib/panel.js";
import { link } from "../lib/router.js";
import { command, empty, notice } from "../lib/widgets.js";
import { History } from "./history.js";
import { jobPanel, statusBadge } from "./job.js";

/** @import { Route } from "../lib/router.js" */
/** @import { Change, CronHealth, CronJob, ListJobsResponse, View } from "../types.js" */
/** @typedef {{ jobs: CronJob[], health: CronHealth | undefined }} Jobs */

/**
 * @param {string} profile
 * @param {AbortSignal} signal
 */
async function loadJobs(profile, signal) {
  /** @type {CronJob[]} */
  const jobs = [];
  /** @type {ListJobsResponse | undefined} */
  let page;
  do {
    page = await call("Cron/ListJobs", { profile, include_disabled: true, cursor: page?.next_cursor }, signal);
    jobs.push(...page.jobs);
  } while (page.next_cursor);
  const due = (/** @type {CronJob} */ job) => job.next_run_at ?? Number.MAX_VALUE;
  return { jobs: jobs.sort((a, b) => due(a) - due(b)), health: page.health };
}

/** @param {CronJob} job */
function jobRow(job) {
  // A hand-written entry may have no id; the daemon then knows it by name.
  const id = job.id || job.name;
  return h(
    "a",
    { class: "row", "data-job": id, "data-focus": id },
    h("div", { class: "first" }, h("span", { class: "name clip", dir: "auto" }, job.name || id), relative(job.next_run_at)),
    h("div", { class: "first" }, h("span", { class: "preview clip" }, job.schedule_display), statusBadge(job)),
  );
}

/** @param {Jobs} answer */
function drawWarnings({ jobs, health }) {
  const stalled = health && !health.firing && jobs.some(({ enabled }) => enabled);
  return [
    health?.file_error && notice("bad", "The jobs file cannot be read", health.file_error),
    stalled && notice("warn", "Jobs are not firing", health.cause, health.remedy),
    health && health.failing_count > 0 && notice("bad", "Jobs keep failing", "Open one that is marked to see its last error."),
    health && health.resting_count > 0 && notice("warn", "Jobs from another home do not run here", `Adopt those that should run here, or run \`${health.adopt_command}\`.`),
  ];
}

/** @param {Jobs} answer */
function drawJobs({ jobs, health }) {
  const example = command('hermesctl cron create "weekdays at 9am" "Summarise my inbox"');
  return [
    jobs.length > 0 && h("h2", { class: "heading" }, "Jobs, next due first"),
    ...jobs.map(jobRow),
    jobs.length === 0 && !health?.file_error && empty("cron", "No scheduled jobs", "Ask Hermes to schedule something, or create a job yourself.", example),
  ];
}

/** @implements {View} */
export class CronView {
  #profile;
  #route;
  #jobs;
  #job;
  #history;
  /** Above both panes, of which a phone shows only one while a job is open. */
  #warnings = h("div", { class: "warnings" });
  #detail = h("section", { class: "detail scrolls", "aria-label": "Runs" });

  /**
   * @param {string} profile
   * @param {Route} route
   */
  constructor(profile, route) {
    this.#profile = profile;
    this.#route = route;
    /** @param {Jobs} answer */
    const drawn = (answer) => {
      fill(this.#warnings, drawWarnings(answer));
      this.#link();
    };
    this.#jobs = new Panel({ load: (signal) => loadJobs(profile, signal), draw: drawJobs, drawn, props: { class: "list" } });
    this.element = h("div", { class: "split cron" }, this.#warnings, h("section", { class: "side", "aria-label": "Jobs" }, this.#jobs.element), this.#detail);
    [this.#job, this.#history] = this.#open();
  }

  #open() {
    const { id } = this.#route;
    const job = id ? jobPanel(this.#profile, id) : undefined;
    const history = new History(this.#profile, this.#route);
    this.element.classList.toggle("opened", Boolean(id));
    fill(this.#detail, h("div", { class: "sheet" }, job?.element, history.element));
    return /** @type {const} */ ([job, history]);
  }

  #link() {
    for (const row of this.#jobs.element.querySelectorAll("a[data-job]")) {
      const id = row.getAttribute("data-job") ?? "";
      row.setAttribute("href", link({ id, params: { run: "" } }));
      row.ariaCurrent = id === this.#route.id ? "true" : null;
    }
  }

  /** @param {Route} route */
  navigate(route) {
    const sameJob = route.id === this.#route.id;
    this.#route = route;
    this.#link();
    if (sameJob) {
      this.#history.navigate(route);
      return;
    }
    this.#job?.stop();
    this.#history.panel.stop();
    [this.#job, this.#history] = this.#open();
    this.element.scrollTop = 0;
    this.#job?.request();
    this.#history.panel.request();
  }

  get #panels() {
    return [this.#jobs, this.#job, this.#history.panel];
  }

  /** @param {Change[]} changes */
  changed(changes) {
    if (!changes.some(({ topic }) => topic === "TOPIC_JOB" || topic === "TOPIC_RUN" || topic === "TOPIC_FINDING")) return;
    for (const panel of this.#panels) panel?.request();
  }

  reload() {
    for (const panel of this.#panels) panel?.restart();
  }

  stop() {
    for (const panel of this.#panels) panel?.stop();
  }
}

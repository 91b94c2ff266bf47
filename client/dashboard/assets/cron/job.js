// One job: what it does, when it runs next, and its controls.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment, relative, whole } from "../lib/format.js";
import { Panel } from "../lib/panel.js";
import { go } from "../lib/router.js";
import { badge, button, notice, properties, toast } from "../lib/widgets.js";

/** @import { CronJob, GetJobResponse } from "../types.js" */

const LATE_SECONDS = 60;
/** From this many failures in a row, the daemon reports a job. */
const FAILING = 3;

/**
 * What is worth knowing about a job at a glance, if anything.
 * @param {CronJob} job
 */
export function jobState(job) {
  const latest = job.latest_run?.status;
  if (job.problem || job.state === "error") return badge("Cannot run", "bad");
  if (latest === "claimed" || latest === "running") return badge("Running", "good");
  if (job.state === "completed") return badge("Finished");
  if (!job.enabled) return badge("Paused", "warn");
  if (job.state === "resting") return badge("Resting", "warn");
  if (job.failures_in_a_row >= FAILING) return badge(`Failed ${whole(job.failures_in_a_row)} times`, "bad");
  if (job.next_run_at && job.next_run_at < Date.now() / 1000 - LATE_SECONDS) return badge("Overdue", "warn");
  return latest === "failed" || job.last_status === "error" ? badge("Last run failed", "bad") : null;
}

/**
 * @param {string} profile
 * @param {CronJob} job
 */
function controls(profile, job) {
  const target = { profile, job: job.id || job.name };
  const run = async () => {
    const started = await call("Cron/RunJob", target);
    go({ params: { run: started.run?.id } }, { replace: true });
    toast("Started");
  };
  const props = { "data-focus": "toggle" };
  return h(
    "div",
    { class: "controls" },
    job.state === "resting" && button("Adopt", () => call("Cron/AdoptJobs", { profile, jobs: [job.id] }), { props: { "data-focus": "adopt" } }),
    job.enabled && !job.problem
      ? button("Pause", () => call("Cron/PauseJob", target), { icon: "pause", props })
      : button("Resume", () => call("Cron/ResumeJob", target), { icon: "refresh", props }),
    button("Run now", run, { icon: "play", props: { class: "primary", "data-focus": "run" } }),
  );
}

/**
 * @param {string} profile
 * @param {GetJobResponse} answer
 */
function draw(profile, { job, next_runs, health }) {
  if (!job) return null;
  const leave = () => {
    go({ id: "", params: { run: "" } });
  };
  const back = button("Back to the list", leave, { icon: "back", bare: true, props: { "data-key": "Escape" } });
  const name = h("div", { class: "name" }, h("h1", { class: "clip", dir: "auto" }, job.name || job.id), jobState(job));
  const zone = job.schedule_kind === "cron" && health?.time_zone ? ` (${health.time_zone})` : "";
  return [
    h("header", {}, h("div", { class: "first" }, back, name, controls(profile, job))),
    job.problem && notice("bad", "This job cannot run", job.problem),
    job.state === "resting" && notice("warn", "This job belongs to another home", "It came with a clone, a copy or a move, and does not run here until you adopt it. If it still runs where it came from, it would then run twice."),
    job.last_delivery_error && notice("warn", "The last result was not delivered", job.last_delivery_error),
    properties({
      Schedule: job.schedule_display + zone,
      "Next runs": next_runs.length > 0 && next_runs.map((time) => h("div", { class: "pair" }, moment(time), h("span", { class: "muted" }, time - Date.now() / 1000 < 7 * 86400 && relative(time)))),
      "Paused because": job.paused_reason,
      Runs: job.repeat_times !== undefined && `${whole(job.repeat_completed)} of ${whole(job.repeat_times)}`,
      "Last error": job.last_status !== "ok" && job.last_error && h("div", { class: "problem plain prompt" }, job.last_error),
      Prompt: job.prompt && h("div", { class: "plain prompt", dir: "auto" }, job.prompt),
      Script: job.script && h("code", {}, job.script),
      Skills: job.skills.join(", "),
      Model: job.model,
      Folder: job.workdir,
      "Delivers to": job.deliver,
    }),
  ];
}

/**
 * @param {string} profile
 * @param {string} job
 */
export function jobPanel(profile, job) {
  return new Panel({ load: (signal) => call("Cron/GetJob", { profile, job }, signal), draw: (answer) => draw(profile, answer), props: { class: "stack" } });
}

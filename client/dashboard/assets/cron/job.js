// One job: what it does, when it runs next, and its controls.

import { call, unlessGone } from "../lib/api.js";
import { quoted } from "../lib/commands.js";
import { dialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { counted, dollars, moment, relative, whole } from "../lib/format.js";
import { Panel } from "../lib/panel.js";
import { go } from "../lib/router.js";
import { badge, button, command, notice, properties, toast, verbatim } from "../lib/widgets.js";

/** @import { Tone } from "../lib/widgets.js" */
/** @import { CronJob, GetJobResponse, JobInsight } from "../types.js" */

/** @type {Record<string, [label: string, tone: Tone] | undefined>} By the job's `status`. One that is just scheduled has none. */
const BADGES = {
  error: ["Cannot run", "bad"],
  running: ["Running", "good"],
  queued: ["Queued", "warn"],
  overdue: ["Overdue", "warn"],
  completed: ["Finished", "plain"],
  paused: ["Paused", "warn"],
  resting: ["Resting", "warn"],
  failed: ["Last run failed", "bad"],
};

const COST_DAYS = 30;
const RESTING = "It came with a clone, a copy or a move, and does not run here until you adopt it.";

/** @param {CronJob} job */
export function statusBadge({ status, failures_in_a_row }) {
  if (status === "failing") return badge(`Failed ${whole(failures_in_a_row)} times`, "bad");
  const look = BADGES[status];
  return look && badge(...look);
}

/** @param {CronJob} job */
const named = (job) => h("strong", {}, job.name || job.id);

/**
 * Asks first if the run is one of a limited number, which nothing gives back.
 * @param {string} profile
 * @param {CronJob} job
 */
async function runNow(profile, job) {
  const run = async () => {
    const started = await call("Cron/RunJob", { profile, job: job.id });
    go({ params: { run: started.run?.id } }, { replace: true });
    toast("Started");
  };
  if (job.runs_left === undefined) return run();
  const lost = job.next_run_at ? `it will not run on ${moment(job.next_run_at)}` : "it will not run again";
  const cost = job.runs_left === 1 ? ` has one run left. If it runs now, ${lost}.` : ` has ${counted(job.runs_left, "run")} left, and this counts as one.`;
  dialog("Run this job now?", h("p", {}, named(job), cost), { label: "Run now", run });
}

/**
 * @param {string} profile
 * @param {CronJob} job
 */
function adopt(profile, job) {
  const warning = h("p", {}, named(job), " will run here, at once if it is overdue. If it still runs in the home that it came from, it then runs twice.");
  dialog("Adopt this job?", warning, { label: "Adopt", run: () => call("Cron/AdoptJobs", { profile, jobs: [job.id] }) });
}

/**
 * @param {string} profile
 * @param {CronJob} job
 */
function controls(profile, job) {
  const target = { profile, job: job.id || job.name };
  const props = { "data-focus": "toggle" };
  const toggle =
    job.enabled && !job.problem
      ? button("Pause", () => call("Cron/PauseJob", target), { icon: "pause", props })
      : button("Resume", () => call("Cron/ResumeJob", target), { icon: "refresh", props });
  return h(
    "div",
    { class: "controls" },
    job.state === "resting" && button("Adopt", adopt.bind(null, profile, job), { props: { "data-focus": "adopt" } }),
    job.state !== "completed" && job.runs_left !== 0 && toggle,
    !job.problem && job.runs_left !== 0 && button("Run now", () => runNow(profile, job), { icon: "play", props: { class: "primary", "data-focus": "run" } }),
  );
}

/**
 * @param {string} name
 * @param {Element} [state]
 * @param {Element} [buttons]
 */
function heading(name, state, buttons) {
  const leave = () => {
    go({ id: "", params: { run: "" } });
  };
  const back = button("Back to the list", leave, { icon: "back", bare: true, props: { "data-key": "Escape" } });
  return h("header", {}, h("div", { class: "first" }, back, h("div", { class: "name" }, h("h1", { class: "clip", dir: "auto" }, name), state), buttons));
}

/**
 * @param {string} profile
 * @param {{ answer: GetJobResponse | undefined, cost: JobInsight | undefined }} loaded
 */
function draw(profile, { answer, cost }) {
  if (!answer?.job) {
    const why = "It was removed, or it belongs to another profile. Hermes up to 0.19 removes a job after its last run.";
    return [heading("This job is not here"), h("p", { class: "muted" }, why)];
  }
  const { job, next_runs, health } = answer;
  const zoneName = job.time_zone || health?.time_zone;
  const zone = job.schedule_kind === "cron" && zoneName ? ` (${zoneName})` : "";
  return [
    heading(job.name || job.id, statusBadge(job), controls(profile, job)),
    job.problem && notice("bad", "This job cannot run", job.problem),
    job.overdue && notice("warn", `Due since ${moment(job.overdue.due_at)}`, `It has not started because ${job.overdue.cause}.`),
    job.status === "completed" && notice("plain", "This job has finished", "To run it again, give it a new time.", command(`hermesctl cron edit ${quoted(job.id)} --schedule "in 1h"`)),
    job.state === "resting" && notice("warn", "This job belongs to another home", RESTING),
    job.last_delivery_error && notice("warn", "The last result was not delivered", verbatim(job.last_delivery_error)),
    properties({
      Schedule: job.schedule_display + zone,
      "Next runs": next_runs.length > 0 && next_runs.map((time) => h("div", { class: "pair" }, moment(time), h("span", { class: "muted" }, time - Date.now() / 1000 < 7 * 86400 && relative(time)))),
      "Paused because": job.paused_reason,
      Runs: job.repeat_times !== undefined && `${whole(job.repeat_completed)} of ${whole(job.repeat_times)}`,
      Cost: cost && `${dollars(cost.cost_usd)} in the last ${String(COST_DAYS)} days (${counted(cost.runs, "run")}, ${counted(cost.total_tokens, "token")})`,
      "Last error": job.last_error && h("div", { class: "problem plain prompt" }, job.last_error),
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
  return new Panel({
    async load(signal) {
      const answer = await call("Cron/GetJob", { profile, job }, signal).catch(unlessGone);
      // A job is shown even while the store of sessions cannot be read.
      const report = answer?.job && (await call("Sessions/GetInsights", { profile, days: COST_DAYS, job_id: answer.job.id }, signal).catch(() => undefined));
      return { answer, cost: report?.jobs.find(({ job_id }) => job_id === answer?.job?.id) };
    },
    draw: (loaded) => draw(profile, loaded),
    props: { class: "stack" },
  });
}

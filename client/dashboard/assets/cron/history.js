// Past runs, of one job or of all. The run that the address names shows its output.

import { call, gather, unlessGone } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, moment } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { formatted, isRaw, switchRaw } from "../lib/markdown.js";
import { Panel } from "../lib/panel.js";
import { link } from "../lib/router.js";
import { badge, button, empty } from "../lib/widgets.js";

/** @import { Route } from "../lib/router.js" */
/** @import { Tone } from "../lib/widgets.js" */
/** @import { CronRun, GetRunResponse } from "../types.js" */

const PAGE = 25;

/** @type {Record<string, Tone | undefined>} */
const TONES = { completed: "good", failed: "bad", unknown: "warn", missed: "warn" };

/** @param {GetRunResponse} opened */
function output({ run, output: text, answer, markdown, output_truncated, output_path }) {
  const unfinished = run?.status === "claimed" || run?.status === "running";
  const missing = unfinished ? "The output appears here when the run ends." : "Hermes kept no output of this run.";
  return h(
    "div",
    { class: "output stack" },
    run?.error && h("p", { class: "problem plain" }, run.error),
    text === undefined ? h("p", { class: "muted" }, missing) : h("pre", { class: "plain" }, text),
    answer && formatted(answer, markdown),
    markdown && button("Raw", switchRaw, { icon: "raw", props: { class: isRaw() && "on", "aria-pressed": String(isRaw()), "data-key": "m", "data-focus": "raw" } }),
    output_truncated && h("p", { class: "muted" }, `The rest is in ${output_path}`),
  );
}

export class History {
  #route;
  #wanted = PAGE;

  /**
   * @param {string} profile
   * @param {Route} route
   */
  constructor(profile, route) {
    this.#route = route;
    this.panel = new Panel({ load: (signal) => this.#load(profile, signal), draw: (answer) => this.#draw(answer) });
    this.element = this.panel.element;
  }

  /** @param {Route} route */
  navigate(route) {
    this.#route = route;
    this.panel.restart();
  }

  /**
   * @param {string} profile
   * @param {AbortSignal} signal
   */
  async #load(profile, signal) {
    const { id: job, params } = this.#route;
    const runs = gather(this.#wanted, async (limit, cursor) => {
      const page = await call("Cron/ListRuns", { profile, job, limit, cursor }, signal).catch(unlessGone);
      return [page?.runs ?? [], page?.next_cursor ?? ""];
    });
    const opened = params.run ? call("Cron/GetRun", { profile, run_id: params.run }, signal).catch(unlessGone) : undefined;
    const [{ items, more }, detail] = await Promise.all([runs, opened]);
    const older = detail?.run && !items.some(({ id }) => id === detail.run?.id) ? [detail.run] : [];
    return { runs: [...items, ...older], more, opened: detail, raw: isRaw() };
  }

  /** @param {{ runs: CronRun[], more: boolean, opened: GetRunResponse | undefined }} answer */
  #draw({ runs, more, opened }) {
    if (runs.length === 0) return empty("cron", "No runs yet", "Each run is listed here with its output.");
    const showMore = () => {
      this.#wanted += 2 * PAGE;
      this.panel.restart();
    };
    return [
      h("h2", {}, this.#route.id ? "History" : "Latest runs"),
      h("ul", { class: "runs" }, runs.map((run) => this.#drawRun(run, run.id === opened?.run?.id ? opened : undefined))),
      more && button("Show older runs", showMore, { props: { "data-focus": "older" } }),
    ];
  }

  /**
   * @param {CronRun} run
   * @param {GetRunResponse | undefined} opened
   */
  #drawRun(run, opened) {
    const took = run.started_at && run.finished_at ? duration(run.finished_at - run.started_at) : "";
    const about = this.#route.id ? run.error || (run.source === "manual" ? "Started by hand" : "") : run.job_name || run.job_id;
    const line = h(
      "a",
      { href: link({ params: { run: opened ? "" : run.id } }), "aria-expanded": String(Boolean(opened)), "data-focus": run.id },
      icon("chevron"),
      h("time", {}, moment(run.claimed_at)),
      h("span", { class: "clip muted about" }, about),
      h("span", { class: "muted right" }, took),
      badge(run.status, TONES[run.status]),
    );
    return h("li", {}, line, opened && output(opened));
  }
}

// The Insights tab: messages, tokens and cost by day, model and source.

import { call } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { dollars, whole } from "../lib/format.js";
import { Panel } from "../lib/panel.js";
import { link } from "../lib/router.js";
import { card, empty, meter, notice, segments, table } from "../lib/widgets.js";
import { chart } from "./chart.js";
import { MEASURES } from "./usage.js";

/** @import { Route } from "../lib/router.js" */
/** @import { Change, GetInsightsResponse, InsightsOverview, View } from "../types.js" */
/** @import { Measure } from "./usage.js" */

const WINDOWS = [7, 30, 90, 365];
const USUAL_WINDOW = 30;
const TOP_TOOLS = 8;
/** Sums over weeks need not keep up with every message. */
const REST_MS = 3000;

/** @param {Route} route */
const daysOf = ({ params }) => WINDOWS.find((days) => String(days) === params.days) ?? USUAL_WINDOW;

/**
 * @param {InsightsOverview} overview
 * @param {Measure} chosen
 */
function tiles(overview, chosen) {
  const all = Object.entries(MEASURES).map(([name, measure]) =>
    h(
      "a",
      { class: "tile", href: link({ params: { measure: name } }), "aria-current": measure === chosen && "true", "data-focus": name },
      h("span", {}, measure.label),
      h("b", {}, measure.show(overview[measure.overall])),
    ),
  );
  return h("div", { class: "tiles", role: "group", "aria-label": "What to chart" }, all);
}

/**
 * The first cell of a row: a name, and its share of a whole.
 * @param {string} name
 * @param {number} part From 0 to 1.
 */
const share = (name, part) => h("div", { class: "share" }, h("span", { class: "clip", title: name }, name), meter(part));

/**
 * A bar is a share of the tokens.
 * @param {GetInsightsResponse} insights
 * @param {InsightsOverview} overview
 */
function breakdowns({ models, platforms }, { total_tokens }) {
  const byModel = models.map((it) => [share(it.model, it.total_tokens / total_tokens), whole(it.sessions), whole(it.total_tokens), dollars(it.cost_usd)]);
  const bySource = platforms.map((it) => [share(it.platform, it.total_tokens / total_tokens), whole(it.messages), whole(it.total_tokens), dollars(it.cost_usd)]);
  return [card("By model", table(["Model", ">Sessions", ">Tokens", ">Cost"], byModel)), card("By source", table(["Source", ">Messages", ">Tokens", ">Cost"], bySource))];
}

/** @param {GetInsightsResponse} insights */
function tools(insights) {
  const lines = insights.tools.slice(0, TOP_TOOLS).map(({ tool, count, percentage }) => [share(tool, percentage / 100), whole(count)]);
  return lines.length > 0 && card("Most used tools", table(["Tool", ">Calls"], lines));
}

/**
 * @param {GetInsightsResponse} insights
 * @param {Record<string, string | undefined>} names By id.
 */
function jobCosts({ jobs }, names) {
  const named = (/** @type {string} */ id) => h("a", { href: link({ view: "cron", id }), "data-focus": id }, names[id] ?? id);
  const lines = jobs.map(({ job_id, runs, total_tokens, cost_usd }) => [named(job_id), whole(runs), whole(total_tokens), dollars(cost_usd)]);
  return lines.length > 0 && card("By job", table(["Job", ">Runs", ">Tokens", ">Cost"], lines));
}

/** @param {GetInsightsResponse} insights */
function records({ top_sessions }) {
  const lines = top_sessions.map(({ label, session_id, date, value }) => [h("a", { href: link({ view: "sessions", id: session_id }), "data-focus": label }, label), date, value]);
  return lines.length > 0 && card("Records", table(["Session", "Started", ">Value"], lines));
}

/** @param {{ insights: GetInsightsResponse, jobNames: Record<string, string>, params: Route["params"] }} answer */
function draw({ insights, jobNames, params }) {
  const { daily, days, overview, warnings } = insights;
  if (insights.empty || !overview) {
    const wider = days < 365 && h("a", { href: link({ params: { days: "365" } }) }, "Look at the whole year");
    return empty("insights", `No sessions in the last ${String(days)} days`, "Messages, tokens and cost are charted here once Hermes has been used.", wider);
  }
  const measure = Object.entries(MEASURES).find(([name]) => name === params.measure)?.[1] ?? MEASURES.messages;
  const dimension = params.by === "source" ? "source" : "model";
  const split = segments("Split by", [
    { text: "Model", href: link({ params: { by: "" } }), chosen: dimension === "model" },
    { text: "Source", href: link({ params: { by: "source" } }), chosen: dimension === "source" },
  ]);
  const cost = `Of the cost, providers billed ${dollars(overview.actual_cost)} and Hermes estimated ${dollars(overview.unbilled_cost_usd)}.`;
  return [
    tiles(overview, measure),
    card([`${measure.label} by day`, split], chart(daily, days, measure, dimension)),
    h("div", { class: "columns" }, breakdowns(insights, overview), jobCosts(insights, jobNames), tools(insights), records(insights)),
    warnings.length > 0 && notice("warn", "Some stored values could not be read", ...warnings),
    h("p", { class: "facts" }, `A session counts on the day it started. ${cost}`),
  ];
}

/** @implements {View} */
export class InsightsView {
  #route;
  #panel;
  #windows = h("div");
  /** @type {GetInsightsResponse | undefined} Kept until it is outdated: another chart of it needs no call. */
  #insights;
  #outdated = false;

  /**
   * @param {string} profile
   * @param {Route} route
   */
  constructor(profile, route) {
    this.#route = route;
    this.#panel = new Panel({ load: (signal) => this.#load(profile, signal), draw, rest: REST_MS, props: { class: "stack" } });
    const heading = h("div", { class: "first" }, h("h1", {}, "Insights"), this.#windows);
    this.element = h("div", { class: "page scrolls" }, h("div", { class: "sheet" }, heading, this.#panel.element));
    this.#offerWindows();
  }

  /**
   * @param {string} profile
   * @param {AbortSignal} signal
   */
  async #load(profile, signal) {
    const days = daysOf(this.#route);
    const { timeZone } = new Intl.DateTimeFormat().resolvedOptions();
    if (this.#insights?.days !== days || this.#outdated) {
      this.#outdated = false;
      this.#insights = undefined;
      // Without its time stamp, an answer that is the same is not drawn again.
      this.#insights = { ...(await call("Sessions/GetInsights", { profile, days, time_zone: timeZone }, signal)), generated_at: 0 };
    }
    const insights = this.#insights;
    const { jobs } = insights.jobs.length > 0 ? await call("Cron/ListJobs", { profile, include_disabled: true, limit: 1000 }, signal) : { jobs: [] };
    return { insights, jobNames: Object.fromEntries(jobs.map(({ id, name }) => [id, name])), params: this.#route.params };
  }

  #offerWindows() {
    const choices = WINDOWS.map((days) => ({
      text: days === 365 ? "Year" : `${String(days)} days`,
      href: link({ params: { days: String(days) } }),
      chosen: days === daysOf(this.#route),
    }));
    fill(this.#windows, segments("Period", choices));
  }

  /** @param {Route} route */
  navigate(route) {
    this.#route = route;
    this.#offerWindows();
    this.#panel.restart();
  }

  /** @param {Change[]} changes */
  changed(changes) {
    if (!changes.some(({ topic }) => topic === "TOPIC_SESSION")) return;
    this.#outdated = true;
    this.#panel.request();
  }

  reload() {
    this.#outdated = true;
    this.#panel.restart();
  }

  stop() {
    this.#panel.stop();
  }
}

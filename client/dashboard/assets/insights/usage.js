// Stacks the daemon's rows (one for each date, model and source) for the chart.

import { compact, dollars, whole } from "../lib/format.js";

/** @import { DailyUsage, InsightsOverview } from "../types.js" */
/** @typedef {"model" | "source"} Dimension */

/**
 * @typedef {object} Measure
 * @property {string} label
 * @property {keyof InsightsOverview} overall The field with its total.
 * @property {"messages" | "total_tokens" | "cost_usd" | "sessions"} daily The field of a day's row.
 * @property {(value: number) => string} show
 * @property {(value: number) => string} brief For an axis.
 * @property {number} least The finest step of an axis.
 */

/** @satisfies {Record<string, Measure>} */
export const MEASURES = /** @type {const} */ ({
  messages: { label: "Messages", overall: "total_messages", daily: "messages", show: whole, brief: compact, least: 1 },
  tokens: { label: "Tokens", overall: "total_tokens", daily: "total_tokens", show: whole, brief: compact, least: 1 },
  cost: { label: "Cost", overall: "cost_usd", daily: "cost_usd", show: dollars, brief: dollars, least: 0.01 },
  sessions: { label: "Sessions", overall: "total_sessions", daily: "sessions", show: whole, brief: compact, least: 1 },
});

/**
 * @param {DailyUsage[]} rows
 * @param {Measure} measure
 */
export const total = (rows, measure) => rows.reduce((sum, row) => sum + row[measure.daily], 0);

/**
 * @param {DailyUsage[]} rows
 * @param {Dimension | "date"} key
 */
export function groupBy(rows, key) {
  /** @type {Map<string, DailyUsage[]>} */
  const groups = new Map();
  for (const row of rows) {
    const name = row[key] || "unknown";
    const group = groups.get(name) ?? [];
    group.push(row);
    groups.set(name, group);
  }
  return groups;
}

/**
 * The groups of a dimension, largest first.
 * @param {DailyUsage[]} rows
 * @param {Dimension} dimension
 * @param {Measure} measure
 */
export function ranked(rows, dimension, measure) {
  const groups = [...groupBy(rows, dimension)].map(([name, members]) => ({ name, rows: members, value: total(members, measure) }));
  return groups.sort((a, b) => b.value - a.value || a.name.localeCompare(b.name));
}

/**
 * Every date that a window of `days` up to now touches, oldest first.
 * @param {number} days
 * @returns {{ key: string, noon: number }[]} `key` is as the daemon spells dates.
 */
export function calendar(days) {
  const now = new Date();
  return Array.from({ length: days + 1 }, (_, index) => {
    const noon = new Date(now.getFullYear(), now.getMonth(), now.getDate() - days + index, 12);
    const key = [noon.getFullYear(), noon.getMonth() + 1, noon.getDate()].map((part) => String(part).padStart(2, "0")).join("-");
    return { key, noon: noon.getTime() / 1000 };
  });
}

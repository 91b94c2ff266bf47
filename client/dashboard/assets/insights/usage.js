// Sums the daemon's rows (one for each date, model and source) into what the charts show.

import { compact, dollars, whole } from "../lib/format.js";

/** @import { DailyUsage } from "../types.js" */
/** @typedef {{ label: string, of: (row: DailyUsage) => number, show: (value: number) => string, least: number }} Measure `least` is the finest step of an axis. */
/** @typedef {"model" | "source"} Dimension */

/** @satisfies {Record<string, Measure>} */
export const MEASURES = {
  messages: { label: "Messages", of: (row) => row.messages, show: whole, least: 1 },
  tokens: { label: "Tokens", of: (row) => row.total_tokens, show: compact, least: 1 },
  cost: { label: "Cost", of: (row) => row.cost || row.actual_cost, show: dollars, least: 0.01 },
  sessions: { label: "Sessions", of: (row) => row.sessions, show: whole, least: 1 },
};

/**
 * @param {DailyUsage[]} rows
 * @param {Measure} measure
 */
export const total = (rows, measure) => rows.reduce((sum, row) => sum + measure.of(row), 0);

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

// Stacked bars by day. The legend doubles as the readout of the day under the pointer or keys.

import { fill, h } from "../lib/dom.js";
import { date, day } from "../lib/format.js";
import { calendar, groupBy, ranked, total } from "./usage.js";

/** @import { DailyUsage } from "../types.js" */
/** @import { Dimension, Measure } from "./usage.js" */

/** More colours than this cannot be told apart; the rest are drawn as one. */
const COLOURS = 5;
const GRID_LINES = 4;
const DATE_LABELS = 5;

/**
 * A round distance between grid lines that makes room for `highest`.
 * @param {number} highest
 * @param {number} least
 */
function gridStep(highest, least) {
  const rough = Math.max(highest / GRID_LINES, least);
  const unit = 10 ** Math.floor(Math.log10(rough));
  return unit * ([1, 2, 3, 4, 5, 6, 8].find((factor) => factor * unit >= rough) ?? 10);
}

/**
 * @param {DailyUsage[]} rows
 * @param {number} days
 * @param {Measure} measure
 * @param {Dimension} dimension
 */
export function chart(rows, days, measure, dimension) {
  const groups = ranked(rows, dimension, measure);
  const others = groups.slice(COLOURS).flatMap((group) => group.rows);
  const series = [...groups.slice(0, COLOURS), ...(others.length > 0 ? [{ name: "others", rows: others }] : [])];
  const byDate = series.map((one) => groupBy(one.rows, "date"));
  const columns = calendar(days).map(({ key, noon }) => {
    const values = byDate.map((dates) => total(dates.get(key) ?? [], measure));
    return { noon, values, sum: values.reduce((a, b) => a + b, 0) };
  });
  const step = gridStep(Math.max(...columns.map(({ sum }) => sum)), measure.least);

  const bars = columns.map(({ values }) => {
    const pieces = values.map((value, index) => {
      const piece = h("span", { class: `series-${String(index)}` });
      piece.style.height = `${String((100 * value) / (step * GRID_LINES))}%`;
      return value > 0 && piece;
    });
    return h("div", { class: "bar" }, pieces);
  });

  const legend = h("div", { class: "legend", "aria-live": "polite" });
  let pointed = -1;
  /** @param {number} index A column, or -1 for the whole window. */
  const point = (index) => {
    bars[pointed]?.classList.remove("pointed");
    bars[index]?.classList.add("pointed");
    pointed = index;
    const column = columns[index];
    const entries = series.map(({ name, rows: own }, at) =>
      h("span", { class: `key series-${String(at)}` }, h("span", { class: "clip" }, name), h("b", {}, measure.show(column ? (column.values[at] ?? 0) : total(own, measure)))),
    );
    fill(legend, h("strong", {}, column ? date(column.noon) : `Last ${String(days)} days`), entries);
  };
  point(-1);

  const label = `${measure.label} by day and ${dimension}. The arrow keys move between days.`;
  const plot = h("div", { class: "bars", tabindex: 0, role: "group", "aria-label": label, "data-focus": "chart" }, bars);
  for (const [index, bar] of bars.entries()) bar.addEventListener("pointerenter", point.bind(null, index));
  for (const leaving of ["pointerleave", "blur"]) plot.addEventListener(leaving, point.bind(null, -1));
  plot.addEventListener("keydown", ({ key }) => {
    const move = Number(key === "ArrowRight") - Number(key === "ArrowLeft");
    if (move) point(pointed < 0 ? days : Math.max(0, Math.min(days, pointed + move)));
  });

  const levels = Array.from({ length: GRID_LINES + 1 }, (_, line) => h("span", {}, measure.brief(step * (GRID_LINES - line))));
  const every = Math.ceil(columns.length / DATE_LABELS);
  const dates = columns.map(({ noon }, index) => h("span", {}, (days - index) % every === Math.floor(every / 2) && day(noon)));
  return h(
    "figure",
    { class: "chart" },
    h("div", { class: "levels", "aria-hidden": "true" }, levels),
    plot,
    h("div", { class: "dates", "aria-hidden": "true" }, dates),
    legend,
  );
}

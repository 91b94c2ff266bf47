// Line icons on a 20-unit grid.

import { svg } from "./dom.js";

const PATHS = {
  archive: "M3 4h14v4H3zM4.5 8v8h11V8M8 11h4",
  back: "M12 4l-6 6 6 6",
  branch: "M6 3v7a3 3 0 0 0 3 3h7M13 10l3 3-3 3",
  check: "M4 10.5l4 4 8-9",
  chevron: "M8 5l5 5-5 5",
  copy: "M7 7h10v10H7zM13 7V3H3v10h4",
  cron: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM10 6v4l3 2",
  delete: "M3 6h14M8 6V3.5h4V6M5 6l1 11h8l1-11",
  down: "M10 4v12M5 11l5 5 5-5",
  export: "M10 3v10M6 9l4 4 4-4M4 17h12",
  health: "M2 10h4l2.5-6 3 12 2.5-6h4",
  insights: "M4 17v-6M10 17V3M16 17V8",
  keys: "M2 5h16v10H2zM5.5 8.5h.01M8.5 8.5h.01M11.5 8.5h.01M14.5 8.5h.01M7 12h6",
  lock: "M4.5 9h11v8h-11zM7 9V6a3 3 0 0 1 6 0v3",
  pause: "M7 4v12M13 4v12",
  pin: "M7 3h6M8 3v5l-3 4h10l-3-4V3M10 12v5",
  play: "M6 4l10 6-10 6z",
  raw: "M6.5 6l-4 4 4 4M13.5 6l4 4-4 4M11.3 4L8.7 16",
  refresh: "M16 10a6 6 0 1 1-2-4.5M14.5 2v4h-4",
  rename: "M3 17l1-4L14 3l3 3L7 16zM12 5l3 3",
  search: "M9 3a6 6 0 1 0 0 12A6 6 0 0 0 9 3zM13.5 13.5L17 17",
  sessions: "M3 4h14v10H9l-4 3v-3H3z",
  theme: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM10 3v14M10 7h6M10 10h7M10 13h6",
  trash: "M3 6h14M8 6V3.5h4V6M5 6l1 11h8l1-11M10 14V9M8 11l2-2 2 2",
  up: "M10 16V4M5 9l5-5 5 5",
  warning: "M10 3l8 14H2zM10 8.5v3.5M10 14.5h.01",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  return svg("svg", { class: `icon icon-${name}`, viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
}

// Numbers, sizes and times as people read them, in the browser's locale and time zone.

import { h } from "./dom.js";

const WHOLE = new Intl.NumberFormat();
const COMPACT = new Intl.NumberFormat(undefined, { notation: "compact", maximumFractionDigits: 1 });
const DOLLARS = new Intl.NumberFormat(undefined, { style: "currency", currency: "USD" });
const SMALL_DOLLARS = new Intl.NumberFormat(undefined, { style: "currency", currency: "USD", maximumSignificantDigits: 2 });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

/** Real stores hold nonsense in time columns; Hermes trusts nothing past this. */
const LATEST = 4.2e9;

/** @param {number} value */
export const whole = (value) => WHOLE.format(value);

/** @param {number} value */
export const compact = (value) => COMPACT.format(value);

/** @param {number} value */
export const dollars = (value) => (value > 0 && value < 0.01 ? SMALL_DOLLARS : DOLLARS).format(value);

/**
 * @param {number} value
 * @param {string} noun In the singular.
 */
export const counted = (value, noun) => `${whole(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} bytes Shown as `hermesctl` shows them. */
export function size(bytes) {
  const units = ["B", "KB", "MB", "GB", "TB"];
  const step = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** step).toFixed(step === 0 ? 0 : 1)} ${units[step] ?? ""}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (seconds < 90) return `${seconds.toFixed(0)} s`;
  if (seconds < 3570) return `${(seconds / 60).toFixed(0)} min`;
  if (seconds < 172800) return `${(seconds / 3600).toFixed(0)} h`;
  return `${(seconds / 86400).toFixed(0)} days`;
}

/**
 * @param {Intl.DateTimeFormat} format
 * @returns {(seconds: number | undefined) => string} Empty for a time that is missing or absurd.
 */
const inFormat = (format) => (seconds) => (seconds && seconds > 0 && seconds < LATEST ? format.format(seconds * 1000) : "");

export const moment = inFormat(MOMENT);
export const clock = inFormat(CLOCK);
export const day = inFormat(DAY);
export const date = inFormat(DATE);

/** @param {number} seconds */
function distance(seconds) {
  const ahead = seconds - Date.now() / 1000;
  const apart = Math.abs(ahead);
  if (apart < 60) return ahead > 2 ? "within a minute" : "just now";
  if (apart > 7 * 86400) return (new Date(seconds * 1000).getFullYear() === new Date().getFullYear() ? day : date)(seconds);
  const span = apart < 90 ? "1 min" : duration(apart);
  return ahead > 0 ? `in ${span}` : `${span} ago`;
}

/**
 * "5 min ago" or "in 2 h", kept true by {@link retime}.
 * @param {number | undefined} seconds
 */
export function relative(seconds) {
  if (!seconds || !moment(seconds)) return null;
  return h("time", { "data-at": seconds, title: moment(seconds) }, distance(seconds));
}

/** Rewords every relative time on the page. */
export function retime() {
  for (const element of document.querySelectorAll("time[data-at]")) {
    const text = distance(Number(element.getAttribute("data-at")));
    if (element.textContent !== text) element.textContent = text;
  }
}

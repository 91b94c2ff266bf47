// Where the bytes of state.db are.

import { h } from "../lib/dom.js";
import { size, whole } from "../lib/format.js";
import { link } from "../lib/router.js";
import { card, meter, table } from "../lib/widgets.js";

/** @import { GetDatabaseUsageResponse } from "../types.js" */

const LARGEST = 5;

/** @type {Record<string, string | undefined>} */
const NAMES = { messages: "Messages", sessions: "Sessions", search_index: "Search index", indexes: "Other indexes", other: "Other tables", free: "Free pages" };

/** @param {GetDatabaseUsageResponse} usage */
export function drawStorage({ database_bytes, categories, largest_sessions }) {
  const shares = categories.map(({ name, bytes }) => [h("div", { class: "share" }, NAMES[name] ?? name, meter(bytes / database_bytes)), size(bytes)]);
  const largest = largest_sessions.slice(0, LARGEST).map(({ id, source, messages, text_bytes }) => [
    h("a", { class: "clip process", href: link({ view: "sessions", id }), "data-focus": id }, id),
    source,
    whole(messages),
    size(text_bytes),
  ]);
  return card(
    ["Where the bytes are", h("span", { class: "muted" }, size(database_bytes))],
    h("div", { class: "stack" }, table(["Part", ">Size"], shares), largest.length > 0 && table(["Largest sessions", "Source", ">Messages", ">Text"], largest)),
  );
}

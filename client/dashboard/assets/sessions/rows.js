// What the list holds for a set of filters, and how each row looks.

import { call, gather } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, relative } from "../lib/format.js";
import { badge } from "../lib/widgets.js";

/** @import { Route } from "../lib/router.js" */
/** @import { RequestOf, SearchHit, Session } from "../types.js" */
/** @typedef {{ heading: string } | { note: string } | { session: Session } | { hit: SearchHit, further: boolean }} Row A `further` hit belongs to the session above it. */
/** @typedef {{ rows: Row[], more: boolean }} Rows */

const ID_MATCHES = 5;
const PART_OF_AN_ID = /^(?=.*\d)[\w-]{6,}$/;
const UNTITLED = "Untitled session";

/** @param {Session} session */
export const nameOf = (session) => session.conversation_name || session.title || session.preview || UNTITLED;

/**
 * @param {RequestOf<"Sessions/ListSessions">} request
 * @param {number} wanted
 * @param {AbortSignal} signal
 */
function sessions(request, wanted, signal) {
  return gather(wanted, async (limit, cursor) => {
    const page = await call("Sessions/ListSessions", { ...request, order: "SESSION_ORDER_RECENT", include_totals: true, limit, cursor }, signal);
    return [page.sessions.map((session) => ({ session })), page.next_cursor];
  });
}

/**
 * @param {string} heading
 * @param {Row[]} rows
 */
const under = (heading, rows) => (rows.length > 0 ? [{ heading }, ...rows] : []);

/**
 * @param {string} profile
 * @param {Route["params"]} params
 * @param {number} wanted
 * @param {AbortSignal} signal
 * @returns {Promise<Rows>}
 */
export async function loadRows(profile, { q = "", source, show, order }, wanted, signal) {
  const scope = { profile, sources: source ? [source] : [] };
  if (q.trim()) return search(scope, q, order === "newest", wanted, signal);

  // As in Hermes, sessions made by tools show only when they are asked for.
  const listed = { ...scope, exclude_sources: source ? [] : ["tool"], include_subagents: source === "subagent" };
  if (show === "archived" || show === "pinned") {
    const archived = show === "archived" ? "ARCHIVED_SESSIONS_ONLY" : "ARCHIVED_SESSIONS_INCLUDE";
    const { items, more } = await sessions({ ...listed, archived, only_pinned: show === "pinned" }, wanted, signal);
    return { rows: items, more };
  }
  const [pinned, recent] = await Promise.all([sessions({ ...listed, only_pinned: true }, wanted, signal), sessions(listed, wanted, signal)]);
  const above = new Set(pinned.items.map(({ session }) => session.id));
  const rest = recent.items.filter(({ session }) => !above.has(session.id));
  return { rows: above.size > 0 ? [...under("Pinned", pinned.items), ...under("Recent", rest)] : rest, more: recent.more };
}

/**
 * @param {{ profile: string, sources: string[] }} scope
 * @param {string} query
 * @param {boolean} newest
 * @param {number} wanted
 * @param {AbortSignal} signal
 * @returns {Promise<Rows>}
 */
async function search(scope, query, newest, wanted, signal) {
  /** @type {Set<string>} */
  const notes = new Set();
  const order = newest ? "SEARCH_ORDER_NEWEST" : "SEARCH_ORDER_RELEVANCE";
  const id = query.trim();
  const [named, found] = await Promise.all([
    PART_OF_AN_ID.test(id) ? sessions({ ...scope, query: id, archived: "ARCHIVED_SESSIONS_INCLUDE" }, ID_MATCHES, signal) : { items: [] },
    gather(wanted, async (limit, cursor) => {
      const page = await call("Sessions/SearchMessages", { ...scope, query, prefix: !query.endsWith(" "), order, by_conversation: true, limit, cursor }, signal);
      if (page.hits.length > 0 && page.mode === "SEARCH_MODE_ANY_TERM") notes.add("No message has all of these words; these have some.");
      for (const warning of page.warnings) notes.add(warning);
      return [byConversation(page.hits), page.next_cursor];
    }),
  ]);
  const byId = named.items.filter(({ session }) => [session.id, ...session.lineage_ids].some((each) => each.includes(id)));
  const hits = found.items.flatMap((group) => group.map((hit, index) => ({ hit, further: index > 0 })));
  return { rows: [...[...notes].map((note) => ({ note })), ...byId, ...hits], more: found.more };
}

/** @param {SearchHit[]} hits Those of one conversation follow each other. */
function byConversation(hits) {
  /** @type {SearchHit[][]} */
  const groups = [];
  for (const hit of hits) {
    if (groups.at(-1)?.[0]?.conversation_id !== hit.conversation_id) groups.push([]);
    groups.at(-1)?.push(hit);
  }
  return groups;
}

/**
 * @param {string} text
 * @param {SearchHit["highlights"]} highlights
 */
function highlighted(text, highlights) {
  const points = Array.from(text);
  // A narrow list shows two lines, so a match far into the text would be cut off.
  let done = Math.max(0, (highlights[0]?.start ?? 0) - 32);
  /** @type {(Node | string)[]} */
  const parts = done > 0 ? ["…"] : [];
  for (const { start, end } of highlights) {
    parts.push(points.slice(done, start).join(""), h("mark", {}, points.slice(start, end).join("")));
    done = end;
  }
  return [...parts, points.slice(done).join("")];
}

/** @param {Row} row */
export function keyOf(row) {
  if ("session" in row) return `session ${row.session.lineage_ids[0] ?? row.session.id}`;
  return "hit" in row ? `hit ${row.hit.session_id} ${String(row.hit.id)}` : JSON.stringify(row);
}

/**
 * The list sets each link's address, which depends on the filters.
 * @param {Row} row
 */
export function drawRow(row) {
  if ("heading" in row) return h("h2", { class: "heading" }, row.heading);
  if ("note" in row) return h("p", { class: "note" }, row.note);
  /** @type {(name: string | (Node | string)[], time: number | undefined, ...lines: import("../lib/dom.js").Child[]) => HTMLElement} */
  const frame = (name, time, ...lines) =>
    h("a", { class: "row", "data-focus": keyOf(row) }, h("div", { class: "first" }, h("span", { class: "name clip", dir: "auto" }, name), relative(time)), ...lines);
  if ("hit" in row) {
    const { hit } = row;
    const snippet = h("div", { class: "snippet", dir: "auto" }, highlighted(hit.snippet, hit.highlights));
    if (row.further) return h("a", { class: "row further", "data-focus": keyOf(row) }, snippet);
    return frame(
      highlighted(hit.conversation_name || UNTITLED, hit.name_highlights),
      hit.timestamp,
      h("div", { class: "facts clip" }, h("span", {}, hit.source), !hit.in_title && h("span", {}, hit.tool_name ?? hit.role)),
      !hit.in_title && snippet,
    );
  }
  const { session } = row;
  const facts = [session.source, counted(session.totals?.message_count ?? 0, "message"), session.model];
  return frame(
    nameOf(session),
    session.last_active,
    session.preview && session.preview !== nameOf(session) && h("div", { class: "preview clip", dir: "auto" }, session.preview),
    h("div", { class: "first" }, h("span", { class: "facts clip" }, facts.filter(Boolean).map((fact) => h("span", {}, fact))), session.archived && badge("Archived")),
  );
}

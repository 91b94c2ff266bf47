// Calls to the daemon, through the dashboard's server.

import { setHome } from "./commands.js";

/** @import { ReplyOf, RequestOf, Rpc } from "../types.js" */

const TOKEN = "hermesd.token";
const LARGEST_PAGE = 500;

/** The reasons that mean nobody answered, and the one that means this page is not let in. */
export const DAEMON_AWAY = "DAEMON_AWAY";
export const SERVER_AWAY = "SERVER_AWAY";
export const LOCKED = "UNAUTHORIZED";

/** @typedef {{ reason: string, message: string, remedy: string }} Failure */

export class ApiError extends Error {
  /** @param {Failure} failure */
  constructor({ reason, message, remedy }) {
    super(message);
    this.reason = reason;
    this.remedy = remedy;
  }
}

/**
 * @param {unknown} error
 * @param {string[]} reasons
 */
export const isBecause = (error, ...reasons) => error instanceof ApiError && reasons.includes(error.reason);

/**
 * Whether the banner already explains `error`, and reconnecting will repeat the load.
 * @param {unknown} error
 */
export const isOutage = (error) => isBecause(error, DAEMON_AWAY, SERVER_AWAY, LOCKED);

/**
 * For `catch`, where a bookmark or an open page can outlive what it shows.
 * @param {unknown} error
 */
export function unlessGone(error) {
  if (isBecause(error, "NOT_FOUND")) return undefined;
  throw error;
}

/**
 * Moves the token from the address to this origin's storage, which keeps it out of bookmarks
 * and lets other tabs use it. The server only answers 200 to the right one, so an old link
 * cannot replace a good token.
 */
export function adoptToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (token === null) return;
  if (document.documentElement.dataset.token === "accepted") localStorage.setItem(TOKEN, token);
  history.replaceState(null, "", `/${location.hash}`);
}

/** @param {() => void} listener Called when another tab has brought a new token. */
export function onNewToken(listener) {
  addEventListener("storage", (event) => {
    if (event.key === TOKEN) listener();
  });
}

/**
 * @template T
 * @param {Promise<T>} transfer
 * @returns {Promise<T>}
 */
async function overNetwork(transfer) {
  try {
    return await transfer;
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
    throw new ApiError({ reason: SERVER_AWAY, message: "The dashboard is not running", remedy: "Run `hermesctl dashboard`." });
  }
}

/**
 * @param {string} path Below `/api/`.
 * @param {object} request
 * @param {AbortSignal} [signal]
 */
export async function post(path, request, signal) {
  const headers = { authorization: `Bearer ${localStorage.getItem(TOKEN) ?? ""}`, "content-type": "application/json" };
  const response = await overNetwork(fetch(`/api/${path}`, { method: "POST", headers, body: JSON.stringify(request), signal }));
  const home = response.headers.get("hermesd-home");
  if (home !== null) setHome(new TextDecoder().decode(Uint8Array.from(atob(home), (byte) => byte.charCodeAt(0))));
  if (response.ok) return response;
  /** @type {unknown} */
  const answer = await overNetwork(response.json());
  throw new ApiError(/** @type {{ failure: Failure }} */ (answer).failure);
}

/**
 * The replies of an RPC, as they come. The server sends one line of JSON for each.
 * @template {Rpc} N
 * @param {N} name
 * @param {RequestOf<N>} request
 * @param {AbortSignal} [signal]
 * @returns {AsyncGenerator<ReplyOf<N>>}
 */
export async function* stream(name, request, signal) {
  const { body } = await post(name, request, signal);
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await overNetwork(reader.read());
    signal?.throwIfAborted();
    if (done) return;
    const lines = value.split("\n");
    lines[0] = unfinished + (lines[0] ?? "");
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      /** @type {unknown} */
      const parsed = JSON.parse(line);
      const reply = /** @type {{ reply: ReplyOf<N> } | { failure: Failure }} */ (parsed);
      if ("failure" in reply) throw new ApiError(reply.failure);
      yield reply.reply;
    }
  }
}

/**
 * The only reply of an RPC, or the last one of a stream.
 * @template {Rpc} N
 * @param {N} name
 * @param {RequestOf<N>} request
 * @param {AbortSignal} [signal]
 * @returns {Promise<ReplyOf<N>>}
 */
export async function call(name, request, signal) {
  let last;
  for await (const reply of stream(name, request, signal)) last = reply;
  if (last === undefined) throw new Error(`${name} gave no answer`);
  return last;
}

/**
 * Follows a cursor until `wanted` items are there.
 * @template T
 * @param {number} wanted
 * @param {(limit: number, cursor: string) => Promise<[items: T[], next: string]>} page
 */
export async function gather(wanted, page) {
  /** @type {T[]} */
  const items = [];
  let cursor = "";
  do {
    const [found, next] = await page(Math.min(wanted - items.length, LARGEST_PAGE), cursor);
    items.push(...found);
    cursor = next;
  } while (cursor && items.length < wanted);
  return { items, more: Boolean(cursor) };
}

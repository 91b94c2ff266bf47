// How one message of a transcript looks.

import { h } from "../lib/dom.js";
import { clock, date, moment } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { formatted } from "../lib/markdown.js";
import { badge, button, verbatim } from "../lib/widgets.js";
import { markFirst } from "./target.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Message } from "../types.js" */
/** @import { Target } from "./target.js" */

const GIST_LENGTH = 160;
/** Parsing would round such a number, and chat ids are that long. */
const LONG_NUMBER = /[:,[]\s*-?\d{16}/;

/**
 * Stored JSON is whatever a model or an old release left there.
 * @param {unknown} text
 * @returns {unknown} `text` itself unless it is a string of JSON.
 */
function parsed(text) {
  try {
    return typeof text === "string" ? JSON.parse(text) : text;
  } catch {
    return text;
  }
}

/**
 * @param {unknown} value
 * @returns {Record<string, unknown>} Empty for what is not an object.
 */
const fieldsOf = (value) => (typeof value === "object" && value !== null && !Array.isArray(value) ? { ...value } : {});

/** @param {unknown} value */
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null, null, 2));

/**
 * A line that opens. Its content is built only then, since most are never opened.
 * @param {string} label
 * @param {string} gist
 * @param {boolean} open
 * @param {() => Child} content
 */
function fold(label, gist, open, content) {
  const summary = h("summary", {}, icon("chevron"), h("span", { class: "label clip" }, label), h("span", { class: "gist clip" }, gist.slice(0, GIST_LENGTH)));
  const element = h("details", { class: "fold" }, summary);
  const build = () => {
    if (element.childElementCount === 1) element.append(h("div", { class: "unfolded" }, content()));
  };
  element.addEventListener("toggle", build);
  if (open) build();
  element.open = open;
  return element;
}

/**
 * A tool's arguments or result. Fields are shown one by one, so that their line breaks are real.
 * @param {string} label
 * @param {unknown} payload
 * @param {boolean} open
 */
function payloadFold(label, payload, open) {
  const exact = typeof payload !== "string" || !LONG_NUMBER.test(payload);
  const fields = exact ? Object.entries(fieldsOf(parsed(payload))) : [];
  const gist = fields.find(([, value]) => typeof value === "string" && value)?.[1] ?? payload ?? "";
  return fold(label, asText(gist), open, () =>
    fields.length > 0
      ? h("dl", {}, fields.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, h("pre", { class: "plain" }, asText(value)))]))
      : h("pre", { class: "plain" }, asText(payload ?? "")),
  );
}

/**
 * @param {Message} message
 * @param {boolean} open
 */
function toolCalls({ tool_calls_json }, open) {
  if (!tool_calls_json) return [];
  const calls = parsed(tool_calls_json);
  return (Array.isArray(calls) ? /** @type {unknown[]} */ (calls) : [calls]).map((call) => {
    const { name = "tool", arguments: given = call } = fieldsOf(fieldsOf(call).function ?? call);
    return payloadFold(asText(name), given, open);
  });
}

/**
 * Names the parts of a message that are not text, such as images.
 * @param {Message} message
 */
function attachments({ content_json }) {
  const parts = parsed(content_json);
  const kinds = Array.isArray(parts) ? parts.map((part) => fieldsOf(part).type) : [];
  return kinds.filter((kind) => typeof kind === "string" && !kind.endsWith("text")).map((kind) => badge(asText(kind).replace(/^input_|_url$/g, "")));
}

/**
 * @param {Message} message
 * @param {boolean} open
 * @returns {Child}
 */
function body(message, open) {
  const { role, content, reasoning } = message;
  const text = () => formatted(content, message.markdown);
  if (role === "tool") return payloadFold(`${message.tool_name || "tool"} result`, content, open);
  if (sideOf(message) === "aside") return fold(message.display_kind === "hidden" ? "hidden context" : role, content, open, text);
  return [
    reasoning && fold("reasoning", reasoning, false, () => verbatim(reasoning)),
    content && text(),
    ...attachments(message),
    ...toolCalls(message, open),
  ];
}

/** @param {Message} message */
function sideOf({ role, display_kind }) {
  if (display_kind === "hidden") return "aside";
  if (role === "user") return "user";
  return role === "assistant" || role === "tool" ? "agent" : "aside";
}

/**
 * @param {Message} message
 * @param {Message | undefined} previous
 */
function divider(message, previous) {
  if (message.after_compaction) return "Earlier messages were compacted here";
  return date(message.timestamp) === date(previous?.timestamp) ? "" : date(message.timestamp);
}

/**
 * @param {Message} message
 * @param {Message | undefined} previous
 * @param {object} options
 * @param {Target} [options.target] Given if the address points at it.
 * @param {(message: Message) => Promise<void>} [options.expand] Fetches more of it, if more can be had.
 */
export function drawMessage(message, previous, { target, expand }) {
  const side = sideOf(message);
  const rule = divider(message, previous);
  const compacted = message.state === "MESSAGE_STATE_COMPACTED";
  const continues = !rule && previous && sideOf(previous) === side && previous.state === message.state;
  const speaker = h(
    "header",
    {},
    h("strong", {}, side === "user" ? "User" : "Hermes"),
    h("time", { title: moment(message.timestamp) }, clock(message.timestamp)),
    compacted && badge("Summarised"),
  );
  const rest = expand ? button("Show the whole message", () => expand(message)) : h("p", { class: "muted" }, "The rest is too long to show here. An export has all of it.");
  const content = h("div", { class: "body" }, body(message, Boolean(target) || !expand), message.truncated && rest);
  if (target?.text) markFirst(content, target.text);
  return h(
    "div",
    {},
    rule && h("p", { class: "divider" }, rule),
    h(
      "article",
      { class: `message ${side}${target ? " target" : ""}`, "data-id": message.id },
      side !== "aside" && !continues && speaker,
      content,
    ),
  );
}

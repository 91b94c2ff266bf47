// The small parts that every view is made of.

import { ApiError } from "./api.js";
import { withHomeAndProfile } from "./commands.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";

/** @import { Child, Props } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

const toasts = h("div", { class: "toasts", role: "status" });
document.body.append(toasts);

/**
 * @param {string} text
 * @param {Tone} [tone]
 * @param {HTMLButtonElement} [action]
 */
export function toast(text, tone = "plain", action) {
  const note = h("div", { class: `toast ${tone}` }, prose(text), action);
  toasts.replaceChildren(note);
  setTimeout(note.remove.bind(note), tone === "bad" || action ? 10000 : 3000);
}

/**
 * What went wrong and, if the daemon knows, what to do.
 * @param {unknown} error
 */
export function explain(error) {
  const message = error instanceof Error ? error.message : String(error);
  const sentence = message.charAt(0).toUpperCase() + message.slice(1).replace(/[^.]$/u, "$&.");
  return error instanceof ApiError && error.remedy ? `${sentence} ${error.remedy}` : sentence;
}

/**
 * A button that ignores presses while its action runs, and reports a failure.
 * @param {string} label
 * @param {() => unknown} action
 * @param {{ icon?: IconName, bare?: boolean, props?: Props }} [options] `bare` shows only the icon.
 */
export function button(label, action, { icon: name, bare = false, props = {} } = {}) {
  const press = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(explain(error), "bad");
    }
    element.ariaBusy = null;
  };
  const naming = bare ? { class: "bare", "aria-label": label, title: label } : {};
  const element = h("button", { type: "button", ...naming, ...props, onclick: () => void press() }, name && icon(name), !bare && h("span", {}, label));
  return element;
}

/** @param {string} text */
export async function copy(text) {
  await navigator.clipboard.writeText(text);
  toast("Copied");
}

/**
 * @param {string} text
 * @param {string} label
 */
export function copyButton(text, label) {
  return button(label, () => copy(text), { icon: "copy", bare: true });
}

/**
 * A command to type, with a button that copies it.
 * @param {string} text
 */
export function command(text) {
  const complete = withHomeAndProfile(text);
  return h("div", { class: "command" }, h("code", {}, complete), copyButton(complete, "Copy command"));
}

/**
 * @param {string} text
 * @param {Tone} [tone]
 */
export function badge(text, tone = "plain") {
  return h("span", { class: `badge ${tone}` }, text);
}

/**
 * Says why there is nothing to show, and what would change that.
 * @param {IconName} name
 * @param {string} title
 * @param {Child[]} help
 */
export function empty(name, title, ...help) {
  return h("div", { class: "empty" }, icon(name), h("h2", {}, title), ...help.map((part) => (typeof part === "string" ? h("p", {}, prose(part)) : part)));
}

/**
 * @param {unknown} error
 * @param {() => void} retry
 */
export function failure(error, retry) {
  return empty("warning", "This could not be loaded", explain(error), button("Try again", retry));
}

/**
 * One choice among a few, each a link.
 * @param {string} label
 * @param {{ text: string, href: string, chosen: boolean }[]} choices
 */
export function segments(label, choices) {
  const links = choices.map(({ text, href, chosen }) => h("a", { href, "aria-current": chosen && "true", "data-focus": text }, text));
  return h("div", { class: "segments", role: "group", "aria-label": label }, links);
}

/**
 * Sets the options of `select`, leaving them alone when they are the same: it may be open.
 * @param {HTMLSelectElement} select
 * @param {[value: string, text: string][]} options
 * @param {string} chosen Offered even if it is not among the options, as a bookmark may name it.
 */
export function offer(select, options, chosen) {
  /** @type {[string, string][]} */
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  if (JSON.stringify(all) !== JSON.stringify([...select.options].map(({ value, text }) => [value, text]))) {
    select.replaceChildren(...all.map(([value, text]) => h("option", { value }, text)));
  }
  select.value = chosen;
}

/**
 * @param {string | [string, Child]} heading A title, perhaps with a control beside it.
 * @param {Child[]} content
 */
export function card(heading, ...content) {
  const [title, control] = typeof heading === "string" ? [heading] : heading;
  return h("section", { class: "card", "aria-label": title }, h("div", { class: "first" }, h("h2", {}, title), control), ...content);
}

/**
 * The daemon's sentences put commands in backticks.
 * @param {string} sentence
 */
export function prose(sentence) {
  return sentence.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, withHomeAndProfile(part)) : part));
}

/**
 * What a person typed or a program printed, with every character and line break.
 * @param {string} text
 */
export function verbatim(text) {
  return h("div", { class: "plain", dir: "auto" }, text);
}

/**
 * @param {Tone} tone
 * @param {string} title
 * @param {(string | Element)[]} sentences
 */
export function notice(tone, title, ...sentences) {
  const paragraphs = sentences.filter(Boolean).map((sentence) => (typeof sentence === "string" ? h("p", {}, prose(sentence)) : sentence));
  return h("div", { class: `notice ${tone}` }, h("strong", {}, title), paragraphs);
}

/** @param {Record<string, Child>} values By name. Empty ones are left out. */
export function properties(values) {
  const pairs = Object.entries(values).filter(([, value]) => value);
  return h("dl", { class: "properties" }, pairs.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/**
 * @param {string[]} headings One that starts with `>` is over a column of numbers.
 * @param {Child[][]} rows
 */
export function table(headings, rows) {
  const align = headings.map((heading) => ({ class: heading.startsWith(">") && "right" }));
  const head = h("tr", {}, headings.map((heading, column) => h("th", { scope: "col", ...align[column] }, heading.replace(/^>/, ""))));
  const body = rows.map((row) => h("tr", {}, row.map((cell, column) => h("td", align[column], cell))));
  return h("div", { class: "wide" }, h("table", { class: "data" }, h("thead", {}, head), h("tbody", {}, body)));
}

/**
 * A bar that shows a share of a whole.
 * @param {number} share From 0 to 1.
 */
export function meter(share) {
  const bar = h("span");
  bar.style.width = `${(100 * (share || 0)).toFixed(1)}%`;
  return h("span", { class: "meter", "aria-hidden": "true" }, bar);
}

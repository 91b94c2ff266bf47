// The place in a transcript that an address points at. Its parameter `m` is a message's id, and for
// a search hit also a colon and the text that matched.

import { h } from "../lib/dom.js";

/** @import { SearchHit } from "../types.js" */
/** @typedef {{ id: number, text: string }} Target `id` is 0 if the address points at no message. */

/** @param {SearchHit} hit */
export function parameterOf({ id, snippet, highlights: [first] }) {
  return first ? `${String(id)}:${Array.from(snippet).slice(first.start, first.end).join("")}` : String(id);
}

/**
 * @param {string} [parameter]
 * @returns {Target}
 */
export function targetOf(parameter = "") {
  const [, id = "0", text = ""] = /^(\d{1,15})(?::(.*))?$/s.exec(parameter) ?? [];
  return { id: Number(id), text: text.trim() };
}

/**
 * Marks where `text` first stands in a drawn message. As in the search, whole words come before parts of words.
 * @param {Element} body
 * @param {string} text
 */
export function markFirst(body, text) {
  const words = text.split(/\s+/).map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  // A snippet has lost its line breaks, and Markdown may have put a phrase's words into several elements.
  const patterns = [words.join("\\s+"), words[0] ?? ""].flatMap((source) => [`(?<![\\p{L}\\p{N}])${source}(?![\\p{L}\\p{N}])`, source]);
  for (const pattern of patterns.map((source) => new RegExp(source, "u"))) {
    const nodes = document.createTreeWalker(body, NodeFilter.SHOW_TEXT);
    for (let node = nodes.nextNode(); node; node = nodes.nextNode()) {
      const match = node.parentElement?.closest(".gist") ? null : pattern.exec(node.nodeValue ?? "");
      if (!match) continue;
      const range = new Range();
      range.setStart(node, match.index);
      range.setEnd(node, match.index + match[0].length);
      range.surroundContents(h("mark"));
      return;
    }
  }
}

// Draws the tree that the server makes of a message's Markdown.

import { h } from "./dom.js";
import { copyButton } from "./widgets.js";

/** @typedef {{ tag: keyof HTMLElementTagNameMap, attrs?: Record<string, string>, children?: Tree[] }} Branch */
/** @typedef {string | Branch} Tree */

/**
 * @param {Tree} node
 * @returns {Node | string}
 */
function draw(node) {
  if (typeof node === "string") return node;
  const outward = node.tag === "a" ? { target: "_blank", rel: "noopener noreferrer" } : {};
  const element = h(node.tag, { ...node.attrs, ...outward }, node.children?.map(draw));
  if (node.tag === "pre") return h("div", { class: "code" }, element, copyButton(element.textContent, "Copy code"));
  if (node.tag === "table") return h("div", { class: "wide" }, element);
  return element;
}

/** @param {Tree[]} nodes */
export function markdown(nodes) {
  return h("div", { class: "markdown", dir: "auto" }, nodes.map(draw));
}

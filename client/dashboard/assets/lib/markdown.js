// A model's answer: the tree that the server makes of its Markdown, or the text as it was written.

import { h } from "./dom.js";
import { current, go } from "./router.js";
import { copyButton, verbatim } from "./widgets.js";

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

/** Whether the address asks for answers as they were written. */
export const isRaw = () => Boolean(current().params.raw);

export function switchRaw() {
  go({ params: { raw: isRaw() ? "" : "1" } }, { replace: true });
}

/**
 * @param {string} text
 * @param {Tree[] | undefined} tree Absent if the text is not Markdown.
 */
export function formatted(text, tree) {
  if (!tree) return verbatim(text);
  return isRaw() ? h("pre", { class: "plain", dir: "auto" }, text) : h("div", { class: "markdown", dir: "auto" }, tree.map(draw));
}

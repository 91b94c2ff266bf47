// Modal questions.

import { fill, h } from "./dom.js";
import { button, explain, prose } from "./widgets.js";

/** @import { Child } from "./dom.js" */

/**
 * Shows a dialog. It stays open, saying why, when the action fails.
 * @param {string} title
 * @param {Child} content
 * @param {{ label: string, danger?: boolean, run: () => Promise<unknown> }} [action]
 */
export function dialog(title, content, action) {
  const problem = h("p", { class: "problem", role: "alert" });
  const close = () => {
    element.close();
  };
  const submit = async () => {
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    try {
      await action?.run();
      close();
    } catch (error) {
      fill(problem, prose(explain(error)));
    }
    form.ariaBusy = null;
  };
  const buttons = h(
    "div",
    { class: "buttons" },
    button(action ? "Cancel" : "Close", close),
    action && h("button", { class: action.danger ? "danger" : "primary" }, action.label),
  );
  const form = h("form", {}, h("h2", {}, title), content, problem, buttons);
  const element = h("dialog", { "aria-label": title }, form);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    void submit();
  });
  element.addEventListener("close", element.remove.bind(element));
  document.body.append(element);
  element.showModal();
}

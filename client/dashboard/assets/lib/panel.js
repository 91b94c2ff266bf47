// A part of the page that shows the answer to one question.

import { isOutage } from "./api.js";
import { fill, h } from "./dom.js";
import { Refresher } from "./refresher.js";
import { failure } from "./widgets.js";

/** @import { Child, Props } from "./dom.js" */

/**
 * Loads on request, draws only when the answer differs, and keeps the last answer on show
 * through an outage.
 * @template T
 */
export class Panel extends Refresher {
  /**
   * @param {object} parts
   * @param {(signal: AbortSignal) => Promise<T>} parts.load
   * @param {(answer: T) => Child} parts.draw
   * @param {(answer: T) => void} [parts.drawn] Called once the drawing is on the page.
   * @param {number} [parts.rest] See {@link Refresher}.
   * @param {Props} [parts.props]
   */
  constructor({ load, draw, drawn, rest, props }) {
    const element = h("div", props, h("p", { class: "loading" }, "Loading…"));
    let shown = "";
    super(
      async (signal) => {
        const answer = await load(signal);
        const state = JSON.stringify([answer]);
        if (state === shown) return;
        shown = state;
        fill(element, draw(answer));
        drawn?.(answer);
      },
      (error) => {
        if (shown && isOutage(error)) return;
        shown = "";
        fill(element, failure(error, this.restart.bind(this)));
      },
      rest,
    );
    this.element = element;
  }
}

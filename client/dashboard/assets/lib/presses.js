// One gesture does one thing. The first click of a double click can turn Pause into Resume, or put a
// dialog's Delete under the pointer, before the second one lands. A key that is held down is the same.

const CONTROLS = "button, a";
/** Two taps this close are a double tap. Not every browser counts taps as it counts clicks. */
const DOUBLE_TAP_MS = 500;
const DOUBLE_TAP_PIXELS = 24;

let touching = false;
/** @type {MouseEvent | undefined} */
let previous;

/** @param {Event} event */
const isOnControl = ({ target }) => target instanceof Element && target.closest(CONTROLS) !== null;

/** @param {MouseEvent} click */
function isRepeat(click) {
  if (click.detail > 1) return true;
  if (!touching || !previous) return false;
  const distance = Math.hypot(click.clientX - previous.clientX, click.clientY - previous.clientY);
  return click.timeStamp - previous.timeStamp < DOUBLE_TAP_MS && distance < DOUBLE_TAP_PIXELS;
}

/** @param {Event} event */
function drop(event) {
  event.preventDefault();
  event.stopPropagation();
}

export function ignoreRepeatedPresses() {
  const first = { capture: true };
  /** @param {PointerEvent} event */
  const onPointer = (event) => {
    touching = event.pointerType !== "mouse";
  };
  /** @param {MouseEvent} click */
  const onClick = (click) => {
    // A click that a key made has no count.
    if (click.detail === 0 || !isOnControl(click)) return;
    if (isRepeat(click)) drop(click);
    previous = click;
  };
  /** @param {KeyboardEvent} event */
  const onKey = (event) => {
    if (event.repeat && event.key === "Enter") drop(event);
  };
  addEventListener("pointerdown", onPointer, first);
  addEventListener("click", onClick, first);
  addEventListener("keydown", onKey, first);
}

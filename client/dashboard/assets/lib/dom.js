// Builds and updates elements. Strings only ever become text nodes or attribute values: the
// content security policy forbids every way of parsing one as HTML.

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => void)>} Props */

/** @param {Child[]} children */
function present(children) {
  return children.flat().filter((child) => child !== false && child !== null && child !== undefined);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Props} props Attributes; a function under `onclick` listens to `click`.
 * @param {Child[]} children
 */
function equip(element, props, children) {
  for (const [name, value] of Object.entries(props)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of present(children)) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Props} [props]
 * @param {Child[]} children
 */
export function h(tag, props = {}, ...children) {
  return equip(document.createElement(tag), props, children);
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {Props} [props]
 * @param {Child[]} children
 */
export function svg(tag, props = {}, ...children) {
  return equip(document.createElementNS("http://www.w3.org/2000/svg", tag), props, children);
}

/**
 * Runs `change`, then gives the focus back to the element with the same `data-focus`, so that a
 * pushed update never takes the keyboard away from its user.
 * @param {Element} parent
 * @param {() => void} change
 */
function keepingFocus(parent, change) {
  const focused = document.activeElement;
  const name = parent.contains(focused) ? focused?.getAttribute("data-focus") : null;
  change();
  if (!name || document.activeElement === focused) return;
  const successor = parent.querySelector(`[data-focus="${CSS.escape(name)}"]`);
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/**
 * Replaces the children of `parent`.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  keepingFocus(parent, () => {
    parent.replaceChildren(...present(children));
  });
}

/** @type {WeakMap<Element, { key: string, state: string }>} */
const drawn = new WeakMap();

/**
 * Makes the children of `parent` show `items`. An item that has not changed keeps its element,
 * and with it the selection, open folds and scroll positions inside.
 * @template T
 * @param {Element} parent
 * @param {readonly T[]} items
 * @param {(item: T) => string} keyOf
 * @param {(item: T) => Element} draw
 * @param {(item: T) => string} [stateOf] Differs when the item must be drawn again.
 */
export function reconcile(parent, items, keyOf, draw, stateOf = JSON.stringify) {
  const old = new Map([...parent.children].map((element) => [drawn.get(element)?.key, element]));
  const wanted = items.map((item) => {
    const mark = { key: keyOf(item), state: stateOf(item) };
    const kept = old.get(mark.key);
    if (kept && drawn.get(kept)?.state === mark.state) return kept;
    const element = draw(item);
    drawn.set(element, mark);
    return element;
  });
  keepingFocus(parent, () => {
    const staying = new Set(wanted);
    for (const element of [...parent.children]) if (!staying.has(element)) element.remove();
    let next = parent.firstElementChild;
    for (const element of wanted) {
      if (element === next) next = element.nextElementSibling;
      else parent.insertBefore(element, next);
    }
  });
}

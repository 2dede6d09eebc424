// Building elements. Text is only ever set as text; the page's policy refuses anything else.

/**
 * An element. `onclick` and the like are listeners; anything else is an attribute, left out if it is false or null.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, any> | null} [attributes] or just its classes
 * @param {Child[]} children
 */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(
    typeof attributes === "string" ? { class: attributes } : (attributes ?? {}),
  )) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const key in value) element.style.setProperty(key, value[key]);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  append(element, children);
  return element;
}

/** @param {Element} element @param {Child} child */
function append(element, child) {
  if (Array.isArray(child)) for (const one of child) append(element, one);
  else if (child instanceof Node) element.append(child);
  else if (typeof child === "number" || (typeof child === "string" && child)) element.append(String(child));
}

/** Replaces an element's children. @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren();
  append(element, children);
}

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/**
 * Fills an element again only if `facts` have changed, so that a selection or a click under way is not lost.
 * @param {Element} element @param {unknown} facts @param {() => Child} draw
 */
export function refill(element, facts, draw) {
  const text = JSON.stringify(facts);
  if (drawnFrom.get(element) === text) return;
  drawnFrom.set(element, text);
  fill(element, draw());
}

/**
 * Keeps an element's children in step with a list. One whose key stays is left in place, with its focus and input.
 * @template T
 * @param {HTMLElement} parent
 * @param {(item: T) => string} keyOf
 * @param {(item: T) => HTMLElement} create
 * @param {(element: HTMLElement, item: T) => void} [update]
 * @returns {(items: T[]) => void}
 */
export function keyed(parent, keyOf, create, update) {
  /** @type {Map<string, HTMLElement>} */
  let shown = new Map();
  return (items) => {
    const wanted = new Map(items.map((item) => [keyOf(item), shown.get(keyOf(item)) ?? create(item)]));
    const focused = document.activeElement;
    const focusedAt = [...shown.values()].findIndex((element) => element.contains(focused));
    const byKeys = focused?.matches(":focus-visible:not(textarea)");
    for (const [key, element] of shown) if (!wanted.has(key)) element.remove();
    let next = parent.firstElementChild;
    for (const element of wanted.values()) {
      if (element === next) next = next.nextElementSibling;
      else parent.insertBefore(element, next);
    }
    if (update) for (const item of items) update(/** @type {HTMLElement} */ (wanted.get(keyOf(item))), item);
    if (focusedAt >= 0 && focused instanceof HTMLElement && document.activeElement !== focused) {
      const heir = [...wanted.values()][Math.min(focusedAt, wanted.size - 1)];
      // Whoever was typing or clicking has not chosen the next card, whose keys might approve it.
      if (focused.isConnected) focused.focus({ preventScroll: true });
      else if (byKeys) heir?.focus({ preventScroll: true });
    }
    shown = wanted;
  };
}

/**
 * A button for the end of a long list, which presses itself as it comes near the screen.
 * @param {string} label @param {() => unknown} load @param {AbortSignal} signal
 */
export function more(label, load, signal) {
  const button = h("button", { class: "quiet more", hidden: true, onclick: load }, label);
  const observer = new IntersectionObserver((seen) => seen.at(-1)?.isIntersecting && load());
  observer.observe(button);
  signal.addEventListener("abort", () => observer.disconnect());
  return button;
}

/** Calls `draw` before the next frame, once however often it is asked for. @param {() => void} draw */
export function perFrame(draw) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      draw();
    });
  };
}

/** What scrolls beneath an agent's tabs. It takes the focus, so that the keys scroll it. @param {string} classes @param {Child} body */
export const scrolling = (classes, body) => h("div", { class: classes, tabindex: 0, "data-first": true }, body);

/** A `details` whose body is built when it is first opened. @param {string} classes @param {Child} summary @param {() => Child} body */
export function folded(classes, summary, body, open = false) {
  const details = h("details", { class: classes, open }, h("summary", null, summary), open && body());
  if (!open) details.addEventListener("toggle", () => append(details, body()), { once: true });
  return details;
}

// Keyboard navigation. A control takes part through `data-key`, and a row or card through `data-item`.

export const SHORTCUTS = [
  ["1 2 3", "Inbox, Fleet, Activity"],
  ["n", "New agent"],
  ["j k", "Next and previous card or row"],
  ["Enter", "Open it"],
  ["a d", "Approve or deny it"],
  ["e", "Mark it read"],
  ["r", "Retry it"],
  ["/", "Filter, answer or write a message"],
  ["[ ]", "An agent's previous and next tab"],
  ["Esc", "Leave a text box"],
  ["Ctrl+]", "Leave a terminal"],
  ["?", "This list"],
];

const TYPING_MS = 1500;
const NEXT_LETTER_MS = 400;
const SHORTCUT = /^[123njkader/[\]? ]$/;
const ACTION = /^[ader]$/;
let typedAt = -Infinity;
/** @type {number | undefined} an action that waits to see if its key began a word */
let waiting;

/**
 * A text box may vanish under someone's hands, or never have had the focus. Their sentence is no string of shortcuts.
 * @param {KeyboardEvent} event
 */
function isTyping({ key, ctrlKey, metaKey, altKey, repeat, target }) {
  const inBox = /** @type {HTMLElement} */ (target).matches("input, textarea");
  const isCharacter = !ctrlKey && !metaKey && !altKey && /^.$/u.test(key);
  const follows = waiting !== undefined && isCharacter && !repeat && !/[jk]/.test(key);
  if (follows) waiting = void clearTimeout(waiting);
  const goesOn = inBox || follows || performance.now() - typedAt < TYPING_MS;
  const typing = goesOn
    ? !ctrlKey && /^(.|Shift|Alt|AltGraph|CapsLock|Backspace|Dead|Process)$/u.test(key)
    : isCharacter && !SHORTCUT.test(key);
  typedAt = typing ? performance.now() : -Infinity;
  return typing || (goesOn && key === "Enter");
}

addEventListener("pointerdown", () => (typedAt = -Infinity));

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const target = /** @type {HTMLElement} */ (event.target);
  if (isTyping(event)) {
    if (target.matches("button")) event.preventDefault(); // a space or Enter would press it
    return;
  }
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || target.closest("dialog")) return;
  const item = /** @type {HTMLElement | null} */ (target.closest("[data-item]"));
  if (target.matches("input, textarea, select")) {
    if (event.key === "Escape" && !event.isComposing) item ? item.focus() : target.blur();
    return;
  }
  const key = event.key;
  const step = { j: 1, k: -1, ...(target === item && { ArrowDown: 1, ArrowUp: -1 }) }[key];
  if (step) move(item, step);
  else if (event.repeat || (key === "Enter" && target !== item) || !press(key, target === item ? item : null)) return;
  event.preventDefault();
}

/** @param {HTMLElement | null} from @param {number} step */
function move(from, step) {
  const items = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("[data-item]")]);
  const next = items[from ? items.indexOf(from) + step : 0];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}

/** A card's keys work only while it has the focus itself. @param {string} key @param {HTMLElement | null} item */
function press(key, item) {
  const controls = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(`[data-key="${CSS.escape(key)}"]`)]);
  const control = [item, null].flatMap((owner) => controls.filter((one) => one.closest("[data-item]") === owner))[0];
  if (!control || control.matches(".settling button")) return false;
  if (control.matches("input, textarea")) control.focus();
  else if (key === "a" && !isOnScreen(control)) control.scrollIntoView({ block: "center" });
  else if (ACTION.test(key)) clickUnlessAWordFollows(control);
  else control.click();
  return true;
}

/** @param {HTMLElement} control */
function clickUnlessAWordFollows(control) {
  const timer = setTimeout(() => {
    if (waiting === timer) waiting = undefined;
    if (control.isConnected) control.click();
  }, NEXT_LETTER_MS);
  waiting = timer;
}

/** Approve is below all of its request, so a long one has to be scrolled through. @param {HTMLElement} control */
function isOnScreen(control) {
  const { x, y, width, height } = control.getBoundingClientRect();
  return control.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}

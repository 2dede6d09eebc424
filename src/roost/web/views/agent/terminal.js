// A terminal agent's screen and keyboard. The worker emulates the terminal, so no escape sequence reaches the page.

import { follow, path, post } from "../../core/api.js";
import { fill, h, refill } from "../../core/dom.js";
import { fleet, watch } from "../../core/fleet.js";
import { attempt, empty, problemBox, showProblem } from "../../parts/feedback.js";
import { requestList } from "../../parts/requests.js";
import { keyName, lineOf } from "./cells.js";

const TOUCH_KEYS = { esc: "Esc", tab: "Tab", up: "↑", down: "↓", left: "←", right: "→", "ctrl-c": "^C", enter: "⏎" };
const FONT_PX = 13;

/** @type {import("./page.js").Tab} */
export function terminalTab(current, signal) {
  const { name } = current();
  const [lines, cursor, notice, problem] = [h("div", "screen-lines"), h("i", "cursor"), h("div"), problemBox()];
  const [requests, showRequests] = requestList();
  /** @type {(message: object) => boolean} */
  let send = () => false;
  /** @param {object} message */
  const enter = (message) =>
    send(message) ? fill(problem) : showProblem(problem, "The terminal is not connected, so that was not typed.");

  function typed() {
    if (keyboard.value) enter({ text: keyboard.value });
    keyboard.value = "";
  }

  // A text box that cannot be seen, since only such a box brings up a phone's keyboard and composes accents.
  const keyboard = h("textarea", {
    class: "keyboard",
    "aria-label": "Terminal input. Control and right bracket leaves it.",
    "data-key": "/",
    autocapitalize: "off",
    autocorrect: "off",
    spellcheck: "false",
    oncompositionend: typed,
    oninput: (/** @type {InputEvent} */ event) => event.isComposing || typed(),
    onpaste: (/** @type {ClipboardEvent} */ event) => (
      event.preventDefault(),
      enter({ paste: event.clipboardData?.getData("text") })
    ),
    onkeydown(/** @type {KeyboardEvent} */ event) {
      const key = keyName(event);
      if (!key) return;
      event.preventDefault();
      if (key === "ctrl-]") keyboard.blur();
      else enter({ keys: [key] });
    },
  });
  const grid = h("div", "grid", lines, cursor, keyboard);
  const screen = h(
    "div",
    { class: "screen", onclick: () => String(getSelection()) || keyboard.focus({ preventScroll: true }) },
    grid,
  );

  /** @param {TerminalScreen} shown */
  function draw(shown) {
    pane.hidden = false;
    grid.style.setProperty("--columns", String(shown.columns));
    grid.style.setProperty("--x", String(shown.cursor[0]));
    grid.style.setProperty("--y", String(shown.cursor[1]));
    cursor.hidden = !shown.cursor_visible;
    while (lines.childElementCount > shown.lines.length) lines.lastChild?.remove();
    shown.lines.forEach((runs, row) =>
      refill(lines.children[row] ?? lines.appendChild(h("div")), runs, () => lineOf(runs)),
    );
  }

  function fit() {
    const style = getComputedStyle(grid);
    const scale = FONT_PX / parseFloat(style.fontSize);
    const cell = (grid.offsetWidth / Number(style.getPropertyValue("--columns"))) * scale;
    const size = [
      (screen.clientWidth - 28) / cell,
      (screen.clientHeight - 24) / (parseFloat(style.lineHeight) * scale),
    ];
    const [columns, rows] = size.map((cells) => Math.max(10, Math.min(500, Math.floor(cells))));
    enter({ columns, rows });
  }

  const keys = Object.entries(TOUCH_KEYS).map(([key, label]) =>
    h(
      "button",
      {
        "aria-label": key,
        onpointerdown: (/** @type {Event} */ event) => event.preventDefault(),
        onclick: () => enter({ keys: [key] }),
      },
      label,
    ),
  );
  const hint = h("span", "muted hint", "Click the screen to type. ", h("kbd", null, "Ctrl+]"), " leaves it.");
  const pane = h(
    "div",
    { class: "terminal", hidden: true },
    screen,
    h("div", "actions", hint, keys, h("button", { title: "Resize the terminal to this window", onclick: fit }, "Fit")),
  );

  let watching = new AbortController();
  let wasUp = false;
  watch(signal, () => {
    const agent = current();
    const isUp = !!agent.worker_runtime && agent.state !== "exited";
    showRequests(fleet.requests.filter((request) => request.agent === name));
    const start = () => attempt(notice, problem, () => post(path`/agents/${name}/start`));
    refill(
      notice,
      isUp,
      () =>
        !isUp &&
        empty(
          "terminal",
          "Its program is not running",
          "A message starts it too.",
          h("button", { class: "primary", onclick: start }, "Start it"),
        ),
    );
    if (isUp === wasUp) return;
    watching.abort();
    [watching, wasUp, pane.hidden] = [new AbortController(), isUp, true];
    const route = () => path`/agents/${name}/terminal?styled=true`;
    if (isUp)
      send = follow(route, AbortSignal.any([signal, watching.signal]), {
        take: (shown) => shown.lines && draw(shown),
        pulses: false,
      });
  });
  return h("div", "terminal-tab", notice, pane, problem, requests);
}

// What surrounds every view: navigation, the tab's title, the theme and the state of the connection.

import { signOut } from "../core/api.js";
import { fill, h, refill } from "../core/dom.js";
import { allAgents, fleet, inbox, listen, needsYou, watch } from "../core/fleet.js";
import { advice, clock } from "../core/format.js";
import { SHORTCUTS } from "../core/keys.js";
import { agentPlace } from "../core/places.js";
import { dialog, toast } from "../parts/feedback.js";
import { icon } from "../parts/icons.js";
import { stateLook } from "../parts/state.js";

const THEME = "roost.theme";
const PINNED = 12;

const logo = () => h("img", { src: new URL("../icon.svg", import.meta.url), alt: "", class: "logo" });

/** @param {AbortSignal} signal */
export function shell(signal) {
  const [unread, total] = [h("span", "count loud"), h("span", "count")];
  const links = {
    inbox: h("a", { href: "#/", "data-key": "1" }, icon("inbox"), h("span", null, "Inbox"), unread),
    fleet: h("a", { href: "#/fleet", "data-key": "2" }, icon("fleet"), h("span", null, "Fleet"), total),
    activity: h("a", { href: "#/activity", "data-key": "3" }, icon("activity"), h("span", null, "Activity")),
    new: h("a", { href: "#/new", "data-key": "n" }, icon("plus"), h("span", null, "New agent")),
  };
  const active = h("div", "active");
  const connection = h("span", "connection");
  const outage = h("div", { class: "outage", role: "alert" });
  const main = h("main", { tabindex: -1 });
  const tools = h(
    "div",
    "tools",
    connection,
    tool("theme", "Switch between light and dark", switchTheme),
    tool("keys", "Keyboard shortcuts", showShortcuts, "?"),
    tool("leave", "Sign out", () => signOut().catch((error) => toast(error.message))),
  );
  const brand = h("a", { class: "brand", href: "#/" }, logo(), "Roost");
  const side = h("aside", null, brand, h("nav", { "aria-label": "Pages" }, Object.values(links)), active, tools);
  const element = h("div", "shell", side, h("div", "stage", outage, main));

  listen(signal, () => {
    const { count } = inbox();
    document.title = fleet.link === "live" ? `${count ? `(${count}) ` : ""}Roost` : "Roost (disconnected)";
  });
  watch(signal, () => {
    const live = fleet.link === "live";
    unread.textContent = String(inbox().count || "");
    total.textContent = String(fleet.agents.size || "");
    element.classList.toggle("stale", !live);
    refill(connection, live, () => (live ? [h("span", "dot"), "Live"] : [icon("offline"), "Offline"]));
    refill(outage, live, () => !live && outageNotice());
    const pinned = [...allAgents().filter(needsYou), ...allAgents().filter((agent) => agent.state === "working")];
    const looks = pinned.slice(0, PINNED).map((agent) => ({ name: agent.name, look: stateLook(agent) }));
    refill(active, looks, () => [
      looks.length > 0 && h("h2", null, "Active"),
      looks.map(({ name, look: [label, shape, tone] }) =>
        h("a", { href: agentPlace(name), class: tone, title: label }, icon(shape), h("span", null, name)),
      ),
    ]);
  });

  /** @param {Place} place @param {HTMLElement} view */
  function show({ path: [page] }, view) {
    const current = page === "agents" ? "fleet" : Object.hasOwn(links, page) ? page : "inbox";
    for (const [name, link] of Object.entries(links)) link.ariaCurrent = name === current ? "page" : null;
    fill(main, view);
    main.scrollTop = 0;
    const first = view.querySelector("[data-first]");
    (first instanceof HTMLElement ? first : main).focus({ preventScroll: true });
  }
  return { element, show };
}

const outageNotice = () => [
  icon("offline"),
  h(
    "span",
    null,
    h("strong", null, "Disconnected. "),
    advice(
      `This is how things stood at ${clock(fleet.lostAt)}. Trying again; if Roost is down, \`roost web\` brings it back.`,
    ),
  ),
];

/** @param {import("../parts/icons.js").Icon} shape @param {string} label @param {() => void} onclick @param {string} [key] */
const tool = (shape, label, onclick, key) =>
  h(
    "button",
    { class: `quiet square tool-${shape}`, title: label, "aria-label": label, "data-key": key, onclick },
    icon(shape),
  );

function showShortcuts() {
  const rows = SHORTCUTS.map(([keys, what]) => [
    h(
      "dt",
      null,
      keys.split(" ").map((key) => h("kbd", null, key)),
    ),
    h("dd", null, what),
  ]);
  dialog("Keyboard shortcuts", h("dl", "facts", rows));
}

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

/** Switching back to the system's theme goes back to following it. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, next);
  applyTheme();
}

/** The page for someone who cannot come in yet. @param {string} title @param {string} text */
export function gate(title, text) {
  document.title = "Roost";
  return h(
    "main",
    "gate empty",
    logo(),
    h("h1", null, title),
    h("p", null, advice(text.charAt(0).toUpperCase() + text.slice(1))),
  );
}

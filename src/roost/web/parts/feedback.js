// What a person is told when they act, or when there is nothing to see.

import { ApiError } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { advice } from "../core/format.js";
import { icon } from "./icons.js";

/** Where an action's failure is shown. It takes no room until then. */
export const problemBox = () => h("p", { class: "problem", role: "alert" });

/** @param {HTMLElement} box @param {unknown} error */
export function showProblem(box, error) {
  if (!(error instanceof ApiError)) reportError(error);
  fill(box, icon("failed"), h("span", null, advice(error instanceof Error ? error.message : String(error))));
}

/**
 * Runs one action at a time for `scope`. If it fails, the API's message is shown and nothing else is touched.
 * @param {HTMLElement} scope @param {HTMLElement} box @param {() => Promise<unknown>} action
 */
export async function attempt(scope, box, action) {
  if (scope.ariaBusy) return;
  scope.ariaBusy = "true";
  fill(box);
  try {
    await action();
  } catch (error) {
    if (!box.isConnected) return toast(error instanceof Error ? error.message : String(error));
    showProblem(box, error);
    box.scrollIntoView({ block: "nearest" });
  } finally {
    scope.ariaBusy = null;
  }
}

/** @param {string} text */
export function toast(text) {
  document.querySelector(".toast")?.remove();
  const element = h("div", { class: "toast", role: "status" }, advice(text));
  document.body.append(element);
  setTimeout(() => element.remove(), 6000);
}

/** @param {string} title @param {Child} body @param {string} [action] @returns {Promise<boolean>} whether it was chosen */
export function dialog(title, body, action) {
  const button = /** @param {string} label @param {string} value */ (label, value) =>
    h("button", { class: value && "danger", onclick: () => element.close(value) }, label);
  const buttons = h("div", "actions", button(action ? "Cancel" : "Close", ""), action && button(action, "yes"));
  const element = h("dialog", { "aria-label": title }, h("h2", null, title), body, buttons);
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) => (element.onclose = () => (element.remove(), resolve(element.returnValue === "yes"))));
}

/** @param {import("./icons.js").Icon} shape @param {string} title @param {string} text @param {Child} [action] */
export const empty = (shape, title, text, action) =>
  h("div", "empty", h("div", "emblem", icon(shape)), h("h2", null, title), h("p", null, advice(text)), action);

export const firstAgent = () =>
  empty(
    "fleet",
    "No agents yet",
    "Start one here, or run `roost spawn TASK` in a terminal. It goes on when you close this page.",
    h("a", { class: "button primary", href: "#/new" }, icon("plus"), "New agent"),
  );

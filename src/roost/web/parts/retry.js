// Running again what has failed, and trying at once what waits for a service.

import { post } from "../core/api.js";
import { h } from "../core/dom.js";
import { attempt } from "./feedback.js";
import { icon } from "./icons.js";

/** @param {Agent} agent @param {HTMLElement} scope @param {HTMLElement} problem */
export function retryButton({ name, failure }, scope, problem) {
  const title = failure
    ? "Run what failed again, with the dependants that it cancelled"
    : "Do not wait for the next try";
  /** The second half of a double click may land on the next card. @param {MouseEvent} event */
  const onclick = (event) => event.detail < 2 && attempt(scope, problem, () => post("/retry", { targets: [name] }));
  return h("button", { title, "data-key": "r", onclick }, icon("retry"), failure ? "Retry" : "Retry now");
}

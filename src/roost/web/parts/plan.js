// The plan that an agent keeps for a task of several steps.

import { h, refill } from "../core/dom.js";
import { plain } from "../core/format.js";
import { icon } from "./icons.js";

/** @type {Record<PlanStep["status"], import("./state.js").Look>} No spinner: a stopped agent still has its step. */
const LOOKS = {
  pending: ["To do", "idle", "calm"],
  doing: ["Under way", "play", "busy"],
  done: ["Done", "done", "good"],
};

/** The step under way, or else the next one. Empty once all are done. @param {PlanStep[]} plan */
export const currentStep = (plan) =>
  (plan.find((step) => step.status === "doing") ?? plan.find((step) => step.status === "pending"))?.text ?? "";

/** @param {PlanStep[]} plan */
export const progress = (plan) =>
  h(
    "span",
    { class: "chip", title: "Steps of its plan that are done" },
    `${plan.filter((step) => step.status === "done").length} of ${plan.length}`,
  );

/** A line that opens to all the steps, and stays open as they change. */
export function planPanel() {
  const [summary, list] = [h("summary"), h("ol", { tabindex: 0, "aria-label": "Steps of the plan" })];
  const element = h("details", "plan", summary, list);
  /** @param {PlanStep[]} plan */
  function show(plan) {
    element.hidden = !plan.length;
    refill(summary, plan, () => [
      h("strong", null, "Plan"),
      progress(plan),
      h("span", "clipped", plain(currentStep(plan))),
      icon("chevron"),
    ]);
    refill(list, plan, () => plan.map(item));
  }
  return { element, show };
}

/** @param {PlanStep} step */
function item({ text, status }) {
  const [label, shape, tone] = LOOKS[status];
  const mark = h("span", { class: tone, role: "img", "aria-label": label, title: label }, icon(shape));
  return h("li", { "aria-current": status === "doing" && "step" }, mark, plain(text));
}

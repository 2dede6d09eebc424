// The messages that an agent gets by the clock.

import { call, get, path, post } from "../../core/api.js";
import { h, refill, scrolling } from "../../core/dom.js";
import { fleet, reloadOn } from "../../core/fleet.js";
import { clock, plain } from "../../core/format.js";
import { attempt, dialog, problemBox } from "../../parts/feedback.js";
import { icon } from "../../parts/icons.js";
import { section } from "./details.js";

/** @type {import("./page.js").Tab} */
export function schedulesTab(current, signal) {
  const { name } = current();
  const [list, problem, refusal] = [h("div", "schedules"), problemBox(), problemBox()];

  async function load() {
    /** @type {Schedule[]} */
    const found = await get(path`/schedules?agent=${name}`);
    refill(list, found, () =>
      found.length
        ? found.map(row)
        : h("p", "note", "It has none. A schedule sends it a message by the clock, while nobody is watching."),
    );
  }

  /** @param {Schedule} schedule */
  function row({ id, text, cron, every, tz, next_run, paused, reason, last_status, quiet }) {
    /** @param {string} action */
    const act = (action) => () => attempt(list, problem, () => post(path`/schedules/${id}/${action}`).then(load));
    const remove = async () =>
      (await dialog("Remove this schedule?", h("p", null, plain(text.slice(0, 300))), "Remove")) &&
      attempt(list, problem, () => call("DELETE", path`/schedules/${id}`).then(load));
    const about = [
      cron ? `${cron} (${tz})` : every ? `every ${interval(every)}` : "once",
      quiet && "quiet",
      paused ? `paused${reason ? `: ${reason}` : ""}` : next_run && `next at ${clock(next_run)}`,
      last_status && `last run ${last_status}`,
    ];
    return h(
      "div",
      "schedule",
      h("div", null, h("p", null, plain(text)), h("span", "muted", plain(about.filter(Boolean).join(" · ")))),
      h(
        "div",
        "actions",
        h("button", { onclick: act("run") }, "Run now"),
        h("button", { onclick: act(paused ? "resume" : "pause") }, paused ? "Resume" : "Pause"),
        h(
          "button",
          { class: "square", title: "Remove", "aria-label": "Remove the schedule", onclick: remove },
          icon("trash"),
        ),
      ),
    );
  }

  const text = h("input", { placeholder: "The message to send", "aria-label": "The message to send", required: true });
  const when = h("input", {
    placeholder: "2h, or 0 9 * * 1-5",
    "aria-label": "An interval or a cron expression",
    required: true,
  });
  const onlyNews = h("input", { type: "checkbox" });
  /** @param {Event} event */
  function add(event) {
    event.preventDefault();
    const given = when.value.trim();
    const timing = /^@|\s\S+\s/.test(given)
      ? { cron: given, tz: Intl.DateTimeFormat().resolvedOptions().timeZone }
      : { every: given };
    attempt(form, refusal, async () => {
      await post(path`/agents/${name}/schedules`, { text: text.value, quiet: onlyNews.checked, ...timing });
      form.reset();
      await load();
    });
  }
  const form = h(
    "form",
    { class: "actions new-schedule", onsubmit: add },
    text,
    when,
    h("label", "tick", onlyNews, "Quiet, unless there is news"),
    h("button", "primary", "Add"),
  );

  reloadOn(signal, () => fleet.seq, load, 1000);
  return scrolling(
    "scroller-plain",
    h("div", "page cards", section("Schedules", null, [list, problem]), section("New schedule", null, [form, refusal])),
  );
}

/** In the largest unit that it is a whole number of. @param {number} seconds */
function interval(seconds) {
  const [unit, size] = Object.entries({ d: 86400, h: 3600, m: 60 }).find(([, length]) => seconds % length === 0) ?? [
    "s",
    1,
  ];
  return `${seconds / size}${unit}`;
}

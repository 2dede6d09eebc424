// What an agent has changed, what its check said, and merging it.

import { ApiError, get, path, post } from "../../core/api.js";
import { fill, folded, h, refill, scrolling } from "../../core/dom.js";
import { isBusy, reloadOn, watch } from "../../core/fleet.js";
import { advice, age, counted, exact, plain } from "../../core/format.js";
import { agentPlace } from "../../core/places.js";
import { diffView, tally } from "../../parts/diff.js";
import { attempt, empty, problemBox } from "../../parts/feedback.js";
import { icon } from "../../parts/icons.js";
import { badge, WEAKENED, workLooks } from "../../parts/state.js";

/** @typedef {{ fix?: boolean, anyway?: boolean }} Order */

/** @type {import("./page.js").Tab} */
export function changesTab(current, signal) {
  const { name, branch } = current();
  const [summary, check, verdict, problem] = [
    h("div", "summary"),
    h("div"),
    h("div", { role: "status" }),
    problemBox(),
  ];
  const files = h("div", "cards", h("p", "note belated", "Comparing…"));
  const squash = h("input", { type: "checkbox" });
  const button = h("button", { class: "primary", onclick: () => merge({}) }, icon("branch"), "Merge");
  const controls = h("div", { class: "actions", hidden: true }, h("label", "tick", squash, "Squash"), button);
  const card = h(
    "section",
    { class: "card", hidden: true },
    h("header", null, summary, controls),
    check,
    verdict,
    problem,
  );

  let shown = "";

  /** @param {Order} order */
  const merge = (order) =>
    attempt(card, problem, async () => {
      const reviewed = shown;
      fill(verdict);
      await load();
      if (shown !== reviewed) throw new ApiError("conflict", "Not merged: its files have changed. Look at them again.");
      fill(
        verdict,
        h("div", "notice", icon("working"), current().spec.check ? "Checking the merged result…" : "Merging…"),
      );
      // The report comes last: its buttons do nothing until this action has ended.
      const outcome = await post(path`/agents/${name}/merge`, { squash: squash.checked, ...order })
        .finally(load)
        .finally(() => fill(verdict));
      fill(
        verdict,
        mergeReport(outcome, (more) => merge({ ...order, ...more })),
      );
    });

  async function load() {
    const checks = get(
      path`/agents/${name}/history?last=1&types=command.finished,check.due,message.started,turn.followed_up`,
    );
    try {
      /** @type {[Diff, LogEvent[]]} */
      const [diff, [last]] = await Promise.all([get(path`/agents/${name}/diff`), checks]);
      const cut =
        diff.truncated &&
        h("p", "note", advice(`The patch is too long to show whole. The rest is in \`${current().dir}\`.`));
      const masked = diff.masked && h("p", "note", "Its work holds a key or secret, which is shown as [key hidden].");
      const before = shown;
      shown = JSON.stringify(diff);
      if (shown !== before && diff.files.length && !card.ariaBusy) fill(verdict); // which was about other changes
      refill(files, shown, () =>
        diff.files.length
          ? [
              masked,
              diff.parts?.length
                ? diff.parts.map((part) => [h("h3", null, `The work of ${part.agent}`), diffView(part)])
                : diffView(diff),
              cut,
            ]
          : empty("branch", "No changes", "It has changed nothing that is not merged."),
      );
      refill(summary, [diff.files.length, diff.added, diff.removed, workLooks(current())], () => [
        h("h2", null, `${counted(diff.files.length, "file")} changed`),
        tally(diff.added, diff.removed),
        workLooks(current()).slice(0, 1).map(badge),
      ]);
      refill(check, [last?.seq, current().spec.check, isBusy(current())], () => checkReport(current(), last));
      card.hidden = !diff.files.length && !verdict.firstChild && !card.ariaBusy;
      controls.hidden = !branch || !diff.files.length;
    } catch (error) {
      const message = error instanceof Error ? error.message : "";
      refill(files, message, () => empty("branch", "No diff to show", message));
    }
  }

  reloadOn(signal, () => [current().state, current().active_at], load, 1000);
  watch(signal, () => {
    button.disabled = isBusy(current());
    button.title = button.disabled ? "It is still at work" : "The result is checked before the branch moves";
  });
  return scrolling("scroller-plain", h("div", "page cards", card, files));
}

/** A check counts only if no turn has begun since. @param {Agent} agent @param {LogEvent | undefined} last */
function checkReport(agent, last) {
  const command = agent.spec.check && h("code", null, plain(agent.spec.check));
  if (last?.type === "command.finished" && last.data.purpose === "check") {
    const { ok, output, weakened } = last.data;
    if (weakened?.length) {
      const why = h("p", null, "It passes only with the agent's changes to these files:");
      return [h("div", "notice", badge(WEAKENED), command), why, fileList(weakened)];
    }
    const title = [
      badge(ok ? ["Check passed", "done", "good"] : ["Check failed", "failed", "bad"]),
      h("code", null, plain(last.data.command)),
      h("span", "muted", age(last.time, " ago")),
      icon("chevron"),
    ];
    return folded("call", title, () => h("div", "call-body", h("pre", "code", plain(output) || "(no output)")), !ok);
  }
  if (!command) return h("div", "notice", icon("idle"), "It has no check, so Roost has not tested this.");
  const running = last?.type === "check.due" && isBusy(agent);
  return h(
    "div",
    "notice",
    badge(running ? ["Check running", "working", "busy"] : ["Not checked", "idle", "calm"]),
    command,
  );
}

/** @param {string[]} files */
const fileList = (files) =>
  h(
    "ul",
    null,
    files.map((file) => h("li", null, h("code", null, exact(file)))),
  );

/** @param {Merge} merge @param {(more: Order) => void} again */
function mergeReport({ status, target, commit, files, output, message, warnings, parents, stopped_by }, again) {
  const words = {
    merged: `Merged into ${target} as \`${commit?.slice(0, 8)}\`${parents.length ? `, after the work of ${parents.join(", ")}` : ""}.`,
    up_to_date: `${target} has all of this already.`,
    conflict: `Not merged: it conflicts with ${target}.`,
    check_failed: `Not merged: with ${target} brought in, the check fails.`,
    blocked: `Not merged: files in your checkout of ${target} are in the way. Commit or stash them.`,
    failed: "Not merged: its work did not end ok, so it may be unfinished. Retry it, or take it as it is.",
    weakened: "Not merged: the check passes only with its changes to these files.",
    stale: "Not merged: work that it built on has changed.",
    removed: "Not merged: it was removed with its work unmerged.",
    secret: "Not merged: its commits hold a secret, in these files.",
    hook: "Not merged: the repository's commit hooks refuse it.",
  }[status];
  const offer =
    status === "failed" || status === "weakened"
      ? h("button", { onclick: () => again({ anyway: true }) }, "Merge anyway")
      : h("button", { onclick: () => again({ fix: true }) }, "Ask the agent to mend it");
  const ok = status === "merged" || status === "up_to_date";
  return h(
    "div",
    `verdict ${ok ? "good" : "bad"}`,
    h("div", "notice", icon(ok ? "done" : "failed"), h("strong", null, advice(words ?? status))),
    stopped_by &&
      h(
        "p",
        null,
        "That is about ",
        h("a", { href: agentPlace(stopped_by, "changes") }, stopped_by),
        ", which it came after.",
      ),
    ["conflict", "blocked", "weakened", "secret"].includes(status) && fileList(files),
    output && h("pre", "code", plain(output)),
    warnings.map((warning) => h("p", null, "Note that ", advice(warning), ".")),
    message
      ? h("p", null, "The agent has been asked to mend it.")
      : !ok && !stopped_by && status !== "blocked" && offer,
  );
}

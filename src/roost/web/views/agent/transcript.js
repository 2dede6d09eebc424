// Turns events into the entries of a conversation. Pages of them may come in any order.

import { fill, folded, h } from "../../core/dom.js";
import { advice, clock, dollars, exact, inSlabs, plain, spoken } from "../../core/format.js";
import { agentPlace } from "../../core/places.js";
import { icon } from "../../parts/icons.js";
import { markdown } from "../../parts/markdown.js";
import { badge, outcomeLook } from "../../parts/state.js";

/** @typedef {{ mark: HTMLElement, body: HTMLElement, message: string | null, input?: unknown, result?: any }} Call */

export class Transcript {
  /** @type {Map<string, Call>} */
  #calls = new Map();
  /** @type {Map<string | null, boolean>} messages whose start was seen, and whether they have said anything */
  #spoke = new Map();
  /** @type {Set<string | null>} */
  #ended = new Set();
  /** @type {Map<string, HTMLElement>} where each request's outcome is told */
  #outcomes = new Map();
  /** @type {Set<string>} a wait is told once for each cause, not at each try */
  #waits = new Set();

  /** @param {LogEvent[]} events oldest first */
  entries(events) {
    return events.flatMap((event) => this.#entry(event) || []);
  }

  /** @param {LogEvent} event @returns {HTMLElement | HTMLElement[] | false | undefined} */
  #entry(event) {
    const { type, data, message } = event;
    switch (type) {
      case "message.started":
      case "message.joined":
        this.#spoke.set(message, type === "message.joined");
        return said(event);
      case "message.transcribed": // a failure has a warning of its own
        return !data.error && heard(data.text);
      case "model.replied":
      case "message.told":
        if (data.text) this.#spoke.set(message, true);
        return !!data.text && !data.told && reply(data.text);
      case "tool.started":
        return this.#call(data.call, data.hint, message, { input: data.arguments });
      case "tool.finished":
        return this.#call(data.call, data.hint, message, { result: data });
      case "command.finished":
        return this.#call(String(event.seq), `${data.purpose}: ${data.command}`, message, { result: data });
      case "request.opened":
        return !data.automatic && this.#request(data);
      case "request.closed":
        fill(
          this.#outcome(data.request),
          h("strong", null, spoken(data.outcome)),
          data.answer && `: ${plain(data.answer)}`,
        );
        return;
      case "message.blocked": {
        const wait = `${message} ${data.cause}`;
        if (!data.cause || (this.#waits.has(wait) && data.tries !== 1)) return;
        this.#waits.add(wait);
        return notice(event);
      }
      case "message.ended":
        return this.#ending(event);
      default:
        return notice(event);
    }
  }

  /** @param {string} id @param {string} hint @param {string | null} message @param {Partial<Call>} news */
  #call(id, hint, message, news) {
    const known = this.#calls.get(id);
    const call = Object.assign(known ?? { mark: h("span"), body: h("div", "call-body"), message }, news);
    this.#calls.set(id, call);
    this.#mark(call);
    if (call.body.isConnected) fillCall(call);
    return !known && folded("call", [call.mark, h("code", null, plain(hint)), icon("chevron")], () => fillCall(call));
  }

  /** @param {Call} call */
  #mark({ mark, result, message }) {
    /** @type {import("../../parts/state.js").Look} */
    let look = this.#ended.has(message) ? ["no result", "question", "calm"] : ["running", "working", "busy"];
    if (result) look = result.ok ? ["ok", "check", "good"] : ["failed", "cross", "bad"];
    Object.assign(mark, { title: look[0], ariaLabel: look[0], role: "img", className: look[2] });
    fill(mark, icon(look[1]));
  }

  /** @param {string} request */
  #outcome(request) {
    const element = this.#outcomes.get(request) ?? h("span", "outcome");
    this.#outcomes.set(request, element);
    return element;
  }

  /** While it is open it has a card of its own, and this is hidden. @param {any} data */
  #request({ request, kind, text }) {
    const summary = [
      icon(kind === "question" ? "question" : "attention"),
      this.#outcome(request),
      h("code", null, plain(text.slice(0, 200))),
      icon("chevron"),
    ];
    return folded("call asked", summary, () => h("div", "call-body", h("pre", "code", inSlabs(text, exact))));
  }

  /** @param {LogEvent} event */
  #ending({ message, data, time }) {
    this.#ended.add(message);
    for (const call of this.#calls.values()) if (call.message === message && !call.result) this.#mark(call);
    const unsaid = data.reply && this.#spoke.get(message) === false;
    const error = data.error && h("pre", `code ${data.status === "cancelled" ? "" : "failure"}`, plain(data.error));
    return [
      ...(unsaid ? [reply(data.reply)] : []),
      h("div", "ending", h("div", null, badge(outcomeLook(data.status)), h("span", "muted", clock(time))), error),
    ];
  }
}

/** @param {string} text */
const reply = (text) => h("div", "reply", markdown(text));

/** @param {LogEvent} event */
function said({ type, data, chat, time }) {
  const files = data.attachments.map((/** @type {{ path: string }} */ file) =>
    h("span", "chip", icon("attach"), plain(file.path.split("/").at(-1) ?? "")),
  );
  const about = [type === "message.joined" && "Steered", chat !== "main" && chat && `in ${plain(chat)}`, clock(time)];
  return h(
    "div",
    "said",
    h("div", "bubble", inSlabs(plain(data.text))),
    h("div", "muted", files, about.filter(Boolean).join(" · ")),
  );
}

/** @param {string} text */
const heard = (text) =>
  h("div", "said", h("div", "bubble", inSlabs(plain(text || "(no words)"))), h("div", "muted", "Transcribed"));

/** @param {Call} call */
function fillCall({ body, input, result }) {
  const values = Object.entries(input ?? {}).filter(([, value]) => value !== null);
  const shown = values.map(([name, value]) => [
    h("dt", null, plain(name)),
    h("dd", null, plain(typeof value === "string" ? value : JSON.stringify(value))),
  ]);
  fill(
    body,
    shown.length > 0 && h("dl", "facts", shown),
    result && h("pre", "code", plain(result.output) || "(no output)"),
  );
  return body;
}

/** @param {LogEvent} event */
function notice({ type, data }) {
  /** @param {import("../../parts/icons.js").Icon} shape @param {string} text */
  const line = (shape, text, tone = "") => h("div", `notice ${tone}`, icon(shape), h("span", null, advice(text)));
  switch (type) {
    case "child.reported": {
      const summary = [
        icon("child"),
        h("a", { href: agentPlace(data.child) }, data.child),
        badge(outcomeLook(data.status)),
        icon("chevron"),
      ];
      return folded("call", summary, () => h("div", "call-body", markdown(data.error ?? data.reply ?? "")));
    }
    case "agent.raised": {
      const summary = [
        h("span", "bad", icon("cross")),
        h("code", null, plain(`${data.method} raised ${data.exception}: ${data.text}`)),
        icon("chevron"),
      ];
      return folded("call", summary, () => h("div", "call-body", h("pre", "code", plain(data.traceback))));
    }
    case "message.warned":
    case "agent.warned":
      return data.warnings.length > 0 && line("attention", data.warnings.join("\n"), "warn");
    case "model.retried":
      return line("waiting", `Trying the model again: ${data.error}`);
    case "message.blocked":
      return line("waiting", `Had to wait on ${data.detail}`);
    case "message.queued":
      return data.retry_of && line("retry", "Retried: the message is queued again.");
    case "usage.reported":
      return (
        data.estimated &&
        data.cost_usd > 0 &&
        line("attention", `A call counts as an estimated ${dollars(data.cost_usd)}, which errs high.`)
      );
    case "turn.resuming":
      return line("play", `Its turn was cut off, and it will be told to go on: ${data.error}`);
    case "turn.restarting":
      return line("waiting", `Starting again: ${data.error}`);
    case "message.resumed":
      return data.after_crash && line("play", "Going on after a crash.");
    case "memory.consolidated":
      return line("check", "What came before is now in its memory.");
    case "work.merged":
      return line("branch", `Merged into ${data.target} as \`${data.commit.slice(0, 8)}\`.`);
    case "rewind.ended":
      return data.summary && line("retry", `Rewound: ${data.summary}.`);
    case "program.exited":
      return line("stopped", data.detail);
    case "agent.stopped":
      return line("stopped", "It was stopped.");
  }
}

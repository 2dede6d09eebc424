// The form for a new agent. What is left empty is not sent, so the blueprint's and the config's defaults apply.

import { ApiError, get, newKey, post } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { allAgents } from "../core/fleet.js";
import { plain } from "../core/format.js";
import { agentPlace, drafts } from "../core/places.js";
import { attempt, problemBox } from "../parts/feedback.js";

const KINDS = {
  builtin: "Built-in agent",
  terminal: "Coding CLI in a terminal",
  acp: "Coding CLI over ACP",
  python: "Python class",
};
const APPROVALS = { ask: "Ask me first", auto: "Never ask", readonly: "Read only" };
const WORKTREES = { "": "A new worktree, if it is a repository", no: "The directory itself" };
const CLIS = listedInPage("programs");
const RUNTIMES = listedInPage("runtimes");
const PARAM = "param:";

/** The words that the supervisor put in one of the page's meta elements. @param {string} name */
function listedInPage(name) {
  return document.querySelector(`meta[name=${name}]`)?.getAttribute("content")?.split(" ") ?? [];
}

/** @type {View} */
export function newAgentView() {
  /** @type {Record<string, string>} */
  const values = drafts.get("new-agent") ?? { key: newKey() };
  /** @type {Blueprint[]} */
  let blueprints = [];

  /**
   * @param {string} name @param {string} label @param {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} control
   * @param {string | null} [hint]
   */
  function field(name, label, control, hint) {
    Object.assign(control, { id: `field-${name}`, value: values[name] ?? "" });
    control.addEventListener("input", () => {
      drafts.set("new-agent", Object.assign(values, { [name]: control.value, key: newKey() }));
      if (name === "kind" || name === "blueprint") adapt();
    });
    return h("div", "field", h("label", { for: control.id }, label), control, hint && h("small", null, plain(hint)));
  }

  /** @param {string} name @param {string} label @param {string} placeholder @param {unknown[]} [suggested] */
  function text(name, label, placeholder, suggested = []) {
    const known = [...new Set(suggested.filter(Boolean))].slice(-20).map((value) => h("option", { value }));
    const element = field(
      name,
      label,
      h("input", { placeholder, list: `known-${name}`, autocapitalize: "off", spellcheck: "false" }),
    );
    element.append(h("datalist", { id: `known-${name}` }, known));
    return element;
  }

  /** @param {string} name @param {string} label @param {Record<string, string>} options @param {string | null} [hint] */
  const choice = (name, label, options, hint) =>
    field(
      name,
      label,
      h(
        "select",
        null,
        Object.entries({ "": "Default", ...options }).map(([value, words]) => h("option", { value }, words)),
      ),
      hint,
    );

  const agents = allAgents();
  const program = text("program", "Program", "claude, a command line, or file.py:Class", [
    ...CLIS,
    ...agents.map((agent) => agent.spec.program),
  ]);
  const [template, params, problem] = [h("div"), h("div"), problemBox()];

  function adapt() {
    const chosen = blueprints.find((blueprint) => blueprint.id === values.blueprint);
    program.hidden = !takesProgram(values);
    fill(
      params,
      chosen &&
        part(
          chosen.id,
          chosen.description && h("p", "muted wide", plain(chosen.description)),
          asked(chosen),
          chosen.params.map((param) => {
            const placeholder = param.required
              ? "Required"
              : typeof param.default === "string"
                ? param.default
                : JSON.stringify(param.default);
            return field(PARAM + param.key, plain(param.key), h("input", { placeholder }), param.description);
          }),
        ),
    );
  }

  /** @param {Blueprint} blueprint */
  function asked(blueprint) {
    const rights = Object.entries(blueprint.asks)
      .filter(([, value]) => (Array.isArray(value) ? value.length > 0 : value))
      .map(([name, value]) => `${name}: ${[value].flat().join(", ")}`);
    const trust = () =>
      attempt(form, problem, async () => {
        Object.assign(blueprint, await post(`/blueprints/${encodeURIComponent(blueprint.id)}/trust`, {}));
        adapt();
      });
    return [
      rights.length > 0 && h("p", "wide", plain(`It asks for ${rights.join("; ")}`)),
      blueprint.needs_consent &&
        h("p", "wide", "It is not your own. ", h("button", { type: "button", onclick: trust }, "Trust it with that")),
    ];
  }

  /** @param {Event} event */
  function submit(event) {
    event.preventDefault();
    attempt(form, problem, async () => {
      const body = specOf(values, blueprints);
      if (!values.text?.trim() && !body.name)
        throw new ApiError("invalid_input", "Give it a task, or a name if it is to wait for one.");
      const name = values.text?.trim()
        ? (await post("/tasks", { ...body, text: values.text, key: values.key })).agent
        : (await post("/agents", body)).name;
      drafts.set("new-agent", null);
      if (form.isConnected) location.hash = agentPlace(name);
    });
  }

  const task = h("textarea", {
    rows: 4,
    "data-first": true,
    placeholder: "What should it do?",
    onkeydown: (/** @type {KeyboardEvent} */ event) =>
      event.key === "Enter" && (event.metaKey || event.ctrlKey) && submit(event),
  });
  /** @param {string} title @param {Child[]} fields */
  const part = (title, ...fields) => h("fieldset", null, h("legend", null, title), h("div", "fields", fields));
  const form = h(
    "form",
    { class: "card form", onsubmit: submit },
    field("text", "Task", task),
    h(
      "div",
      "fields",
      text("name", "Name", "After its task"),
      text(
        "group",
        "Group",
        "None",
        agents.map((agent) => agent.group),
      ),
    ),
    part(
      "What does the work",
      choice("kind", "Kind", KINDS),
      template,
      program,
      text(
        "model",
        "Model",
        "provider:model, or the default",
        agents.map((agent) => agent.model),
      ),
    ),
    params,
    part(
      "Where",
      text(
        "dir",
        "Directory",
        "An absolute path, or one of its own",
        agents.map((agent) => !/\/(worktree|workspace)(\/|$)/.test(agent.dir ?? "") && agent.dir),
      ),
      choice("worktree", "Work in", WORKTREES),
      choice("runtime", "Runtime", Object.fromEntries(RUNTIMES.map((name) => [name, name]))),
      choice("approval", "Approvals", APPROVALS),
    ),
    part(
      "Limits",
      text("check", "Check", "A command that must pass, such as pytest"),
      text("budget_usd", "Budget in USD", "No cap"),
    ),
    problem,
    h("div", "actions", h("button", "primary", "Start agent")),
  );

  const offer = () => (
    fill(
      template,
      choice("blueprint", "Blueprint", { "": "None", ...Object.fromEntries(blueprints.map(({ id }) => [id, id])) }),
    ),
    adapt()
  );
  offer();
  get("/blueprints").then(
    (found) => ((blueprints = found), offer()),
    () => {},
  );
  return h("div", "page narrow", h("h1", null, "New agent"), form);
}

/** @param {Record<string, string>} values */
const takesProgram = (values) => !!values.kind && values.kind !== "builtin";

/** @param {Record<string, string>} values @param {Blueprint[]} blueprints */
function specOf(values, blueprints) {
  /** @type {Record<string, unknown>} */
  const spec = {};
  const names = ["name", "group", "kind", "blueprint", "model", "dir", "runtime", "approval", "check", "budget_usd"];
  for (const name of takesProgram(values) ? [...names, "program"] : names)
    if (values[name]?.trim()) spec[name] = values[name].trim();
  if (spec.dir) spec.worktree = values.worktree ? false : "auto";
  // What is not a number goes as it is, for the API to refuse.
  if (spec.budget_usd && isFinite(Number(spec.budget_usd))) spec.budget_usd = Number(spec.budget_usd);
  const given =
    blueprints.find(({ id }) => id === values.blueprint)?.params.filter(({ key }) => values[PARAM + key]) ?? [];
  if (given.length) spec.params = Object.fromEntries(given.map(({ key }) => [key, { $text: values[PARAM + key] }]));
  return spec;
}

// Writing to an agent, and the messages that wait their turn.

import { ApiError, get, newKey, path, post } from "../../core/api.js";
import { fill, h, refill } from "../../core/dom.js";
import { isBusy, reloadOn, watch } from "../../core/fleet.js";
import { plain } from "../../core/format.js";
import { drafts } from "../../core/places.js";
import { attempt, problemBox } from "../../parts/feedback.js";
import { icon } from "../../parts/icons.js";
import { isPlainEnter } from "../../parts/requests.js";
import { badge } from "../../parts/state.js";

const ATTACHMENT_MIB = 20;
const QUEUE_SHOWN = 20;

/** @param {() => Agent} current @param {AbortSignal} signal @param {() => void} onSent */
export function composer(current, signal, onSent) {
  const { id, name } = current();
  // The key changes with the text, so sending the same again after a lost answer is still one message.
  let draft = drafts.get(id) ?? { text: "", key: newKey() };
  /** @type {File[]} */
  let files = [];
  const [problem, attached, queue] = [problemBox(), h("div", "attached"), h("div", "queued")];
  const edited = () => drafts.set(id, (draft = { text: text.value, key: newKey() }).text && draft);

  /** @param {File[]} now */
  function setFiles(now) {
    files = now;
    edited();
    const chip = (/** @type {File} */ file) =>
      h(
        "button",
        {
          class: "chip",
          "aria-label": `Remove ${file.name}`,
          onclick: () => setFiles(files.filter((other) => other !== file)),
        },
        plain(file.name),
        icon("cross"),
      );
    fill(attached, files.map(chip));
  }

  /** @param {Event} event @param {FileList | null | undefined} given */
  function attach(event, given) {
    if (!given?.length) return;
    event.preventDefault();
    setFiles([...files, ...given]);
  }

  /** @param {boolean} steer */
  const send = (steer) =>
    attempt(element, problem, async () => {
      const [sent, sentFiles] = [draft, files];
      await post(path`/agents/${name}/messages`, { ...sent, steer, attachments: await uploads(files) });
      if (text.value.startsWith(sent.text)) text.value = text.value.slice(sent.text.length); // they may have typed on
      setFiles(files.filter((file) => !sentFiles.includes(file)));
      onSent();
    });

  const text = h("textarea", {
    rows: 1,
    "aria-label": "Message",
    "data-key": "/",
    placeholder: `Message ${name}`,
    oninput: edited,
    onpaste: (/** @type {ClipboardEvent} */ event) =>
      event.clipboardData?.getData("text") || attach(event, event.clipboardData?.files),
    onkeydown(/** @type {KeyboardEvent} */ event) {
      if (!isPlainEnter(event)) return;
      event.preventDefault();
      if (text.value.trim()) send(false);
    },
  });
  text.value = draft.text;
  const picker = h("input", {
    type: "file",
    multiple: true,
    hidden: true,
    onchange: (/** @type {Event} */ event) => (attach(event, picker.files), (picker.value = "")),
  });
  const cancel = h(
    "button",
    {
      title: "Cancel the message that it is on",
      onclick: () => attempt(cancel, problem, () => post(path`/agents/${name}/cancel`)),
    },
    icon("cross"),
    "Cancel",
  );
  const steer = h(
    "button",
    { title: "Reach the running turn at its next step", onclick: () => send(true) },
    icon("steer"),
    "Steer",
  );
  const label = h("span");
  const clip = h(
    "button",
    { class: "quiet square first", title: "Attach files", "aria-label": "Attach files", onclick: () => picker.click() },
    icon("attach"),
  );
  const buttons = h(
    "div",
    "actions",
    clip,
    picker,
    cancel,
    steer,
    h("button", { class: "primary", onclick: () => send(false) }, icon("send"), label),
  );
  const dropping = {
    ondragover: (/** @type {Event} */ event) => event.preventDefault(),
    ondrop: (/** @type {DragEvent} */ event) => attach(event, event.dataTransfer?.files),
  };
  const element = h(
    "div",
    { class: "composer", ...dropping },
    queue,
    problem,
    h("div", "box", attached, text, buttons),
  );

  watch(signal, () => {
    const agent = current();
    cancel.hidden = !isBusy(agent);
    steer.hidden = !isBusy(agent) || agent.kind !== "builtin";
    label.textContent = isBusy(agent) ? "Queue" : "Send";
  });
  reloadOn(
    signal,
    () => [current().queued, current().queued && current().active_at],
    async () => {
      const { queued } = current();
      /** @type {Entry[]} */
      const entries = queued
        ? await get(path`/agents/${name}/messages?peek=true&last=${Math.min(queued, QUEUE_SHOWN)}`)
        : [];
      const waiting = entries.filter((entry) => entry.status === "queued");
      refill(queue, [queued, waiting], () => [
        queued > QUEUE_SHOWN && h("div", "muted", `${queued - QUEUE_SHOWN} more are queued before these`),
        waiting.map((entry) => queuedRow(entry, problem)),
      ]);
    },
  );
  return element;
}

/** @param {Entry} entry @param {HTMLElement} problem */
function queuedRow({ text, message }, problem) {
  const withdraw = () => attempt(row, problem, () => post(path`/messages/${message}/cancel`));
  const button = h(
    "button",
    { class: "quiet square", title: "Withdraw", "aria-label": "Withdraw", onclick: withdraw },
    icon("cross"),
  );
  const row = h(
    "div",
    null,
    badge(["Queued", "waiting", "calm"]),
    h("span", "clipped", plain(text.slice(0, 500))),
    button,
  );
  return row;
}

/** @param {File[]} files */
async function uploads(files) {
  if (files.reduce((size, file) => size + file.size, 0) > ATTACHMENT_MIB * 2 ** 20) {
    throw new ApiError(
      "too_large",
      `What is attached is over the limit of ${ATTACHMENT_MIB} MiB; name the file in the message instead.`,
    );
  }
  return Promise.all(files.map(async (file) => ({ name: file.name, data: await base64(file) })));
}

/** @param {File} file @returns {Promise<string>} */
const base64 = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.onerror = () => reject(new ApiError("invalid_input", `${file.name} cannot be read; attach it again.`));
    reader.readAsDataURL(file);
  });

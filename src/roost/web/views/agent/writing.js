// Replies that are still being written. They give way to the stored reply, so nothing here has to be whole.

import { fill, h } from "../../core/dom.js";
import { markdown } from "../../parts/markdown.js";

const ENDINGS = ["model.replied", "model.retried", "message.blocked", "message.resumed", "message.ended", "turn.ended"];

export class Writing {
  element = h("div", "log");
  /** @type {Map<string | null, { text: string, length: number }>} by message */
  #replies = new Map();
  #asked = false;
  #restUntil = 0;

  /** @param {LogEvent} event */
  take({ type, message, data }) {
    if (ENDINGS.includes(type) && this.#replies.delete(message)) this.#draw();
    if (type !== "text.delta") return;
    const before = (data.offset && this.#replies.get(message)) || { text: "", length: 0 };
    // Offsets count code points. A gap is what was written before the page joined.
    const text = before.text + (data.offset > before.length ? "… " : "") + data.text;
    this.#replies.set(message, { text, length: data.offset + [...data.text].length });
    this.#drawSoon();
  }

  clear() {
    this.#replies.clear();
    this.#draw();
  }

  /** A long reply is drawn less often, so that most of the time is left for typing and scrolling. */
  #drawSoon() {
    if (this.#asked) return;
    this.#asked = true;
    const draw = () => {
      const began = performance.now();
      this.#draw();
      this.element.getBoundingClientRect(); // so that its layout is counted
      this.#restUntil = performance.now() + 3 * (performance.now() - began);
      this.#asked = false;
    };
    setTimeout(() => requestAnimationFrame(draw), this.#restUntil - performance.now());
  }

  #draw() {
    fill(
      this.element,
      [...this.#replies.values()].map(({ text }) => h("div", "reply writing", markdown(text))),
    );
  }
}

// The conversation, live: the end of the log, then the stream from where that left off.

import { follow, get, path, post } from "../../core/api.js";
import { fill, h, more, refill, scrolling } from "../../core/dom.js";
import { fleet, isBusy, reloadOn, watch } from "../../core/fleet.js";
import { advice } from "../../core/format.js";
import { empty, problemBox, showProblem } from "../../parts/feedback.js";
import { icon } from "../../parts/icons.js";
import { requestList } from "../../parts/requests.js";
import { gist } from "../../parts/state.js";
import { composer } from "./composer.js";
import { Transcript } from "./transcript.js";
import { Writing } from "./writing.js";

const PAGE = 200; // events
const LONGEST = 2000; // entries; past that, a page that is left open starts again from the end

/** @type {import("./page.js").Tab} */
export function conversationTab(current, signal) {
  const { name } = current();
  const [log, status, problem, blank] = [
    h("div", { class: "log", role: "log" }),
    h("div", "status"),
    problemBox(),
    h("div"),
  ];
  const [requests, showRequests] = requestList();
  const writing = new Writing();
  const earlier = more("Show earlier", loadEarlier, signal);
  const scroller = scrolling(
    "scroller",
    h("div", "thread", earlier, problem, log, writing.element, blank, status, requests),
  );
  const isAtEnd = () => scroller.scrollTop > -40;
  let transcript = new Transcript();
  let [oldest, newest, marked, loading] = [0, 0, 0, false];

  /** @param {string} query @returns {Promise<LogEvent[]>} */
  const history = (query) => get(path`/agents/${name}/history?last=${PAGE}` + query);

  /** @param {LogEvent[]} events */
  function prepend(events) {
    oldest = events[0]?.seq ?? 0;
    earlier.hidden = !events.length || events[0].type === "agent.created";
    log.prepend(...transcript.entries(events));
  }

  async function loadEarlier() {
    if (loading || earlier.hidden) return;
    loading = true;
    await history(path`&before=${oldest}`).then(prepend, (error) => showProblem(problem, error));
    loading = false;
  }

  /** @param {LogEvent[]} events */
  function take(events) {
    for (const event of events) writing.take(event);
    log.append(...transcript.entries(events));
    newest = events.findLast((event) => event.seq)?.seq ?? newest;
    if (log.childElementCount > LONGEST && isAtEnd() && !loading) open().catch(() => {});
    draw();
  }

  let following = new AbortController();
  async function open() {
    loading = true;
    const events = await history("").finally(() => (loading = false));
    following.abort();
    following = new AbortController();
    transcript = new Transcript();
    writing.clear();
    fill(log);
    fill(problem);
    prepend(events);
    newest = events.at(-1)?.seq ?? 0;
    const route = () => path`/events?agent=${name}&after=${newest}&deltas=true`;
    follow(route, AbortSignal.any([signal, following.signal]), { take, lost: () => writing.clear() });
    draw();
  }

  function draw() {
    const agent = current();
    const open = fleet.requests.filter((request) => request.agent === name);
    showRequests(open);
    log.classList.toggle("at-rest", agent.state !== "working");
    const now = isBusy(agent) && !open.length && gist(agent);
    refill(
      status,
      [agent.state, now],
      () => now && [icon(agent.state === "working" ? "working" : "waiting"), h("span", null, advice(now))],
    );
    const isBlank = newest > 0 && earlier.hidden && !log.childElementCount && !isBusy(agent);
    refill(
      blank,
      isBlank,
      () =>
        isBlank &&
        empty("inbox", "No messages yet", "Say what it should do. The work goes on when you close this page."),
    );
    // Only as far as has been shown, and only while someone could be looking at the end.
    if (agent.unread && !document.hidden && newest > marked && isAtEnd()) {
      marked = newest;
      post(path`/agents/${name}/read`, { through: newest }).catch(() => (marked = 0));
    }
  }

  reloadOn(
    signal,
    () => null,
    async () => newest || open().catch((error) => showProblem(problem, error)),
  );
  watch(signal, draw);
  scroller.addEventListener("scroll", () => current().unread && draw());
  document.addEventListener("visibilitychange", draw, { signal });
  return h(
    "div",
    "conversation",
    scroller,
    composer(current, signal, () => scroller.scrollTo(0, 0)),
  );
}

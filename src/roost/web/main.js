// Signs in, connects, and shows the view that the address names.

import { ApiError, signIn } from "./core/api.js";
import { fill } from "./core/dom.js";
import { connect, fleet, listen } from "./core/fleet.js";
import { onKey } from "./core/keys.js";
import { here } from "./core/places.js";
import { activityView } from "./views/activity.js";
import { agentView } from "./views/agent/page.js";
import { fleetView } from "./views/fleet.js";
import { inboxView } from "./views/inbox.js";
import { newAgentView } from "./views/new-agent.js";
import { applyTheme, gate, shell } from "./views/shell.js";

/** @type {Map<string, View>} */
const VIEWS = new Map(
  Object.entries({ fleet: fleetView, activity: activityView, agents: agentView, new: newAgentView }),
);

let visit = new AbortController();

async function start() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [page, code] = here().path;
  let refusal = "";
  if (page === "sign-in") {
    history.replaceState(null, "", "#/");
    await signIn(code ?? "").catch((/** @type {ApiError} */ error) => (refusal = error.message));
  }
  let entered = false;
  connect(signal);
  listen(signal, () => {
    if (fleet.link === "signed-out") {
      visit.abort();
      fill(
        document.body,
        gate("Sign in to Roost", refusal || "Run `roost web` in a terminal, and open the link that it prints."),
      );
    } else if (fleet.link === "lost" && !entered) {
      fill(
        document.body,
        gate("Connecting to Roost", "This page goes on as soon as it answers. `roost web` starts it."),
      );
    } else if (fleet.link === "live" && !entered) {
      entered = true;
      enter(signal);
    }
  });
}

/** @param {AbortSignal} signal */
function enter(signal) {
  const { element, show } = shell(signal);
  let view = new AbortController();
  function route() {
    view.abort();
    view = new AbortController();
    const place = here();
    show(place, (VIEWS.get(place.path[0]) ?? inboxView)(place, view.signal));
  }
  fill(document.body, element);
  signal.addEventListener("abort", () => view.abort());
  addEventListener("hashchange", route, { signal });
  route();
}

applyTheme();
addEventListener("keydown", onKey);
addEventListener("hashchange", () => here().path[0] === "sign-in" && start());
addEventListener("storage", () => (applyTheme(), visit.signal.aborted && start())); // another tab may have signed in
start();

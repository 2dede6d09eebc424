// Where the page is. That is kept after the #, so the server has one page to serve.

/** @returns {Place} */
export function here() {
  const [route, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: route.split("/"), query: new URLSearchParams(query) };
}

/** A name has nothing in it to escape. @param {string} name */
export const agentPlace = (name, tab = "") => `#/agents/${name}${tab && `/${tab}`}`;

/** Notes a filter in the address, without leaving the view. @param {Record<string, string>} values */
export function remember(values) {
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value));
  history.replaceState(null, "", `#/${here().path.join("/")}${query.size ? `?${query}` : ""}`);
}

/** What has been typed and not sent. It outlasts a reload, but not the tab. */
export const drafts = {
  /** @param {string} name @returns {any} */
  get: (name) => JSON.parse(sessionStorage.getItem(name) ?? "null"),
  /** @param {string} name @param {unknown} value */
  set(name, value) {
    try {
      if (value) sessionStorage.setItem(name, JSON.stringify(value));
      else sessionStorage.removeItem(name);
    } catch {
      // Storage is full. The text is still in its box.
    }
  },
};

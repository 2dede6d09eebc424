// Calls and streams. The cookie goes by itself; the page key is the other half of the token.

const KEY = "roost.page-key";
const SILENCE_MS = 40_000; // the supervisor sends something every 15 s

export class ApiError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** A path with each value escaped. @param {TemplateStringsArray} parts @param {(string | number)[]} values */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** @param {string} method @param {string} route @param {object} [body] @returns {Promise<any>} */
export async function call(method, route, body) {
  const headers = { "Roost-Page-Key": localStorage.getItem(KEY) ?? "", "Content-Type": "application/json" };
  let response, answer;
  try {
    response = await fetch(`/api${route}`, { method, headers, body: body && JSON.stringify(body), cache: "no-store" });
    answer = await response.json();
  } catch {
    const doubt = method === "GET" ? "" : ", so this may not have been done";
    throw new ApiError(
      "unreachable",
      `Roost did not answer${doubt}. Try again when it is back; \`roost up\` starts it.`,
    );
  }
  if (response.ok) return answer;
  throw new ApiError(answer.error?.code ?? "unreachable", answer.error?.message ?? `HTTP ${response.status}`);
}

/** @param {string} route */
export const get = (route) => call("GET", route);

/** @param {string} route @param {object} [body] */
export const post = (route, body = {}) => call("POST", route, body);

/** @param {string} code */
export async function signIn(code) {
  localStorage.setItem(KEY, (await post("/sign-in", { code })).page_key);
}

/** A WebSocket does not say why it was refused. A refusal of a key that another tab has since replaced does not count. */
export async function isSignedOut() {
  const key = localStorage.getItem(KEY);
  const refused = await get("/token").then(
    () => false,
    (error) => error.code === "unauthorized",
  );
  return refused && key === localStorage.getItem(KEY);
}

export async function signOut() {
  await post("/sign-out");
  localStorage.removeItem(KEY);
}

/** An idempotency key. */
export const newKey = () => `web-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;

/**
 * Keeps a WebSocket open until `signal` fires.
 * @param {() => string} route asked again for each attempt, so that it can go on from where it was
 * @param {AbortSignal} signal
 * @param {{ take(message: any): void, lost?(): void, pulses?: boolean }} listener
 * @returns {(message: object) => boolean} sends, if it is open
 */
export function follow(route, signal, { take, lost, pulses = true }) {
  /** @type {WebSocket | undefined} */
  let socket;
  let failures = 0;
  let timer = 0;

  function connect() {
    hangUp();
    const url = new URL(`/api${route()}`, location.href.replace(/^http/, "ws"));
    url.searchParams.set("page_key", localStorage.getItem(KEY) ?? "");
    socket = new WebSocket(url);
    socket.onclose = retry;
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if (message.error) return;
      failures = 0;
      expectPulse();
      take(message);
    };
    expectPulse();
  }

  function expectPulse() {
    clearTimeout(timer);
    if (pulses) timer = setTimeout(retry, SILENCE_MS);
  }

  function retry() {
    hangUp();
    timer = setTimeout(connect, Math.min(200 * 2 ** failures++, 2000));
    lost?.();
  }

  function hangUp() {
    clearTimeout(timer);
    if (!socket) return;
    socket.onclose = socket.onmessage = null;
    socket.close();
    socket = undefined;
  }

  if (!signal.aborted) connect();
  signal.addEventListener("abort", hangUp);
  document.addEventListener("visibilitychange", () => socket || document.hidden || connect(), { signal });
  return (message) => socket?.readyState === WebSocket.OPEN && (socket.send(JSON.stringify(message)), true);
}

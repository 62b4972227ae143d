// Calls to the API, and the token that they carry.

const TOKEN_KEY = "bidtally.token";
/** Longer than the server's own limits for a query or a change. */
const TIMEOUT_MS = 40_000;

/** A call that failed. `status` is 0 if no reply came. */
export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error @param {...number} statuses */
export function hasStatus(error, ...statuses) {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** Keeps it for this tab only. An empty one forgets it. @param {string} token */
export function setToken(token) {
  if (token) sessionStorage.setItem(TOKEN_KEY, token);
  else sessionStorage.removeItem(TOKEN_KEY);
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN_KEY) !== null;
}

/** An id as one step of a path. @param {string} id */
export function step(id) {
  // A browser resolves these however they are encoded, and would call another route.
  if (id === "." || id === "..") throw new Error(`A browser cannot put the id "${id}" in a URL.`);
  return encodeURIComponent(id);
}

/**
 * Paths are relative, so that the console also works under a proxy's prefix.
 * @param {string} method @param {string} path @param {unknown} [body]
 * @param {Record<string, string>} [conditions] Headers such as `If-Match`.
 * @param {AbortSignal} [cancel] Ends the call when its answer is no longer wanted.
 */
export async function call(method, path, body, conditions, cancel) {
  const headers = new Headers(conditions);
  const token = sessionStorage.getItem(TOKEN_KEY);
  if (token) headers.set("Authorization", `Bearer ${token}`);
  if (body !== undefined) headers.set("Content-Type", "application/json");
  const signal = AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(cancel ? [cancel] : [])]);
  const response = await fetch(`v1/${path}`, {
    method,
    headers,
    signal,
    body: JSON.stringify(body),
  }).catch(() => {
    throw new ApiError(0, "The server did not answer.");
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => null);
  throw new ApiError(response.status, failure?.error ?? `The server answered ${response.status}.`);
}

/** @param {string} path @param {Record<string, string>} [query] @returns {Promise<any>} */
export async function get(path, query) {
  const response = await call("GET", query ? `${path}?${new URLSearchParams(query)}` : path);
  return response.json();
}

/** Makes an account or a campaign, and never replaces one. @param {string} path @param {unknown} settings */
export async function create(path, settings) {
  try {
    await call("PUT", path, settings, { "If-None-Match": "*" });
  } catch (error) {
    // Another account's campaign gives a 409, but so does a ledger that is full.
    const isInUse = hasStatus(error, 409, 412) && (await get(path).catch(() => null));
    throw isInUse ? new Error("That id is already in use.") : error;
  }
}

// The public HTTP API, from wherever this file is mounted.

import { t } from "./host.js";
import { sentence } from "./words.js";

const root = new URL("..", import.meta.url);
const TIMEOUT = 30_000;
const EXACT_DIGITS = 15;

let skew = 0;

/** The time by the server's clock, which is the one that jobs' times come from. */
export const now = () => Date.now() + skew;

export const address = (path) => new URL(path, root).href;

export const newIdempotencyKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** A request failed. `status` is missing if no reply came, and `problem` is the service's problem document. */
export class ApiError extends Error {
  constructor(message, status, problem = {}) {
    super(message);
    Object.assign(this, { status, problem });
  }

  get signedOut() {
    return this.status === 401;
  }

  /** Whether the same request may succeed later. */
  get transient() {
    return !this.status || this.status === 429 || this.status >= 500;
  }
}

export class Api {
  #token;

  /** `token` is a function that gives the bearer token, or nothing to send the browser's cookies. */
  constructor(token) {
    this.#token = token;
  }

  async request(method, path, { body, headers = {} } = {}) {
    const token = await this.#token();
    if (token) headers = { ...headers, Authorization: `Bearer ${token}` };
    const credentials = token ? "same-origin" : "include";
    const options = { method, headers, body, credentials, redirect: "manual", signal: AbortSignal.timeout(TIMEOUT) };
    let reply, text;
    try {
      reply = await fetch(address(path), options);
      text = await reply.text();
    } catch {
      throw new ApiError(t("The service cannot be reached."));
    }
    // A host that wants its login again answers with a redirect to it.
    if (reply.status === 401 || reply.type === "opaqueredirect") throw new ApiError(t("You are not signed in."), 401);
    const ahead = Date.parse(reply.headers.get("Date")) - Date.now();
    skew = Math.abs(ahead) > 3000 ? ahead : 0; // The header has whole seconds only.
    const value = text && /json/.test(reply.headers.get("Content-Type")) ? parseJson(text) : null;
    if (reply.ok && (value || reply.status === 204 || method === "HEAD")) return value;
    if (!value?.title)
      throw new ApiError(t("The service gave an unexpected answer (HTTP {status}).", reply), reply.status);
    const advice = reply.headers.has("Retry-After") ? ` ${t("Try again in a moment.")}` : "";
    throw new ApiError(sentence(value.title) + advice, reply.status, value);
  }

  /** Send JSON text. A repeat with the same idempotency key gives the same job, so a lost reply cannot make two. */
  post(path, body, idempotencyKey) {
    const headers = { "Content-Type": "application/json" };
    if (idempotencyKey) headers["Idempotency-Key"] = idempotencyKey;
    return this.request("POST", path, { body, headers });
  }
}

export const jobPath = (id) => `v1/jobs/${encodeURIComponent(id)}`;

/** A number that has more digits than JavaScript can hold is read as text, so that it loses none. */
export function parseJson(text) {
  return JSON.parse(text, (_, value, context) => {
    const written = typeof value === "number" && context?.source;
    return written?.length > EXACT_DIGITS && written !== String(value) ? written : value;
  });
}

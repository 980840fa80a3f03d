// The public HTTP API, from wherever this file is mounted.

import { sentence } from "./words.js";

const root = new URL("..", import.meta.url);
const keyName = `exportjobs key ${root.pathname}`;
const PATIENCE = 30_000;

let skew = 0;
let unanswered = null;

export const key = {
  get: () => sessionStorage.getItem(keyName),
  set: (value) => sessionStorage.setItem(keyName, value),
  forget: () => sessionStorage.removeItem(keyName),
};

/** The time by the server's clock, which is the one that jobs' times come from. */
export const now = () => Date.now() + skew;

export class SignedOut extends Error {
  message = "You are not signed in.";
}

export async function request(method, path, { body, headers = {} } = {}) {
  if (key.get()) headers = { ...headers, Authorization: `Bearer ${key.get()}` };
  const options = { method, headers, body, redirect: "manual", signal: AbortSignal.timeout(PATIENCE) };
  let reply, text;
  try {
    reply = await fetch(new URL(path, root), options);
    text = await reply.text();
  } catch {
    throw new Error("The service cannot be reached.");
  }
  // A host that wants its login again answers with a redirect to it.
  if (reply.status === 401 || reply.type === "opaqueredirect") throw new SignedOut();
  const ahead = Date.parse(reply.headers.get("Date")) - Date.now();
  skew = Math.abs(ahead) > 3000 ? ahead : 0; // the header has whole seconds only
  const value = /json/.test(reply.headers.get("Content-Type")) ? JSON.parse(text, keepDigits) : null;
  if (reply.ok && (value || reply.status === 204)) return value;
  if (!value?.title) throw new Error(`The service did not answer as it should (HTTP ${reply.status}).`);
  throw new Error(sentence(value.title) + (reply.headers.has("Retry-After") ? " Try again in a moment." : ""));
}

/** Make a job. Until one is known to be made, the same request has the same key, so a lost reply cannot make two. */
export async function submit(path, fields = {}) {
  const body = JSON.stringify(fields);
  if (unanswered?.path !== path || unanswered.body !== body) {
    unanswered = { path, body, id: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  }
  const headers = { "Content-Type": "application/json", "Idempotency-Key": unanswered.id };
  const job = await request("POST", path, { body, headers });
  unanswered = null;
  return job;
}

function keepDigits(_, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;
}

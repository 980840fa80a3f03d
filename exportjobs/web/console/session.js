// The console's own connection to the API, with the key that was typed in.

import { Api, newIdempotencyKey } from "./api.js";
import { recall } from "./storage.js";

export const api = new Api(() => recall("key"));

let unanswered = null;

/** Make a job. Until one is known to be made, the same request has the same idempotency key. */
export async function submit(path, fields = {}) {
  const body = JSON.stringify(fields);
  if (unanswered?.path !== path || unanswered.body !== body) unanswered = { path, body, key: newIdempotencyKey() };
  const job = await api.post(path, body, unanswered.key);
  unanswered = null;
  return job;
}

// The facts that the console lists under a job's details.

import { allFilesOf } from "./download.js";
import { describeRequest } from "./request-words.js";
import { count, moment, phrase } from "./words.js";

/** Pairs of a term and its text. */
export function facts(job) {
  const { webhook } = job;
  const files = allFilesOf(job);
  return Object.entries({
    Job: job.id,
    [job.request ? "Dataset" : "Task"]: job.task,
    Request: describeRequest(job, 100).join("\n"),
    Schedule: job.schedule,
    Lane: job.lane,
    Attempts: String(job.attempt),
    "SHA-256": files.map(({ name, sha256 }) => (files.length > 1 ? `${name}: ${sha256}` : sha256)).join("\n"),
    "Kept until": files.length && moment(files[0].expires_at),
    "Next cursor": job.next_since,
    Value: JSON.stringify(job.value),
    "Error code": job.error_code,
    Webhook: webhook && !job.follow_ups && phrase(webhook.status, count(webhook.attempts, "attempt"), webhook.error),
  }).filter(([, text]) => text);
}

// What the console says about a job, beyond its progress.

import { filesOf } from "./download.js";
import { describeRequest } from "./request-words.js";
import { plainly, waitingFor } from "./status.js";
import { count, moment, phrase } from "./words.js";

const RETRYING = {
  true: "This may pass, so retrying can help.",
  false: "Retrying will not help until the cause is fixed.",
};

/** Why the job failed, and whether to try again. Only an admin is sent `error_detail`. */
export function failure({ status, error, error_detail, retryable, can_retry }, own) {
  if (!error) return "";
  const advice = status === "failed" && (can_retry || !own) && RETRYING[retryable];
  const reason = error
    .replace(/^where\.(.+?)\.[a-z_]+(\[\d+\])?(?=[ :])/, "a value in the filter on $1")
    .replace(/^params\./, "")
    .replace(
      /; the service's log has [a-z ]+$/,
      error_detail ? "" : ". Whoever runs this service can see why in its log",
    );
  return [[plainly(reason, true), advice].filter(Boolean).join(" "), error_detail].filter(Boolean).join("\n");
}

/** Why the job waits, who canceled it, or what became of its file. */
export function remark(job, own) {
  if (job.waiting_for) return waitingFor(job);
  if (job.file_erased) return "The job succeeded, and its file has since been erased.";
  const canceler = { owner: own ? "you" : "its owner", admin: "an admin", service: "the service" }[job.canceled_by];
  return canceler && `Canceled by ${canceler}.`;
}

/** Pairs of a term and its text. */
export function facts(job) {
  const { webhook } = job;
  const files = filesOf(job);
  return Object.entries({
    Job: job.id,
    [job.request ? "Dataset" : "Task"]: job.task,
    Request: describeRequest(job, 100).join("\n"),
    Schedule: job.schedule,
    Lane: job.lane,
    Attempts: String(job.attempt),
    "SHA-256": files.map(({ name, sha256 }) => (job.files ? `${name}: ${sha256}` : sha256)).join("\n"),
    "Kept until": files.length && moment(files[0].expires_at),
    "Next cursor": job.next_since,
    Value: JSON.stringify(job.value),
    "Error code": job.error_code,
    Webhook: webhook && phrase(webhook.status, count(webhook.attempts, "attempt"), webhook.error),
  }).filter(([, text]) => text);
}

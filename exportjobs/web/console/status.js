// How a job stands, in words. The console, the button and the job's page all take their words from here.

import { now } from "./api.js";
import { filesOf } from "./download.js";
import { speaksEnglish, t, tn } from "./host.js";
import { duration, moment, number, phrase, secondsBetween, sentence, size, sum } from "./words.js";

// Some of the service's messages end in advice for the API's callers. These pairs reword it for the console's form.
const ADVICE = [
  [/ Set "escape_formulas" to false[^.]*\./, " For the exact text, turn off “Escape formulas” under More options."],
  [/; choose another format, or set the option "truncate"/, ". Choose another format, or turn on “Truncate text”"],
  [/; narrow it, or set rows/, ". Add a filter or a row limit"],
];
const EMAIL_AFTER = 3; // seconds; nobody wants a mail about a job that ends while they watch
const SEE_THE_LOG = /; the service's log has [a-z ]+$/;

export const isStopping = (job) => job.cancel_requested && !job.finished_at;

export const isDelayed = (job) => job.status === "queued" && !job.attempt && new Date(job.run_at) > now();

/** A job stays in the store for a little while after its file has expired. */
export const hasExpired = (job) => new Date(filesOf(job)[0]?.expires_at) <= now();

export const offersEmail = (job) =>
  Boolean(job.can_notify && !job.notify && !isStopping(job) && secondsBetween(job.created_at, now()) >= EMAIL_AFTER);

export function statusWord(status) {
  const words = { queued: t("Queued"), running: t("Running"), succeeded: t("Done"), failed: t("Failed") };
  return words[status] ?? t("Canceled");
}

export function state(job) {
  if (isStopping(job)) return t("Canceling");
  if (job.file_erased) return t("Erased");
  if (hasExpired(job)) return t("Expired");
  return isDelayed(job) ? t("Scheduled") : statusWord(job.status);
}

export function progress(job) {
  const since = (time) => duration(Math.floor(secondsBetween(time, now())));
  const rows = job.rows_done !== undefined && tn("{count} row", "{count} rows", job.rows_done);
  const restarts = job.restarts && tn("started again once", "started again {count} times", job.restarts);
  if (isDelayed(job)) return t("Starts {time}", { time: moment(job.run_at) });
  if (job.status === "queued") {
    const waiting = job.attempt
      ? t("Waiting for attempt {number}", { number: job.attempt + 1 })
      : t("Waiting {duration}", { duration: since(job.run_at ?? job.created_at) });
    return phrase(waiting, restarts);
  }
  if (job.status === "running") {
    const percent = job.progress_percent && t("{percent}%", { percent: job.progress_percent });
    const attempt = job.attempt > 1 && t("attempt {number}", { number: job.attempt });
    return phrase(percent, rows, since(job.started_at), restarts || attempt);
  }
  const took = job.started_at && duration(secondsBetween(job.started_at, job.finished_at));
  if (job.status !== "succeeded") {
    return phrase(took ? t("Stopped after {duration}", { duration: took }) : t("Never started"), restarts);
  }
  const files = filesOf(job);
  const bytes = files.length && size(sum(files.map((file) => file.bytes)));
  return phrase(rows, job.files && tn("{count} part", "{count} parts", files.length), bytes, took, restarts);
}

export function showProgressBar(bar, job) {
  if (job.progress_percent) bar.value = job.progress_percent;
  else bar.removeAttribute("value");
}

/** Why the job waits, who canceled it, or what became of its file. `own` is whether the reader owns the job. */
export function remark(job, own) {
  if (!job.finished_at) {
    // The service gives its reason for a wait in English, and a visitor can do without it.
    const reason = job.waiting_for && speaksEnglish() && !isDelayed(job) && sentence(job.waiting_for);
    const email = job.notify && own && t("You will get an email when it is ready.");
    return [reason, email].filter(Boolean).join(" ");
  }
  if (hasExpired(job)) return t("The file has expired. Run the export again for a new one.");
  if (job.file_erased) {
    const owner = own ? t("You erased the file.") : "Its owner erased the file.";
    const by = { owner, admin: t("An admin erased the file.") }[job.erased_by];
    return by ?? t("The job succeeded, and its file has since been erased.");
  }
  const owner = own ? t("Canceled by you.") : "Canceled by its owner.";
  return { owner, admin: t("Canceled by an admin."), service: t("Canceled by the service.") }[job.canceled_by];
}

/** A sentence or two for each place that the job's file is sent to. */
export function deliveries(job) {
  return (job.deliveries ?? []).map(({ to, status, error }) => {
    const pending = job.finished_at
      ? t("Not yet delivered to {to}.", { to })
      : t("It will be delivered to {to}.", { to });
    const words = { delivered: t("Delivered to {to}.", { to }), failed: t("Could not be delivered to {to}.", { to }) };
    return [words[status] ?? pending, status !== "delivered" && error && sentence(error)].filter(Boolean).join(" ");
  });
}

/** Why the job failed, and whether to try again. Only an admin is sent `error_detail`. */
export function failure(job, own, hasForm) {
  const { status, error, error_code, error_detail, retryable, can_retry, retried_as } = job;
  if (!error) return "";
  const reason = error
    .replace(/^where\.(.+?)\.[a-z_]+(\[\d+\])?(?=[ :])/, "a value in the filter on $1")
    .replace(/^params\./, "")
    .replace(SEE_THE_LOG, "");
  const advice = {
    true: t("This may pass, so retrying can help."),
    false: t("Retrying will not help until the cause is fixed."),
  };
  const summary = !speaksEnglish() && summaryOf(error_code);
  const original = summary && !SEE_THE_LOG.test(error) && plainly(reason, hasForm);
  const sentences = [
    summary || plainly(reason, hasForm),
    SEE_THE_LOG.test(error) && !error_detail && t("Whoever runs this service can see why in its log."),
    status === "failed" && !retried_as && (can_retry || !own) && advice[retryable],
  ];
  return [sentences.filter(Boolean).join(" "), original, error_detail].filter(Boolean).join("\n");
}

/** The service words its errors in English, so a page in another language first sums up the common ones. */
function summaryOf(errorCode) {
  const [unexpected, interrupted] = [t("Something went wrong."), t("The export was interrupted.")];
  return {
    access_denied: t("You no longer have access to this export."),
    bad_response: t("The site did not answer with a file."),
    internal_error: unexpected,
    interrupted,
    source_error: unexpected,
    timeout: t("The export took too long."),
    too_many_rows: t("There are too many rows."),
    unavailable: interrupted,
    worker_lost: interrupted,
  }[errorCode];
}

/** One of the service's messages as a sentence. Where there is no form to change, its advice is left out. */
export function plainly(message, hasForm) {
  return sentence(ADVICE.reduce((text, [theirs, ours]) => text.replace(theirs, hasForm ? ours : ""), message));
}

export function warnings(job, hasForm) {
  const worthShowing = (job.warnings ?? []).filter(({ quiet }) => !quiet);
  return worthShowing.map(({ detail, count }) => `${plainly(detail, hasForm)} (×${number(count)})`);
}

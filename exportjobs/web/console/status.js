// How a job stands, in words.

import { now } from "./api.js";
import { filesOf } from "./download.js";
import { count, duration, moment, number, phrase, secondsBetween, sentence, size, sum } from "./words.js";

export const STATES = {
  queued: "Queued",
  running: "Running",
  succeeded: "Done",
  failed: "Failed",
  canceled: "Canceled",
};

// Some of the service's messages end in advice for the API's callers. Each has the same advice for the console's form.
const ADVICE = [
  [/ Set "escape_formulas" to false[^.]*\./, " For the exact text, turn off “Escape formulas” under More options."],
  [/; choose another format, or set the option "truncate"/, ". Choose another format, or turn on “Truncate text”"],
  [/; narrow it, or set rows/, ". Add a filter or a row limit"],
];

export const isStopping = (job) => job.cancel_requested && !job.finished_at;

export const isDelayed = (job) => job.status === "queued" && !job.attempt && new Date(job.run_at) > now();

export function state(job) {
  if (isStopping(job)) return "Canceling";
  if (job.file_erased) return "Erased";
  return isDelayed(job) ? "Scheduled" : STATES[job.status];
}

export function progress(job) {
  const since = (time) => duration(Math.floor(secondsBetween(time, now())));
  const rows = job.rows_done !== undefined && count(job.rows_done, "row");
  const restarts = job.restarts && `started again ${job.restarts === 1 ? "once" : `${number(job.restarts)} times`}`;
  if (isDelayed(job)) return `Starts ${moment(job.run_at)}`;
  if (job.status === "queued") {
    const waiting = job.attempt ? `for attempt ${job.attempt + 1}` : since(job.run_at ?? job.created_at);
    return phrase(`Waiting ${waiting}`, restarts);
  }
  if (job.status === "running") {
    const percent = job.progress_percent && `${job.progress_percent}%`;
    return phrase(percent, rows, since(job.started_at), restarts || (job.attempt > 1 && `attempt ${job.attempt}`));
  }
  const took = job.started_at && duration(secondsBetween(job.started_at, job.finished_at));
  if (job.status !== "succeeded") return phrase(took ? `Stopped after ${took}` : "Never started", restarts);
  const files = filesOf(job);
  const bytes = files.length && size(sum(files.map((file) => file.bytes)));
  return phrase(rows, job.files && count(files.length, "part"), bytes, took, restarts);
}

/** Why a queued job has not started. A delayed job's progress says that already. */
export const waitingFor = (job) => job.waiting_for && !isDelayed(job) && sentence(job.waiting_for);

export function showProgressBar(bar, job) {
  if (job.progress_percent) bar.value = job.progress_percent;
  else bar.removeAttribute("value");
}

/** One of the service's messages as a sentence. Where there is no form to change, its advice is left out. */
export function plainly(message, hasForm) {
  return sentence(ADVICE.reduce((text, [theirs, ours]) => text.replace(theirs, hasForm ? ours : ""), message));
}

export function warnings(job, hasForm) {
  const worthShowing = (job.warnings ?? []).filter(({ quiet }) => !quiet);
  return worthShowing.map(({ detail, count: times }) => `${plainly(detail, hasForm)} (×${number(times)})`);
}

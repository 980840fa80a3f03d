// One job in the list.

import { now, request, submit } from "./api.js";
import { act, announce, make, say } from "./dom.js";
import { count, duration, moment, number, phrase, secondsBetween, sentence, size } from "./words.js";

const STATES = { queued: "Queued", running: "Running", succeeded: "Done", failed: "Failed", canceled: "Canceled" };

export class JobRow {
  constructor(list) {
    this.list = list;
    this.name = make("h3");
    this.state = make("span", { className: "state" });
    this.origin = make("span", { className: "hint" });
    this.summary = make("summary", { className: "muted" });
    this.bar = make("progress", { max: 100, ariaLabel: "Progress" });
    this.error = make("p", { className: "note bad" });
    this.warnings = make("p", { className: "note warn" });
    this.refusal = make("p", { className: "note bad", role: "alert", hidden: true });
    this.facts = make("dl");
    this.download = make("a", { className: "button accent", download: "" }, "Download");
    this.cancel = this.#button("Cancel", (path) => request("DELETE", path).then(list.refresh));
    this.retry = this.#button("Retry", (path) => submit(`${path}/retry`).then(() => list.showNewest()));
    this.erase = this.#button("Erase file", async (path) => {
      if (confirm(`Erase ${this.job.file.name}? This cannot be undone.`)) {
        await request("DELETE", `${path}/file`).then(list.refresh);
      }
    });
    this.element = make(
      "li",
      { className: "job" },
      make("div", { className: "title" }, this.name, this.state, this.origin),
      make("div", { className: "actions" }, this.download, this.cancel, this.retry),
      make("details", {}, this.summary, this.facts, this.erase),
      this.bar,
      this.error,
      this.warnings,
      this.refusal,
    );
  }

  show(job, withOwner) {
    if (this.job && !this.job.finished_at && job.finished_at) announce(`${job.task}: ${STATES[job.status]}.`);
    const focused = this.element.contains(document.activeElement) && document.activeElement;
    const own = (job.owner ?? null) === this.list.me.owner;
    const stopping = job.cancel_requested && !job.finished_at;
    this.job = job;
    this.element.dataset.status = job.status;
    say(this.name, job.file?.name ?? job.task);
    say(this.state, stopping ? "Canceling" : STATES[job.status]);
    say(this.summary, phrase(...progress(job)));
    say(this.origin, phrase(moment(job.created_at), withOwner && job.owner));
    say(this.error, job.error && sentence(job.error));
    say(this.warnings, job.warnings?.map(warning).join("\n"));
    this.#showFacts(job);

    this.bar.hidden = job.status !== "running";
    if (job.progress_percent) this.bar.value = job.progress_percent;
    else this.bar.removeAttribute("value");

    if (job.result) this.download.href = job.result;
    this.download.hidden = this.erase.hidden = !job.result;
    this.cancel.hidden = stopping || Boolean(job.finished_at);
    this.retry.hidden = !own || !["failed", "canceled"].includes(job.status);
    if (focused?.hidden) this.summary.focus({ preventScroll: true });
  }

  #button(label, action) {
    const button = make("button", { type: "button" }, label);
    button.onclick = () => act(button, this.refusal, () => action(`v1/jobs/${this.job.id}`));
    return button;
  }

  #showFacts({ id, task, attempt, file, value, error_code, webhook }) {
    const facts = Object.entries({
      Job: id,
      Task: task,
      Attempts: String(attempt),
      "SHA-256": file?.sha256,
      "Kept until": file && moment(file.expires_at),
      Value: JSON.stringify(value),
      "Error code": error_code,
      Webhook: webhook && phrase(webhook.status, count(webhook.attempts, "attempt"), webhook.error),
    }).filter(([, fact]) => fact);
    if (this.facts.textContent !== facts.flat().join("")) {
      this.facts.replaceChildren(...facts.flatMap(([term, fact]) => [make("dt", {}, term), make("dd", {}, fact)]));
    }
  }
}

function progress(job) {
  const since = (time) => duration(Math.floor(secondsBetween(time, now())));
  const rows = job.rows_done !== undefined && count(job.rows_done, "row");
  if (job.status === "queued") {
    return [job.attempt ? `Waiting for attempt ${job.attempt + 1}` : `Waiting ${since(job.created_at)}`];
  }
  if (job.status === "running") {
    const percent = job.progress_percent && `${job.progress_percent}%`;
    return [percent, rows, since(job.started_at), job.attempt > 1 && `attempt ${job.attempt}`];
  }
  const took = job.started_at && duration(secondsBetween(job.started_at, job.finished_at));
  if (job.status !== "succeeded") return [took ? `Stopped after ${took}` : "Never started"];
  return [rows, job.file && size(job.file.bytes), took];
}

function warning({ detail, count: times }) {
  return `${sentence(detail)} (×${number(times)})`;
}

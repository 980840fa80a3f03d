// One job in the list.

import { act, announce, make, say } from "./dom.js";
import { api, submit } from "./session.js";
import { plainly, progress, showProgressBar, state, warnings } from "./status.js";
import { count, moment, phrase } from "./words.js";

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
    this.cancel = this.#button("Cancel", (path) => api.request("DELETE", path).then(list.refresh));
    this.retry = this.#button("Retry", (path) => submit(`${path}/retry`).then(() => list.showNewest()));
    this.erase = this.#button("Erase file", async (path) => {
      if (confirm(`Erase ${this.job.file.name}? This cannot be undone.`)) {
        await api.request("DELETE", `${path}/file`).then(list.refresh);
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
    if (this.job && !this.job.finished_at && job.finished_at) announce(`${job.task}: ${state(job)}.`);
    const focused = this.element.contains(document.activeElement) && document.activeElement;
    const own = (job.owner ?? null) === this.list.me.owner;
    const stopping = job.cancel_requested && !job.finished_at;
    this.job = job;
    this.element.dataset.status = job.status;
    say(this.name, job.file?.name ?? job.task);
    say(this.state, state(job));
    say(this.summary, progress(job));
    say(this.origin, phrase(moment(job.created_at), withOwner && job.owner));
    say(this.error, job.error && plainly(job.error, true));
    say(this.warnings, warnings(job, true).join("\n"));
    this.#showFacts(job);

    this.bar.hidden = job.status !== "running";
    showProgressBar(this.bar, job);

    if (job.result) this.download.href = job.result;
    this.download.hidden = this.erase.hidden = !job.result;
    this.cancel.hidden = stopping || Boolean(job.finished_at);
    this.retry.hidden = !own || !["failed", "canceled"].includes(job.status);
    if (focused?.hidden) this.summary.focus({ preventScroll: true });
  }

  #button(label, action) {
    const button = make("button", { type: "button" }, label);
    button.onclick = () => act(button, (error) => say(this.refusal, error?.message), () => action(`v1/jobs/${this.job.id}`));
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

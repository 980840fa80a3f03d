// One job in the list.

import { address, jobPath } from "./api.js";
import { act, announce, make, say } from "./dom.js";
import { download, downloadLink, filesOf } from "./download.js";
import { facts } from "./job-words.js";
import { Notice } from "./notice.js";
import { describeRequest } from "./request-words.js";
import { api, submit } from "./session.js";
import { failure, isStopping, progress, remark, showProgressBar, state, warnings } from "./status.js";
import { moment, phrase, size } from "./words.js";

export class JobRow {
  constructor(list) {
    this.list = list;
    this.name = make("h3");
    this.state = make("span", { className: "state" });
    this.origin = make("span", { className: "hint" });
    this.request = make("p", { className: "request" });
    this.summary = make("summary", { className: "muted" });
    this.bar = make("progress", { max: 100, ariaLabel: "Progress" });
    this.parts = make("div", { className: "parts", role: "group", ariaLabel: "Parts" });
    this.remark = make("p", { className: "hint" });
    this.error = make("p", { className: "note bad" });
    this.warnings = make("p", { className: "note warn" });
    this.notice = new Notice(make("p", { className: "note bad", role: "alert", hidden: true }));
    this.facts = make("dl");
    this.download = this.#link(0, { className: "button accent", textContent: "Download" });
    this.cancel = this.#button("Cancel", () => this.#cancel());
    this.retry = this.#button("Retry", () => this.#retry());
    this.erase = this.#button("Erase file", () => this.#erase());
    this.actions = make("div", { className: "actions" }, this.download, this.cancel, this.retry);
    this.element = make(
      "li",
      { className: "job" },
      make("div", { className: "title" }, this.name, this.state, this.origin),
      this.request,
      this.actions,
      make("details", {}, this.summary, this.facts, this.erase),
      ...[this.bar, this.parts, this.remark, this.error, this.warnings, this.notice.element],
    );
  }

  get own() {
    return (this.job.owner ?? null) === this.list.me.owner;
  }

  /** Which buttons the row has, and where on the screen. */
  get layout() {
    const shown = [...this.actions.children].map((action) => action.hidden);
    return `${Math.round(this.actions.getBoundingClientRect().top / 4)} ${shown}`;
  }

  show(job, withOwner) {
    if (this.job && !this.job.finished_at && job.finished_at) announce(`${job.task}: ${state(job)}.`);
    if (this.job?.status !== job.status) this.notice.show();
    const focused = this.element.contains(document.activeElement) && document.activeElement;
    this.job = job;
    this.notice.serviceAnswered();
    this.element.dataset.status = job.file_erased ? "erased" : job.status;
    say(this.name, job.file?.name ?? job.task);
    say(this.state, state(job));
    say(
      this.origin,
      phrase(moment(job.created_at), withOwner && job.owner, job.schedule && `schedule ${job.schedule}`),
    );
    say(this.request, phrase(...describeRequest(job, 4)));
    say(this.summary, progress(job));
    say(this.remark, remark(job, this.own));
    say(this.error, failure(job, this.own, true));
    say(this.warnings, warnings(job, true).join("\n"));
    this.bar.hidden = job.status !== "running";
    showProgressBar(this.bar, job);
    this.#showFacts();
    this.#showParts();

    if (job.result) this.download.href = address(job.result);
    this.download.hidden = !job.result;
    say(this.erase, filesOf(job).length && (job.files ? "Erase files" : "Erase file"));
    this.cancel.hidden = isStopping(job) || Boolean(job.finished_at);
    this.retry.hidden = !job.can_retry;
    if (focused?.hidden) this.summary.focus({ preventScroll: true });
  }

  get #whose() {
    const { task, owner } = this.job;
    return `This job, ${task}, ${owner ? `belongs to ${owner}` : "is not yours"}.`;
  }

  async #cancel() {
    const { id } = this.job;
    if (!this.own && !confirm(`${this.#whose} Cancel it?`)) return;
    await api.request("DELETE", jobPath(id));
    await this.list.refresh();
  }

  async #retry() {
    const job = await submit(`${jobPath(this.job.id)}/retry`);
    announce(`${job.task} has started again.`);
    (await this.list.reveal(job))?.summary.focus({ preventScroll: true });
  }

  async #erase() {
    const { id, file, task } = this.job;
    const question = `Erase ${file?.name ?? `every part of ${task}`}? This cannot be undone.`;
    if (!confirm(this.own ? question : `${this.#whose} ${question}`)) return;
    await api.request("DELETE", `${jobPath(id)}/file`);
    await this.list.refresh();
  }

  #button(label, action) {
    const button = make("button", { type: "button" }, label);
    button.onclick = () => act(button, this.notice.show, action);
    return button;
  }

  #link(index, properties) {
    return downloadLink(properties, (link) => act(link, this.notice.show, () => download(api, this.job.id, index)));
  }

  #showParts() {
    const parts = this.job.files?.filter((part) => part.result) ?? [];
    if (this.parts.children.length !== parts.length) {
      const texts = parts.map(({ name, bytes }) => `${name} (${size(bytes)})`);
      this.parts.replaceChildren(...texts.map((textContent, index) => this.#link(index, { textContent })));
    }
    parts.forEach((part, index) => (this.parts.children[index].href = address(part.result)));
    this.parts.hidden = !parts.length;
  }

  #showFacts() {
    const pairs = facts(this.job);
    if (this.facts.textContent !== pairs.flat().join("")) {
      this.facts.replaceChildren(...pairs.flatMap(([term, text]) => [make("dt", {}, term), make("dd", {}, text)]));
    }
  }
}

// One job in the list.

import { address, jobPath } from "./api.js";
import { act, announce, make, say, settle } from "./dom.js";
import { findDataset } from "./datasets.js";
import { download, downloadLink, filesOf } from "./download.js";
import { FollowUps } from "./follow-ups.js";
import { facts } from "./job-words.js";
import { Notice } from "./notice.js";
import { linkTo } from "./request-link.js";
import { describeRequest } from "./request-words.js";
import { api, submit } from "./session.js";
import {
  deliveries,
  failure,
  hasExpired,
  isStopping,
  offersEmail,
  progress,
  remark,
  showProgressBar,
  state,
  warnings,
} from "./status.js";
import { count, moment, phrase, size } from "./words.js";

const MOST_PARTS_UNFOLDED = 50;

export class JobRow {
  constructor(list) {
    this.list = list;
    this.name = make("h3");
    this.state = make("span", { className: "state" });
    this.origin = make("span", { className: "hint" });
    this.request = make("p", { className: "request" });
    this.progress = make("span");
    this.summary = make(
      "summary",
      { className: "muted" },
      this.progress,
      " ",
      make("span", { className: "more" }, "Details"),
    );
    this.bar = make("progress", { max: 100, ariaLabel: "Progress" });
    this.parts = make("div", { className: "parts", role: "group", ariaLabel: "Parts" });
    this.partsFold = make("details", {}, make("summary"), this.parts);
    this.keys = downloadLink({}, (link) => this.#download(link, this.job.keys.name));
    this.deliveries = make("p", { className: "hint lines" });
    this.followUps = new FollowUps((button, fields) => act(button, this.notice.show, () => this.#runFollowUp(fields)));
    this.remark = make("p", { className: "hint" });
    this.error = make("p", { className: "note bad" });
    this.warnings = make("p", { className: "note warn" });
    this.notice = new Notice(make("p", { className: "note bad", role: "alert", hidden: true }));
    this.facts = make("dl");
    this.download = downloadLink({ className: "button accent" }, (link) => this.#download(link, null));
    this.cancel = this.#button("Cancel", () => this.#cancel());
    this.retry = this.#button("Retry", () => this.#start(`${jobPath(this.job.id)}/retry`));
    this.actions = make("div", { className: "actions" }, this.download, this.cancel, this.retry);
    this.seeRetry = this.#button("See the retry", () => list.goTo(this.job.retried_as), "link");
    this.email = this.#button("Email me when it is ready", () => this.#change("POST", "/notify"), "link");
    this.again = this.#button("Run again", () => this.#start("v1/exports", this.#request), "link");
    this.copy = make("a", {}, "Edit a copy");
    this.erase = this.#button("Erase file", () => this.#erase(), "link bad");
    const others = [this.keys, this.seeRetry, this.email, this.again, this.copy, this.erase];
    this.others = make("div", { className: "others" }, ...others);
    this.element = make(
      "li",
      { className: "job" },
      make("div", { className: "title" }, this.name, this.state, this.origin),
      this.request,
      this.actions,
      make("details", { className: "facts" }, this.summary, this.facts),
      ...[this.bar, this.partsFold, this.remark, this.error, this.warnings, this.deliveries, this.followUps.element],
      ...[this.others, this.notice.element],
    );
  }

  get own() {
    return (this.job.owner ?? null) === this.list.me.owner;
  }

  /** Which buttons the row has, and where on the screen. */
  get layout() {
    const describe = (group) =>
      `${Math.round(group.getBoundingClientRect().top / 4)} ${[...group.children].map((action) => action.hidden)}`;
    return [this.actions, this.others].map(describe).join();
  }

  /** Keep the pointer off the buttons for a moment, since they have moved. */
  settle() {
    [this.actions, this.others, this.followUps.element].forEach(settle);
  }

  show(job, withOwner) {
    if (this.job && !this.job.finished_at && job.finished_at) announce(`${job.task}: ${state(job)}.`);
    if (this.job?.status !== job.status) this.notice.show();
    const focused = this.element.contains(document.activeElement) && document.activeElement;
    this.job = job;
    this.notice.serviceAnswered();
    this.element.dataset.status = job.file_erased || hasExpired(job) ? "erased" : job.status;
    say(this.name, job.file?.name ?? job.task);
    say(this.state, state(job));
    say(
      this.origin,
      phrase(moment(job.created_at), withOwner && job.owner, job.schedule && `schedule ${job.schedule}`),
    );
    say(this.request, phrase(...describeRequest(job, 4)));
    say(this.progress, progress(job));
    say(this.remark, remark(job, this.own));
    say(this.error, failure(job, this.own, true));
    say(this.warnings, warnings(job, true).join("\n"));
    // An admin's follow-ups include the deliveries.
    say(this.deliveries, !job.follow_ups && deliveries(job).join("\n"));
    this.followUps.show(job);
    this.bar.hidden = job.status !== "running";
    showProgressBar(this.bar, job);
    this.#showFacts();
    this.#showParts();
    this.#showActions();
    if (focused && (focused.hidden || !focused.isConnected)) this.summary.focus({ preventScroll: true });
  }

  #showActions() {
    const { job } = this;
    const link = !hasExpired(job) && (job.result ?? job.zip);
    const canRepeat = Boolean(job.finished_at && job.request && this.own && findDataset(job.task));
    if (link) this.download.href = address(link);
    say(this.download, link && (job.zip ? "Download all" : "Download"));
    if (job.keys?.result) this.keys.href = address(job.keys.result);
    say(this.keys, link && job.keys && "Download keys");
    this.cancel.hidden = isStopping(job) || Boolean(job.finished_at);
    this.retry.hidden = !job.can_retry || Boolean(job.retried_as);
    this.seeRetry.hidden = !job.retried_as;
    this.email.hidden = !offersEmail(job);
    this.again.hidden = !canRepeat || !this.retry.hidden;
    this.copy.hidden = !canRepeat;
    if (canRepeat) this.copy.href = linkTo(this.#request);
    say(this.erase, filesOf(job).length && !hasExpired(job) && (job.files ? "Erase files" : "Erase file"));
  }

  get #request() {
    return { dataset: this.job.task, ...this.job.request };
  }

  get #whose() {
    const { task, owner } = this.job;
    return `This job, ${task}, ${owner ? `belongs to ${owner}` : "is not yours"}.`;
  }

  async #cancel() {
    if (this.own || confirm(`${this.#whose} Cancel it?`)) await this.#change("DELETE", "");
  }

  async #erase() {
    const { file, task } = this.job;
    const question = `Erase ${file?.name ?? `every part of ${task}`}? This cannot be undone.`;
    if (confirm(this.own ? question : `${this.#whose} ${question}`)) await this.#change("DELETE", "/file");
  }

  async #runFollowUp(fields) {
    await api.post(`${jobPath(this.job.id)}/follow-ups/retry`, JSON.stringify(fields));
    await this.list.refresh();
  }

  async #change(method, subpath) {
    await api.request(method, jobPath(this.job.id) + subpath);
    await this.list.refresh();
  }

  async #start(path, fields) {
    const job = await submit(path, fields);
    announce(`${job.task} has started again.`);
    (await this.list.reveal(job))?.summary.focus({ preventScroll: true });
  }

  #button(label, action, className = "") {
    const button = make("button", { type: "button", className }, label);
    button.onclick = () => act(button, this.notice.show, action);
    return button;
  }

  #download(link, name) {
    act(link, this.notice.show, () => download(api, this.job.id, name));
  }

  #showParts() {
    const parts = (!hasExpired(this.job) && this.job.files?.filter((part) => part.result)) || [];
    if (this.parts.children.length !== parts.length) {
      const linkToPart = ({ name, bytes }) =>
        downloadLink({ textContent: `${name} (${size(bytes)})` }, (link) => this.#download(link, name));
      this.parts.replaceChildren(...parts.map(linkToPart));
      this.partsFold.open = parts.length <= MOST_PARTS_UNFOLDED;
      say(this.partsFold.firstChild, `${count(parts.length, "part")}, one by one`);
    }
    parts.forEach((part, index) => (this.parts.children[index].href = address(part.result)));
    this.partsFold.hidden = !parts.length;
  }

  #showFacts() {
    const pairs = facts(this.job);
    if (this.facts.textContent !== pairs.flat().join("")) {
      this.facts.replaceChildren(...pairs.flatMap(([term, text]) => [make("dt", {}, term), make("dd", {}, text)]));
    }
  }
}

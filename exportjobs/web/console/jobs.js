// The list of jobs. One request serves all that are on the page.

import { $, ignoreSecondClicks, settle } from "./dom.js";
import { JobRow } from "./job.js";
import { api } from "./session.js";
import { isDelayed } from "./status.js";
import { recall, remember } from "./storage.js";

const PAGE = 20;
const AIMING_TIME = 2000; // Rows do not come or go until the pointer has been still over the list for this long.

export class JobList {
  #rows = new Map();
  #trail = []; // the `next` links that led to this page
  #next = null;
  #aimingUntil = 0;

  constructor(refresh) {
    this.refresh = refresh;
    $("whose").onchange = $("status").onchange = () => this.#go([]);
    $("older").onclick = () => this.#next && this.#turnTo([...this.#trail, this.#next]);
    $("newer").onclick = () => this.#turnTo(this.#trail.slice(0, -1));
    ignoreSecondClicks($("jobs"));
    $("jobs").onpointermove = () => (this.#aimingUntil = Date.now() + AIMING_TIME);
    $("jobs").onpointerleave = () => (this.#aimingUntil = 0);
  }

  welcome(me) {
    const { whose = "", status = "", trail = [] } = recall("list") ?? {};
    this.me = me;
    this.#trail = trail;
    $("whose").hidden = !me.admin || me.owner === null;
    $("whose").value = me.owner === null ? "*" : me.admin ? whose : "";
    $("status").value = status;
  }

  /** Bring a job that was just made into view, and return its row. */
  async reveal(job) {
    $("status").value = "";
    await this.#go([]);
    const row = this.#rows.get(job.id);
    (row?.element ?? $("jobs-title")).scrollIntoView({ block: "nearest" });
    settle($("jobs"));
    return row;
  }

  /** Returns whether the page is likely to change soon. */
  async load(stillWanted) {
    const query = [
      ["limit", PAGE],
      ["owner", $("whose").value],
      ["status", $("status").value],
    ];
    const first = `v1/jobs?${new URLSearchParams(query.filter(([, value]) => value))}`;
    const { jobs, next } = await api.request("GET", this.#trail.at(-1) ?? first);
    if (!stillWanted()) return false;
    const isAiming = Date.now() < this.#aimingUntil;
    const latest = new Map(jobs.map((job) => [job.id, job]));
    this.#next = next;
    this.#showJobs(isAiming ? [...this.#rows].map(([id, row]) => latest.get(id) ?? row.job) : jobs);
    this.#showEnds();
    return isAiming || jobs.some((job) => !job.finished_at && !isDelayed(job));
  }

  /** Show each row again, as when the columns' labels have become known. */
  redraw() {
    this.#showJobs([...this.#rows.values()].map((row) => row.job));
  }

  #go(trail) {
    this.#trail = trail;
    this.#next = null;
    this.#aimingUntil = 0;
    remember("list", { whose: $("whose").value, status: $("status").value, trail });
    return this.refresh();
  }

  async #turnTo(trail) {
    await this.#go(trail);
    $("jobs-title").focus({ preventScroll: true });
    $("jobs-title").scrollIntoView({ block: "nearest" });
    settle($("exports"));
  }

  /** Rows are changed in place and never moved in the document, since either would take the focus from a button. */
  #showJobs(jobs) {
    const before = new Map([...this.#rows].map(([id, row]) => [id, row.layout]));
    const rows = new Map(jobs.map(({ id }) => [id, this.#rows.get(id) ?? new JobRow(this)]));
    for (const [id, row] of this.#rows) if (!rows.has(id)) row.element.remove();
    this.#rows = rows;
    jobs.forEach((job, index) => {
      const row = rows.get(job.id);
      row.show(job, $("whose").value === "*");
      if (!row.element.isConnected) $("jobs").insertBefore(row.element, $("jobs").children[index]);
    });
    const changed = [...rows].filter(([id, row]) => row.layout !== before.get(id));
    for (const [, row] of changed) settle(row.actions);
  }

  #showEnds() {
    const narrowed = $("status").value || this.#trail.length;
    const [title, advice] = $("no-jobs").children;
    $("no-jobs").hidden = this.#rows.size > 0;
    title.textContent = narrowed ? "No such jobs" : "No jobs yet";
    advice.textContent = narrowed ? "Other jobs may have another status." : "Start an export, and watch it run here.";
    $("newer").disabled = !this.#trail.length;
    $("older").disabled = !this.#next;
    $("pages").hidden = $("newer").disabled && $("older").disabled;
  }
}

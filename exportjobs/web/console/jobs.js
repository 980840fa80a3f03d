// The list of jobs. One request serves all that are on the page.

import { jobPath } from "./api.js";
import { $, ignoreSecondClicks, setText, settle } from "./dom.js";
import { JobRow } from "./job.js";
import { api } from "./session.js";
import { isDelayed } from "./status.js";
import { recall, remember } from "./storage.js";

const PAGE = 20;
const AIMING_TIME = 2000; // Rows do not come or go until the pointer has been still over the list for this long.

const JOB_LINK = "#/exports?job=";

/** A link to the list with only this job in it. */
export const jobLink = (id) => JOB_LINK + id;

export class JobList {
  #rows = new Map();
  #trail = []; // the `next` links that led to this page, or the path of a job that is shown alone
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
    const { whose = "*", status = "", trail = [] } = recall("list") ?? {};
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

  /** Move to another job's row. If that is not on this page, the list shows that job alone. */
  async goTo(id) {
    if (!this.#rows.has(id)) {
      this.#singleOut(id);
      await this.refresh();
    }
    this.#rows.get(id)?.summary.focus();
    settle($("jobs"));
  }

  /** Returns whether the page is likely to change soon. */
  async load(mayShow) {
    if (location.hash.startsWith(JOB_LINK)) {
      this.#singleOut(location.hash.slice(JOB_LINK.length));
      history.replaceState(null, "", "#/exports");
    }
    const query = [
      ["limit", PAGE],
      ["owner", $("whose").value],
      ["status", $("status").value],
    ];
    const first = `v1/jobs?${new URLSearchParams(query.filter(([, value]) => value))}`;
    const { jobs, next } = await (this.#isAlone
      ? loadOne(this.#trail[0])
      : api.request("GET", this.#trail.at(-1) ?? first));
    if (!(await mayShow())) return false;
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

  get #isAlone() {
    return this.#trail.length === 1 && this.#trail[0].startsWith(jobPath(""));
  }

  #singleOut(id) {
    $("status").value = "";
    this.#setTrail([jobPath(id)]);
  }

  #go(trail) {
    this.#setTrail(trail);
    return this.refresh();
  }

  #setTrail(trail) {
    this.#trail = trail;
    this.#next = null;
    this.#aimingUntil = 0;
    remember("list", { whose: $("whose").value, status: $("status").value, trail });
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
    for (const [, row] of changed) row.settle();
  }

  #showEnds() {
    const [title, advice] = $("no-jobs").children;
    [title.textContent, advice.textContent] = this.#whyEmpty;
    $("no-jobs").hidden = this.#rows.size > 0;
    setText($("newer"), this.#isAlone ? "Show all jobs" : "Newer");
    $("newer").disabled = !this.#trail.length;
    $("older").disabled = !this.#next;
    $("older").hidden = this.#isAlone;
    $("pages").hidden = $("newer").disabled && $("older").disabled;
  }

  get #whyEmpty() {
    if (this.#isAlone) return ["This job has expired", "Jobs are kept only for a while."];
    if (this.#trail.length)
      return ["No older jobs", "The jobs that were here have expired or changed. Newer ones may remain."];
    if ($("status").value) return ["No jobs with this status", "Choose “Any status” to see the others."];
    if (!$("whose").hidden && !$("whose").value)
      return ["You have no jobs of your own", "Choose “Everyone’s” to see the others."];
    return ["No jobs yet", "Start an export, and watch it run here."];
  }
}

/** One job, as a page of the list. */
async function loadOne(path) {
  try {
    return { jobs: [await api.request("GET", path)] };
  } catch (error) {
    if (error.status === 404) return { jobs: [] };
    throw error;
  }
}

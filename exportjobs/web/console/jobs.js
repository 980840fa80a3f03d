// The list of jobs. One request serves all that are on the page.

import { $ } from "./dom.js";
import { JobRow } from "./job.js";
import { api } from "./session.js";

const PAGE = 20;

export class JobList {
  #rows = new Map();
  #trail = []; // the `next` links that led to this page
  #next = null;

  constructor(refresh) {
    this.refresh = refresh;
    $("whose").onchange = $("status").onchange = () => this.#go([]);
    $("older").onclick = () => this.#next && this.#go([...this.#trail, this.#next]);
    $("newer").onclick = () => this.#go(this.#trail.slice(0, -1));
  }

  welcome(me) {
    this.me = me;
    $("whose").hidden = !me.admin || me.owner === null;
    $("whose").value = me.owner === null ? "*" : "";
  }

  /** Go to where a job that was just made is to be seen. */
  showNewest() {
    $("status").value = "";
    return this.#go([]);
  }

  /** Returns whether any job on the page is unfinished. */
  async load(stillWanted) {
    const query = [
      ["limit", PAGE],
      ["owner", $("whose").value],
      ["status", $("status").value],
    ];
    const first = `v1/jobs?${new URLSearchParams(query.filter(([, value]) => value))}`;
    const { jobs, next } = await api.request("GET", this.#trail.at(-1) ?? first);
    if (stillWanted()) {
      this.#next = next;
      this.#showJobs(jobs);
      this.#showEnds(jobs.length);
    }
    return jobs.some((job) => !job.finished_at);
  }

  #go(trail) {
    this.#trail = trail;
    this.#next = null;
    return this.refresh();
  }

  /** Rows are changed in place and never moved, since either would take the focus from a button. */
  #showJobs(jobs) {
    const rows = new Map(jobs.map(({ id }) => [id, this.#rows.get(id) ?? new JobRow(this)]));
    for (const [id, row] of this.#rows) if (!rows.has(id)) row.element.remove();
    this.#rows = rows;
    jobs.forEach((job, index) => {
      const row = rows.get(job.id);
      row.show(job, $("whose").value === "*");
      if (!row.element.isConnected) $("jobs").insertBefore(row.element, $("jobs").children[index]);
    });
  }

  #showEnds(shown) {
    const narrowed = $("status").value || this.#trail.length;
    const [title, advice] = $("no-jobs").children;
    $("no-jobs").hidden = shown > 0;
    title.textContent = narrowed ? "No such jobs" : "No jobs yet";
    advice.textContent = narrowed ? "Other jobs may have another status." : "Start an export, and watch it run here.";
    $("newer").disabled = !this.#trail.length;
    $("older").disabled = !this.#next;
    $("pages").hidden = $("newer").disabled && $("older").disabled;
  }
}

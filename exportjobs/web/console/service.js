// The admin's view of the whole service.

import { $, make } from "./dom.js";
import { followUpName, followUpState } from "./follow-ups.js";
import { jobLink } from "./jobs.js";
import { plot } from "./plot.js";
import { api } from "./session.js";
import { plainly, statusWord } from "./status.js";
import { count, duration, moment, number, phrase, secondsBetween, sum } from "./words.js";

const OVERDUE = 60; // seconds
const ENDINGS = ["succeeded", "failed", "canceled"];

export async function showService(mayShow) {
  const service = await api.request("GET", "v1/service");
  if (!(await mayShow())) return;
  const { activity, processes, lanes, schedules, failing_follow_ups: failing, now } = service;
  const threads = sum(processes.filter((process) => !process.stopping).map((process) => process.threads));
  const room = service.queue_size - service.queued + service.queued_by_schedules;
  const ended = Object.fromEntries(ENDINGS.map((name) => [name, sum(activity.map((minute) => minute[name]))]));

  $("figures").replaceChildren(
    figure("Running", number(service.running), `on ${count(threads, "thread")}`),
    figure("Queued", number(service.queued), room > 0 ? `room for ${number(room)} more` : "the queue is full"),
    figure("Longest wait", duration(service.oldest_wait_seconds), "in the queue now"),
    figure("Done", number(ended.succeeded), `in an hour; ${number(ended.failed)} failed`),
  );
  plot($("throughput"), service, number, (minute) => ENDINGS.map((name) => [name, minute[name]]));
  plot($("waiting"), service, duration, (minute) => [["waited", minute.wait_seconds ?? 0]]);
  $("no-workers").hidden = threads > 0;
  $("lanes").closest("section").hidden = !lanes.length;
  $("schedules").closest("section").hidden = !schedules.length;
  showTable(
    $("processes"),
    processes.map((process) => processRow(process, now)),
  );
  $("follow-ups").closest("section").hidden = !failing.length;
  showTable($("follow-ups"), failing.map(followUpRow));
  showTable($("lanes"), lanes.map(laneRow));
  showTable(
    $("schedules"),
    schedules.map((schedule) => scheduleRow(schedule, now)),
  );
}

function figure(name, value, note) {
  return make("div", {}, make("dt", {}, name), make("dd", {}, value), make("dd", { className: "hint" }, note));
}

function processRow({ host, pid, threads, running, stuck, stopping, started_at }, now) {
  const work = phrase(
    threads ? `${running} of ${threads} busy` : !stuck && "Web only",
    stuck && `${count(stuck, "thread")} stuck`,
    stopping && "stopping",
  );
  return [host, String(pid), work, duration(Math.floor(secondsBetween(started_at, now)))];
}

function laneRow({ name, limit, running }) {
  return [name, phrase(`${number(running)} of ${number(limit)}`, running >= limit && "full")];
}

const seeJob = (id) => (id ? make("a", { href: jobLink(id) }, "See the job") : "");

function followUpRow(followUp) {
  const job = make("span", {}, followUp.owner ? `${followUp.owner}\n` : "", seeJob(followUp.job_id));
  return [`${followUpName(followUp)}\n${followUpState(followUp)}`, job, plainly(followUp.error ?? "", false)];
}

function scheduleRow(schedule, now) {
  const { name, cron, timezone, task, next_run, last_run, last_status, last_success, skipped, error } = schedule;
  const { failing, items, failing_items: failingItems, untaken } = schedule;
  const outcome = last_run ? phrase(statusWord(last_status), moment(last_run)) : "None yet";
  const trouble = (text, job) => make("div", { className: "bad" }, `${text} `, seeJob(job));
  const troubles = [
    failing && trouble(`Failing. ${plainly(error ?? "", false)}`, items === 1 && last_status === "failed" && schedule.last_job),
    ...failingItems.map((item) => trouble(`${item.owner ?? "No owner"}: ${plainly(item.error, false)}`, item.job)),
  ];
  const notes = [
    ["failed", "canceled"].includes(last_status) && `Last success: ${last_success ? moment(last_success) : "never"}.`,
    skipped && `${count(skipped, "run")} skipped in all.`,
    untaken && `Its cursor waits: nobody has taken the file of ${count(untaken, "run")}.`,
  ];
  return [
    `${name}\n${phrase(task, items > 1 && count(items, "item"))}`,
    `${cron}\n${timezone}`,
    make("span", {}, `${outcome}\n`, ...troubles.filter(Boolean), notes.filter(Boolean).join("\n")),
    phrase(moment(next_run), secondsBetween(next_run, now) > OVERDUE && "overdue"),
  ];
}

function showTable(body, rows) {
  const made = rows.map((cells) => make("tr", {}, ...cells.map((content) => make("td", {}, content))));
  // A table that has not changed is left alone, so that a link in it keeps the keyboard's focus.
  const isSame =
    made.length === body.children.length && made.every((row, index) => row.isEqualNode(body.children[index]));
  if (!isSame) body.replaceChildren(...made);
}

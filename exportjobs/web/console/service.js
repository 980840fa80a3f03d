// The admin's view of the whole service.

import { $, make } from "./dom.js";
import { plot } from "./plot.js";
import { api } from "./session.js";
import { plainly, statusWord } from "./status.js";
import { count, duration, moment, number, phrase, secondsBetween, sum } from "./words.js";

const OVERDUE = 60; // seconds
const ENDINGS = ["succeeded", "failed", "canceled"];

export async function showService(stillWanted) {
  const service = await api.request("GET", "v1/service");
  if (!stillWanted()) return;
  const { activity, processes, lanes, schedules, now } = service;
  const threads = sum(processes.filter((process) => !process.stopping).map((process) => process.threads));
  const room = service.queue_size - service.queued;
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

function scheduleRow(
  { name, cron, timezone, task, next_run, last_run, last_status, last_success, skipped, error },
  now,
) {
  const outcome = last_run ? phrase(statusWord(last_status), moment(last_run)) : "None yet";
  const notes = [
    error && `Its latest run could not start. ${plainly(error, true)}`,
    ["failed", "canceled"].includes(last_status) && `Last success: ${last_success ? moment(last_success) : "never"}.`,
    skipped && `${count(skipped, "run")} skipped in all.`,
  ];
  return [
    `${name}\n${task}`,
    `${cron}\n${timezone}`,
    [outcome, ...notes].filter(Boolean).join("\n"),
    phrase(moment(next_run), secondsBetween(next_run, now) > OVERDUE && "overdue"),
  ];
}

function showTable(body, rows) {
  body.replaceChildren(...rows.map((cells) => make("tr", {}, ...cells.map((text) => make("td", {}, text)))));
}

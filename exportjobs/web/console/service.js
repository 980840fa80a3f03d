// The admin's view of the whole service.

import { $, make } from "./dom.js";
import { api } from "./session.js";
import { count, duration, moment, number, phrase, secondsBetween, sum } from "./words.js";

const MINUTES = 60;
const ENDINGS = ["succeeded", "failed", "canceled"];

export async function showService(stillWanted) {
  const service = await api.request("GET", "v1/service");
  if (!stillWanted()) return;
  const { activity, processes, now } = service;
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
  $("processes").replaceChildren(...processes.map((process) => processRow(process, now)));
}

function figure(name, value, note) {
  return make("div", {}, make("dt", {}, name), make("dd", {}, value), make("dd", { className: "hint" }, note));
}

function processRow({ host, pid, threads, running, stopping, started_at }, now) {
  const work = phrase(threads ? `${running} of ${threads} busy` : "Web only", stopping && "stopping");
  const cells = [host, String(pid), work, duration(Math.floor(secondsBetween(started_at, now)))];
  return make("tr", {}, ...cells.map((text) => make("td", {}, text)));
}

/** Draw a stacked bar for each minute of the last hour. `partsOf` gives a minute's [name, value] pairs. */
function plot(element, { activity, now }, word, partsOf) {
  const total = (minute) => sum(partsOf(minute).map(([, value]) => value));
  const most = Math.max(0, ...activity.map(total));
  const bars = activity.map((minute) => {
    const parts = partsOf(minute).filter(([, value]) => value);
    const title = phrase(moment(minute.start), ...parts.map(([name, value]) => `${name} ${word(value)}`));
    const bar = make("div", { title }, ...parts.map(([name, value]) => segment(name, value / most)));
    bar.style.gridColumn = Math.max(MINUTES - Math.floor(secondsBetween(minute.start, now) / 60), 1);
    return bar;
  });
  const scale = most ? `Peak ${word(most)}` : "Nothing in the last hour";
  element.ariaLabel = scale;
  element.replaceChildren(
    make("span", { className: "scale" }, scale),
    make("div", { className: "bars" }, ...bars),
    make("div", { className: "axis" }, ...["1 h ago", "30 min", "now"].map((text) => make("span", {}, text))),
  );
}

function segment(name, share) {
  const element = make("div", { className: name });
  element.style.height = `${share * 100}%`;
  return element;
}

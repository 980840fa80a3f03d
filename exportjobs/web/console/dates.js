// Dates and times are typed into plain text boxes. A browser's own date field does not tell a page what is in it while
// that is half typed or impossible, so it could be neither kept nor told apart from a blank.

import { make } from "./dom.js";

const DATE = /^([0-9]+)-([0-9]{1,2})-([0-9]{1,2})$/;
const TIME = /^([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(\.[0-9]+)?)? ?(Z|[+-][0-9]{2}(?::?[0-9]{2})?)?$/i;
const DATE_AND_TIME = /^([^T\s]*)(?:(?:T|\s+)(.*))?$/s;

export const isTimestamp = (type) => ["datetime", "timestamp", "timestamptz"].includes(type);

export const hasDate = (type) => type === "date" || isTimestamp(type);

export const placeholderFor = (type) =>
  isTimestamp(type) ? "YYYY-MM-DD or YYYY-MM-DD HH:MM" : { date: "YYYY-MM-DD", time: "HH:MM" }[type];

/** The text in ISO 8601, or undefined if the type is no date or time. `question` throws with the words it is given. */
export function readMoment(text, type, question) {
  if (type === "time") return readTime(text, () => question("is not a time. Write it as in 15:30."));
  if (type === "date") return readDate(text, question);
  if (!isTimestamp(type)) return undefined;
  const [, date, time] = text.match(DATE_AND_TIME);
  const day = readDate(date, question);
  const noTime = () => question("has a time that is incomplete or does not exist. Write it as in 2026-01-31 15:30.");
  return time === undefined ? day : `${day}T${readTime(time, noTime)}`;
}

function readDate(text, question) {
  const [, year, month, day] = text.match(DATE) ?? question("is not a date. Write it as in 2026-01-31.");
  if (!/^[1-9][0-9]{3}$/.test(year)) question("does not start with a whole year. Write it as in 2026-01-31.");
  const date = new Date(Date.UTC(year, month - 1, day));
  if (date.getUTCMonth() !== month - 1) question("is a date that does not exist.");
  return date.toISOString().slice(0, 10);
}

function readTime(text, question) {
  const [, hour, minute, second, fraction = "", offset = ""] = text.match(TIME) ?? question();
  if (hour > 23 || minute > 59 || second > 59) question();
  return `${hour.padStart(2, "0")}:${minute}${second ? `:${second}` : ""}${fraction}${offset.toUpperCase()}`;
}

/** A button that opens the browser's calendar. The day that is picked replaces the date in `box`, and keeps its time. */
export function calendarFor(box) {
  const picker = make("input", { type: "date", max: "9999-12-31", tabIndex: -1, ariaHidden: "true" });
  const button = make("button", { type: "button", ariaLabel: "Open calendar" });
  const parts = () => box.value.trim().match(DATE_AND_TIME).slice(1);
  button.onclick = () => {
    [picker.value] = parts();
    picker.showPicker();
  };
  picker.oninput = (event) => {
    event.stopPropagation();
    box.value = picker.value && [picker.value, parts()[1]].filter(Boolean).join(" ");
    box.dispatchEvent(new Event("input", { bubbles: true }));
  };
  return make("span", { className: "calendar" }, picker, button);
}

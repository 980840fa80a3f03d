// Numbers, sizes and times, as people read them.

import { locale, t, tn } from "./host.js";

export const number = (value) => BigInt(value).toLocaleString(locale());

/** For the console's own words, which are not translated. */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const sum = (values) => values.reduce((total, value) => total + value, 0);

export const phrase = (...parts) => parts.filter(Boolean).join(" · ");

/** The API words its errors as clauses. One that starts with a field's name, such as `params.since`, keeps its case. */
export function sentence(text) {
  return text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/[^.!?]$/, "$&.");
}

export function size(bytes) {
  if (bytes < 1000) return tn("{count} byte", "{count} bytes", bytes);
  const units = [t("kB"), t("MB"), t("GB"), t("TB")];
  let [amount, unit] = [bytes / 1000, 0];
  for (; amount >= 999.5 && unit < units.length - 1; unit++) amount /= 1000;
  return `${amount.toLocaleString(locale(), { maximumSignificantDigits: 3 })} ${units[unit]}`;
}

export function duration(seconds) {
  if (seconds <= 0) return t("{count} s", { count: 0 });
  if (seconds < 0.9995) return t("{count} ms", { count: Math.max(Math.round(seconds * 1000), 1) });
  if (seconds < 10) return t("{count} s", { count: seconds.toLocaleString(locale(), { maximumFractionDigits: 1 }) });
  const whole = Math.round(seconds);
  const parts = [
    [whole / 86400, t("{count} d")],
    [(whole / 3600) % 24, t("{count} h")],
    [(whole / 60) % 60, t("{count} min")],
    [whole % 60, t("{count} s")],
  ];
  const first = parts.findIndex(([amount]) => amount >= 1);
  const shown = parts.slice(first, first + 2).filter(([amount]) => amount >= 1);
  return shown.map(([amount, unit]) => unit.replace("{count}", Math.floor(amount))).join(" ");
}

export const secondsBetween = (from, to) => (new Date(to) - new Date(from)) / 1000;

/** A time, with its date unless that is today. */
export function moment(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(locale(), { dateStyle: today ? undefined : "medium", timeStyle: "short" });
}

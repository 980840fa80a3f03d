// Numbers, sizes and times, as people read them.

export const number = (value) => BigInt(value).toLocaleString();

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const sum = (values) => values.reduce((total, value) => total + value, 0);

export const phrase = (...parts) => parts.filter(Boolean).join(" · ");

/** The API words its errors as clauses. One that starts with a field's name, such as `params.since`, keeps its case. */
export function sentence(text) {
  return text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/[^.!?]$/, "$&.");
}

export function size(bytes) {
  const units = ["bytes", "kB", "MB", "GB", "TB"];
  let unit = 0;
  for (; bytes >= 999.5 && unit < units.length - 1; unit++) bytes /= 1000;
  return `${bytes.toLocaleString(undefined, { maximumSignificantDigits: 3 })} ${units[unit]}`;
}

export function duration(seconds) {
  if (seconds <= 0) return "0 s";
  if (seconds < 0.9995) return `${Math.max(Math.round(seconds * 1000), 1)} ms`;
  if (seconds < 10) return `${seconds.toLocaleString(undefined, { maximumFractionDigits: 1 })} s`;
  const whole = Math.round(seconds);
  const parts = [
    [whole / 86400, "d"],
    [(whole / 3600) % 24, "h"],
    [(whole / 60) % 60, "min"],
    [whole % 60, "s"],
  ];
  const first = parts.findIndex(([amount]) => amount >= 1);
  const shown = parts.slice(first, first + 2).filter(([amount]) => amount >= 1);
  return shown.map(([amount, unit]) => `${Math.floor(amount)} ${unit}`).join(" ");
}

export const secondsBetween = (from, to) => (new Date(to) - new Date(from)) / 1000;

/** A time, with its date unless that is today. */
export function moment(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, { dateStyle: today ? undefined : "medium", timeStyle: "short" });
}

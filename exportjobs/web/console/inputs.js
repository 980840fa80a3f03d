// The input for a param's or a column's type. What is typed is sent as text, which the server converts exactly.

import { make } from "./dom.js";

const WHOLE = { pattern: "\\s*[+\\-]?[0-9]+\\s*", title: "A whole number, with no separators" };
const NUMBER = {
  pattern: "\\s*[+\\-]?([0-9]+\\.?[0-9]*|\\.[0-9]+)([eE][+\\-]?[0-9]+)?\\s*",
  title: "A number such as 1234.5, with no other separators",
};
const DATE = { type: "date", max: "9999-12-31" };
const MOMENT = { type: "datetime-local", max: "9999-12-31T23:59:59", step: "any" };
const PROPERTIES = {
  int: WHOLE,
  integer: WHOLE,
  float: NUMBER,
  decimal: NUMBER,
  date: DATE,
  time: { type: "time", step: "any" },
  datetime: MOMENT,
  timestamp: MOMENT,
  timestamptz: MOMENT,
};

export const options = (names) => names.map((name) => new Option(name, name));

export function inputFor(type, properties) {
  // Not commas, since a value may hold one. A column pasted from a spreadsheet has this form too.
  if (type?.startsWith("list"))
    return make("textarea", { rows: 3, placeholder: "One value on each line", ...properties });
  if (type?.startsWith("bool")) return make("select", properties, ...options(["", "true", "false"]));
  return make("input", { spellcheck: false, autocomplete: "off", ...PROPERTIES[type], ...properties });
}

export function valueOf(input) {
  return input.type === "textarea" ? input.value.split("\n").filter((line) => line.trim()) : input.value;
}

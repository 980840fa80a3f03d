// What a job asked for, in the form's words.

import { labelOf } from "./columns.js";
import { findDataset } from "./datasets.js";
import { testWords, testsIn } from "./filter.js";
import { STANDARD, localeName, valueAt } from "./settings.js";
import { asTyped } from "./typed.js";
import { count, number } from "./words.js";

const FORMATS = { csv: "CSV", xlsx: "Excel", parquet: "Parquet", jsonl: "JSON Lines" };
const DELIMITERS = { ";": "semicolons", "\t": "tabs", "|": "bars" };
const SETTINGS = {
  rows: (rows) => `at most ${count(rows, "row")}`,
  compression: (name) => name,
  part_mb: (size) => `parts of ${size} MB`,
  "options.timezone": (zone) => zone !== "UTC" && `times in ${zone}`,
  "options.locale": (tag) => `for ${localeName(tag)}`,
  "options.delimiter": (mark) => `separated by ${DELIMITERS[mark] ?? `“${mark}”`}`,
  "options.escape_formulas": () => "formulas not escaped",
  "options.bom": () => "byte order mark",
  "options.truncate": () => "long text truncated",
};

/** A list of phrases. Each list of columns or values in them is cut after `most` items. */
export function describeRequest({ task, request }, most) {
  if (!request) return [];
  const dataset = findDataset(task);
  const columns = new Map(dataset?.columns?.map((column) => [column.name, column]));
  const label = (name) => labelOf(columns.get(name) ?? { name });
  const list = (items, word) => {
    const rest = items.length > most ? ` and ${number(items.length - most)} more` : "";
    return items.slice(0, most).map(word).join(", ") + rest;
  };
  const values = (value) => list([value].flat(), (each) => (String(each).includes(",") ? `"${each}"` : asTyped(each)));
  const filters = testsIn(request.where).map(({ column, test, value = [] }) =>
    `${label(column)} ${testWords(columns.get(column)?.type)[test] ?? test} ${values(value)}`.trim(),
  );
  const whole = dataset?.members ? `Bundle of ${list(dataset.members, String)}` : "All columns";
  const settings = Object.entries(SETTINGS).map(([path, words]) => {
    const value = valueAt(request, path) ?? STANDARD[path];
    return value !== STANDARD[path] && words(value);
  });
  return [
    ...Object.entries(request.params ?? {}).map(([name, value]) => `${name}: ${values(value ?? "none")}`),
    ...filters,
    request.since && "changes since an earlier export",
    request.columns ? `Columns: ${list(request.columns, label)}` : whole,
    FORMATS[request.format ?? STANDARD.format] ?? request.format,
    ...settings,
  ].filter(Boolean);
}

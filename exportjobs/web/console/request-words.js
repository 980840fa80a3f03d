// What a job asked for, in the form's words.

import { labelOf } from "./columns.js";
import { findDataset } from "./datasets.js";
import { testWords, testsIn } from "./filter.js";
import { SETTINGS, describeSettings, formatName } from "./setting-words.js";
import { sortsIn } from "./sorts.js";
import { asTyped } from "./typed.js";
import { number } from "./words.js";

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
  const values = (value) => list([value].flat(), asTyped);
  const filters = testsIn(request.where).map(({ column, test, value = [], orNull }) => {
    const words = [label(column), testWords(columns.get(column)?.type)[test] ?? test, values(value)];
    return [...words, orNull && "or has no value"].filter(Boolean).join(" ");
  });
  const sorts = sortsIn(request.order_by);
  const sortWords = ({ column, direction }) => `${label(column)}${direction === "desc" ? " descending" : ""}`;
  const whole = dataset?.members ? `Bundle of ${list(dataset.members, String)}` : "All columns";
  return [
    ...Object.entries(request.params ?? {}).map(([name, value]) => `${name}: ${values(value ?? "none")}`),
    ...filters,
    request.since && "changes since an earlier export",
    request.with_keys && "with keys",
    sorts.length && `sorted by ${list(sorts, sortWords)}`,
    request.columns ? `Columns: ${list(request.columns, label)}` : whole,
    formatName(request.format ?? SETTINGS.format.standard),
    ...describeSettings(request),
  ].filter(Boolean);
}

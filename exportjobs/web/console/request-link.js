// Links that open the form with a request filled in. The request is in the fragment, which a browser sends to no server.

import { parseJson } from "./api.js";
import { filterDrafts } from "./filters.js";
import { SETTINGS, valueAt } from "./setting-words.js";
import { sortsIn } from "./sorts.js";
import { asTyped } from "./typed.js";

const PREFIX = "#/exports?request=";
const FIELDS = ["dataset", "params", "columns", "where", "order_by", "options"];
const IN_ANY_CASE = ["format", "compression", "options.dialect", "options.line_end"]; // as the API takes them

const asChoice = (text) => text.trim().toLowerCase().replace(/^none$/, "");

export const linkTo = (request) => PREFIX + encodeURIComponent(JSON.stringify(request));

/** The JSON in the page's address, or null. It leaves the address, so that a reload does not undo later edits. */
export function takeLinkedRequest() {
  const { hash } = location;
  if (!hash.startsWith(PREFIX)) return null;
  history.replaceState(null, "", "#/exports");
  return hash.slice(PREFIX.length);
}

export const parseRequest = (linked) => parseJson(decodeURIComponent(linked));

/** What the form should hold for a request. As in the API, a field that is left out takes the dataset's default. */
export function draftOf(request) {
  const { params, columns, where, order_by } = request;
  // A null turns a default off, except that there is always a format.
  const given = Object.entries(SETTINGS).flatMap(([path, { standard }]) => {
    const value = valueAt(request, path);
    if (value === undefined || (value === null && path === "format")) return [];
    if (typeof standard === "boolean") return [[path, Boolean(value ?? standard)]];
    const text = String(value ?? standard);
    return [[path, IN_ANY_CASE.includes(path) ? asChoice(text) : text]];
  });
  return {
    params: Object.entries(params ?? {}).map(([name, value]) => [name, asTyped(value ?? [])]),
    columns: columns && columns.map(String),
    filters: where === undefined ? undefined : filterDrafts(where),
    sorts: order_by === undefined ? undefined : sortsIn(order_by),
    settings: Object.fromEntries(given),
  };
}

/** The parts of a request that the form has no place for, or cannot hold as they are. */
export function partsLeftOut(request, dataset) {
  const hasLineBreak = (value) => /[\r\n]/.test([value].flat().join(""));
  const params = new Map(dataset.params.map((param) => [param.name, param]));
  const options = Object.keys(request.options ?? {}).map((name) => `options.${name}`);
  const fields = Object.keys(request).filter((name) => !FIELDS.includes(name) && request[name] !== null);
  // A blank param takes its default, so a blank cannot stand for a null or an empty list unless the default is that too.
  const isBlank = (value) => !asTyped(value ?? []);
  const isLost = ([name, value]) =>
    !params.has(name) || hasLineBreak(value) || (isBlank(value) && !isBlank(params.get(name).default));
  const isUnknown = (name) => dataset.columns?.every((column) => column.name !== name);
  return [
    ...[...fields, ...options].filter((path) => !Object.hasOwn(SETTINGS, path)),
    ...Object.entries(request.params ?? {}).flatMap((pair) => (isLost(pair) ? `the param ${pair[0]}` : [])),
    ...(request.columns ?? []).filter(isUnknown).map((name) => `the column ${name}`),
    ...Object.entries(request.where ?? {}).flatMap(([name, tests]) =>
      Object.values(tests).some(hasLineBreak) ? `the line break in the filter on ${name}` : [],
    ),
  ];
}

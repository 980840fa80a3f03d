// The request's settings for the file, by their paths. `standard` is what the service does when neither the request nor
// the dataset says, and `words` describes any other value.

import { $ } from "./dom.js";
import { count } from "./words.js";

const LOADERS = { postgres: "PostgreSQL’s COPY", mysql: "MySQL’s LOAD DATA" };
const DELIMITERS = { ",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars" };

/** The server writes a radio button for each format into the page, with its label and its facts as data attributes. */
export const formatButton = (format) => [...$("export").elements.format].find(({ value }) => value === format);
export const formatName = (format) => formatButton(format)?.parentElement.textContent ?? format;

export const SETTINGS = {
  format: { standard: "csv", words: () => "" },
  rows: { standard: "", words: (rows) => `at most ${/^\d+$/.test(rows) ? count(Number(rows), "row") : rows}` },
  compression: { standard: "", words: (name) => name },
  part_mb: { standard: "", words: (size) => `parts of ${size} MB` },
  "options.timezone": { standard: "", words: (zone) => zone !== "UTC" && `times in ${zone}` },
  "options.locale": { standard: "", words: (tag) => `for ${localeName(tag)}` },
  "options.delimiter": { standard: "", words: (mark) => `separated by ${DELIMITERS[mark] ?? `“${mark}”`}` },
  "options.dialect": { standard: "", words: (name) => `for ${LOADERS[name] ?? name}` },
  "options.encoding": { standard: "utf-8", words: (name) => `in ${name}` },
  "options.line_end": { standard: "lf", words: (name) => `${name.toUpperCase()} line ends` },
  "options.header": { standard: true, words: () => "no header row" },
  "options.escape_formulas": { standard: true, words: () => "formulas not escaped" },
  "options.bom": { standard: false, words: () => "byte order mark" },
  "options.truncate": { standard: false, words: () => "long text truncated" },
};

export const valueAt = (request, path) => path.split(".").reduce((value, key) => value?.[key], request);

/** The words for each setting of a request that is not the standard one. */
export function describeSettings(request, paths = Object.keys(SETTINGS)) {
  const described = paths.map((path) => {
    const { standard, words } = SETTINGS[path];
    const value = valueAt(request, path) ?? standard;
    return value !== standard && words(value);
  });
  return described.filter(Boolean);
}

export function localeName(tag) {
  try {
    return new Intl.DisplayNames("en", { type: "language", languageDisplay: "standard" }).of(tag);
  } catch {
    return tag;
  }
}

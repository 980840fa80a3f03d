// The request's settings for the file, by their paths. `standard` is what the service does when neither the request nor
// the dataset says, and `words` describes any other value.

import { count } from "./words.js";

const FORMATS = { csv: "CSV", xlsx: "Excel", parquet: "Parquet", jsonl: "JSON Lines" };
const LOADERS = { postgres: "PostgreSQL’s COPY", mysql: "MySQL’s LOAD DATA" };
const DELIMITERS = { ",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars" };

export const formatName = (format) => FORMATS[format] ?? format;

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

// The form's settings for the file: its format, limit and options. Each control's name is its path in the request.

import { $, say } from "./dom.js";
import { options } from "./inputs.js";
import { readCount } from "./typed.js";
import { count } from "./words.js";

/** What the service does when neither the request nor the dataset says. */
export const STANDARD = {
  format: "csv",
  compression: "",
  rows: "",
  part_mb: "",
  "options.timezone": "",
  "options.locale": "",
  "options.delimiter": ",",
  "options.escape_formulas": true,
  "options.bom": false,
  "options.truncate": false,
};
const LOCALES = "en-US en-GB de-DE de-CH es-ES fr-FR it-IT nl-NL pl-PL pt-BR sv-SE".split(" ");

export const valueAt = (request, path) => path.split(".").reduce((value, key) => value?.[key], request);

export function localeName(tag) {
  try {
    return new Intl.DisplayNames("en", { type: "language", languageDisplay: "standard" }).of(tag);
  } catch {
    return tag;
  }
}

const control = (path) => $("export").elements[path];
const isShown = (path) => !control(path).closest?.("[data-for]")?.hidden;

export class Settings {
  #dataset;
  draft = {}; // What the user has set. It holds for every dataset, and the rest follows each dataset's defaults.

  constructor() {
    $("zones").append(...options(["UTC", ...Intl.supportedValuesOf("timeZone")]));
    const locales = new Set([...navigator.languages.filter((tag) => tag.includes("-")), ...LOCALES]);
    control("options.locale").append(...[...locales].map((tag) => new Option(localeName(tag), tag)));
    $("settings").oninput = ({ target: { name } }) => (this.draft[name] = this.#value(name));
  }

  show(dataset) {
    this.#dataset = dataset;
    for (const path of Object.keys(STANDARD)) {
      const [element, value] = [control(path), this.draft[path] ?? this.#default(path)];
      if (element.options && ![...element.options].some((option) => option.value === value)) {
        element.append(new Option(path === "options.locale" ? localeName(value) : value, value));
      }
      element[element.type === "checkbox" ? "checked" : "value"] = value;
    }
    control("options.timezone").placeholder = this.#default("options.timezone") || "UTC";
    const limit = dataset.max_rows && count(dataset.max_rows, "row");
    say($("max-rows"), limit && `This dataset allows at most ${limit}. An export that finds more fails.`);
  }

  get zone() {
    return this.#value("options.timezone").trim() || control("options.timezone").placeholder;
  }

  get fields() {
    return Object.keys(STANDARD).map((path) => [path, path === "format" ? control(path)[0] : control(path)]);
  }

  /** Show only the settings that can have an effect. The lists hold columns' types, which are undefined if unknown. */
  update(exportedTypes, filteredTypes) {
    const format = this.#value("format");
    const mayBeZoned = (type) => !type || type === "timestamptz";
    const facts = {
      [format]: true,
      compressible: ["csv", "jsonl"].includes(format) && !this.#dataset.members,
      divisible: !this.#dataset.members,
      "plain-csv": format === "csv" && !this.#value("options.locale"), // A locale has its own delimiter and mark.
      zoned: filteredTypes.some(mayBeZoned) || (format !== "parquet" && exportedTypes.some(mayBeZoned)),
    };
    for (const field of $("settings").querySelectorAll("[data-for]")) field.hidden = !facts[field.dataset.for];
    $("more").hidden = !$("more").querySelector("[data-for]:not([hidden])");
  }

  /** A null turns a dataset's default off. An option is sent only if it differs from its default. */
  read() {
    const changed = Object.keys(STANDARD)
      .filter((path) => path.startsWith("options.") && isShown(path))
      .map((path) => [
        path,
        path === "options.timezone" ? this.#value(path).trim() || this.#default(path) : this.#value(path),
      ])
      .filter(([path, value]) => value !== this.#default(path));
    const partSize = isShown("part_mb") ? readCount(control("part_mb")) : null;
    return {
      format: this.#value("format"),
      compression: (isShown("compression") && this.#value("compression")) || null,
      rows: readCount(control("rows"), this.#dataset.max_rows),
      part_mb: partSize ?? (this.#default("part_mb") ? null : undefined),
      options: Object.fromEntries(changed.map(([path, value]) => [path.split(".")[1], value])),
    };
  }

  #value(path) {
    return control(path).type === "checkbox" ? control(path).checked : control(path).value;
  }

  #default(path) {
    const value = valueAt(this.#dataset.defaults, path) ?? STANDARD[path];
    return typeof value === "number" ? String(value) : value;
  }
}

// The form's settings for the file: its format, limit and options. Each control's name is its path in the request.

import { $, say, setText } from "./dom.js";
import { Doubt, collect, quote } from "./field-errors.js";
import { options } from "./inputs.js";
import { SETTINGS, describeSettings, formatButton, localeName, valueAt } from "./setting-words.js";
import { readCount } from "./typed.js";
import { count, phrase } from "./words.js";

const PATHS = Object.keys(SETTINGS);
const LOCALES = "en-US en-GB de-DE de-CH es-ES fr-FR it-IT nl-NL pl-PL pt-BR sv-SE".split(" ");
// A database reads its dialect back exactly only with these values, so a dialect hides their controls and sets them.
const WITH_DIALECT = {
  "options.locale": "",
  "options.encoding": "utf-8",
  "options.escape_formulas": false,
  "options.bom": false,
};

const control = (path) => $("export").elements[path];
const isShown = (path) => !control(path).closest?.("[data-for]")?.hidden;
const foldedPaths = () => PATHS.filter((path) => control(path).closest?.("#more"));

export class Settings {
  #dataset;
  draft = {}; // What the user has set. It holds for every dataset, and the rest follows each dataset's defaults.

  constructor() {
    $("zones").append(...options(["UTC", ...Intl.supportedValuesOf("timeZone")]));
    const locales = new Set([...navigator.languages.flatMap(withCountry), ...LOCALES]);
    control("options.locale").append(...[...locales].map(localeOption));
    $("settings").oninput = ({ target: { name } }) => {
      if (name) this.draft[name] = this.#value(name);
      this.#showUnset();
    };
    $("reset-options").onclick = () => {
      for (const path of foldedPaths()) delete this.draft[path];
      $("more").querySelector("summary").focus();
      $("settings").dispatchEvent(new Event("input", { bubbles: true }));
    };
  }

  show(dataset) {
    this.#dataset = dataset;
    for (const path of PATHS) this.#setValue(path, this.draft[path] ?? this.#default(path));
    control("options.timezone").placeholder = this.#default("options.timezone") || "UTC";
    // A request can replace a dataset's own delimiter, but cannot unset it.
    const delimiter = control("options.delimiter");
    delimiter.options[0].disabled = Boolean(this.#default(delimiter.name));
    delimiter.value ||= this.#default(delimiter.name);
    const limit = dataset.max_rows && count(dataset.max_rows, "row");
    say($("max-rows"), limit && `This dataset allows at most ${limit}. An export that finds more fails.`);
  }

  get zone() {
    return this.#value("options.timezone").trim() || control("options.timezone").placeholder;
  }

  get fields() {
    return PATHS.map((path) => [path, path === "format" ? control(path)[0] : control(path)]);
  }

  /** Show only the settings that can have an effect. The lists hold columns' types, which are undefined if unknown. */
  update(exportedTypes, filteredTypes) {
    const format = this.#value("format");
    const traits = formatButton(format)?.dataset ?? {};
    const mayBeZoned = (type) => !type || type === "timestamptz";
    const facts = {
      [format]: true,
      noDialect: format === "csv" && !this.#hasDialect,
      compressible: "compressible" in traits && !this.#dataset.members,
      divisible: !this.#dataset.members,
      zoned: filteredTypes.some(mayBeZoned) || (!("typed" in traits) && exportedTypes.some(mayBeZoned)),
    };
    for (const field of $("settings").querySelectorAll("[data-for]")) field.hidden = !facts[field.dataset.for];
    const folded = foldedPaths().filter(isShown);
    const inForce = { part_mb: this.#inForce("part_mb"), options: this.#options(folded) };
    $("more").hidden = !folded.length;
    setText($("more-summary"), phrase(...describeSettings(inForce, folded)));
    $("reset-options").hidden = folded.every((path) => this.#inForce(path) === this.#default(path));
  }

  /** A null turns a dataset's default off. An option is sent only if it differs from its default. */
  read(errors) {
    const applies = (path) => isShown(path) || this.#isSetByDialect(path);
    // An encoding's name may imply a byte order mark, so the request then says outright what the form shows.
    const isInDoubt = (path) => path === "options.bom" && this.#inForce("options.encoding") !== "utf-8";
    const differs = (path) => this.#inForce(path) !== this.#default(path) || isInDoubt(path);
    const changed = PATHS.filter((path) => applies(path) && differs(path));
    const partSize = isShown("part_mb") ? collect(errors, () => readCount(control("part_mb"))) : null;
    if (changed.includes("options.timezone") && !isKnownZone(this.zone)) {
      const message = `There is no time zone ${quote(this.zone)}. Choose one from the list.`;
      errors.push(new Doubt(control("options.timezone"), message));
    }
    return {
      format: this.#value("format"),
      compression: (isShown("compression") && this.#value("compression")) || null,
      rows: collect(errors, () => readCount(control("rows"), this.#dataset.max_rows)),
      part_mb: partSize ?? (this.#default("part_mb") ? null : undefined),
      options: this.#options(changed),
    };
  }

  #options(paths) {
    const ofOptions = paths.filter((path) => path.startsWith("options."));
    return Object.fromEntries(ofOptions.map((path) => [path.split(".")[1], this.#inForce(path)]));
  }

  /** A setting that the user has not set shows its default, which may follow from another setting. */
  #showUnset() {
    for (const path of PATHS.filter((each) => !(each in this.draft))) this.#setValue(path, this.#default(path));
  }

  #setValue(path, value) {
    const element = control(path);
    if (element.options && ![...element.options].some((option) => option.value === value)) {
      element.append(path === "options.locale" ? localeOption(value) : new Option(value, value));
    }
    element[element.type === "checkbox" ? "checked" : "value"] = value;
  }

  #value(path) {
    return control(path).type === "checkbox" ? control(path).checked : control(path).value;
  }

  get #hasDialect() {
    return this.#value("format") === "csv" && Boolean(this.#value("options.dialect"));
  }

  #isSetByDialect(path) {
    return this.#hasDialect && path in WITH_DIALECT;
  }

  #inForce(path) {
    if (this.#isSetByDialect(path)) return WITH_DIALECT[path];
    return path === "options.timezone" ? this.#value(path).trim() || this.#default(path) : this.#value(path);
  }

  #default(path) {
    const value = valueAt(this.#dataset.defaults, path) ?? this.#standard(path);
    return typeof value === "number" ? String(value) : value;
  }

  /** What the service does when neither the request nor the dataset says. */
  #standard(path) {
    if (this.#isSetByDialect(path)) return WITH_DIALECT[path];
    if (path !== "options.bom") return SETTINGS[path].standard;
    const encoding = this.#value("options.encoding");
    return /^utf.?(16|8.?sig)$/i.test(encoding) || (/^utf/i.test(encoding) && Boolean(this.#value("options.locale")));
  }
}

const localeOption = (tag) => new Option(`For a spreadsheet in ${localeName(tag)}`, tag);

/** A browser may name only a language, such as `fr`. The service wants a country too. */
function withCountry(tag) {
  try {
    const { language, region } = new Intl.Locale(tag).maximize();
    return region ? `${language}-${region}` : [];
  } catch {
    return [];
  }
}

function isKnownZone(timeZone) {
  try {
    return Boolean(new Intl.DateTimeFormat("en", { timeZone }));
  } catch {
    return false;
  }
}

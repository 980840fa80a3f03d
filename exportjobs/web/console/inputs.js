// The input for a value of a param's or a column's type.

import { make } from "./dom.js";
import { FieldError, lines, readValue } from "./typed.js";

const DATE = { type: "date", max: "9999-12-31" };
const TIME = { type: "time", step: "any" };
const SPACES = 'Spaces at the ends are ignored. To match them, put the value in quotes, as in "FR ".';

export const options = (names) => names.map((name) => new Option(name, name));

export const isTimestamp = (type) => ["datetime", "timestamp", "timestamptz"].includes(type);

export class ValueInput {
  #type;
  #many;
  #controls;

  /** Text that the type's own picker cannot hold is shown in a plain box, so that nothing typed is ever lost. */
  constructor(type, many, label, text = "") {
    this.#type = type;
    this.#many = many;
    const picker = many ? null : pickerFor(type, text);
    this.fits = Boolean(picker) || !pickerFor(type, "");
    this.#controls = picker ?? [textBox(text, many)];
    [this.control] = this.#controls;
    this.#controls.forEach((control, index) => (control.ariaLabel = index ? `${label}: time, optional` : label));
    const hint = make("p", { className: "hint", hidden: true }, SPACES);
    this.element = make("div", { className: "value" }, ...this.#controls, hint);
    // Once shown, the hint stays. Otherwise it would come and go with each word that is typed.
    const showHint = () => (hint.hidden &&= lines(this.text).every((line) => line === line.trim()));
    if (["str", "text", undefined].includes(type)) this.control.oninput = showHint;
  }

  get text() {
    return this.#controls.flatMap((control) => control.value || []).join("T");
  }

  /** The value or the list of values, or undefined if there is none. */
  read() {
    for (const control of this.#controls.filter(({ validity }) => validity.badInput || validity.rangeOverflow)) {
      throw new FieldError(control, `This ${control.type} is incomplete, or does not exist.`);
    }
    if (this.text && !this.control.value) throw new FieldError(this.control, "Enter the date too.");
    const values = lines(this.text).map((line) => readValue(line, this.#type, this.control));
    if (!this.#many && values.length > 1) throw new FieldError(this.control, "This takes only one value.");
    return this.#many && values.length ? values : values[0];
  }
}

/** The controls of a type that is picked and not typed, or null if there are none or they cannot hold the text. */
function pickerFor(type, text) {
  let controls;
  if (type?.startsWith("bool")) controls = [make("select", {}, ...options(["", "true", "false"]))];
  else if (isTimestamp(type)) controls = [make("input", DATE), make("input", TIME)];
  else if (type === "date" || type === "time") controls = [make("input", type === "date" ? DATE : TIME)];
  else return null;
  const parts = text.split("T");
  controls.forEach((control, index) => (control.value = parts[index] ?? ""));
  return parts.every((part, index) => controls[index]?.value === part) ? controls : null;
}

function textBox(value, many) {
  const properties = { spellcheck: false, autocapitalize: "off", value };
  if (!many && !value.includes("\n")) return make("input", properties);
  return make("textarea", { rows: 3, placeholder: "One value on each line", ...properties });
}

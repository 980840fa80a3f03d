// The input for a value, or a list of values, of a param's or a column's type.

import { calendarFor, hasDate, placeholderFor } from "./dates.js";
import { make, say } from "./dom.js";
import { Doubt, FieldError, quote } from "./field-errors.js";
import { SEPARATOR, isQuoted, lines, readValue } from "./typed.js";
import { count } from "./words.js";

const BOOLEANS = ["", "true", "false"];
const UUID = /^([0-9a-f]-?){32}$/i;
const SPACES = 'Spaces at the ends are ignored. To match them, put the value in quotes, as in "FR ".';

export const options = (names) => names.map((name) => new Option(name, name));

export const isText = (type) => ["str", "text", undefined].includes(type);

const looksLikeSeveral = (line) => SEPARATOR.test(line) && !isQuoted(line.trim());

export class ValueInput {
  #type;
  #many;
  #spaces = make("p", { className: "hint", hidden: true }, SPACES);
  #tally = make("p", { className: "hint", hidden: true });
  #split = make("button", { type: "button", className: "link", hidden: true }, "Split into several values");

  /** A text box holds the text as it is, whether or not that suits the type, so nothing typed is ever lost. */
  constructor(type, many, label, text = "") {
    this.#type = type;
    this.#many = many;
    this.control = type?.startsWith("bool") && !many ? booleanChoice(text) : textBox(type, text, many);
    this.control.ariaLabel = label;
    const calendar = hasDate(type) && this.control.type === "text" ? [calendarFor(this.control)] : [];
    const notes = [this.#spaces, this.#tally, this.#split];
    this.element = make("div", { className: "value" }, this.control, ...calendar, ...notes);
    this.control.oninput = () => this.#showNotes();
    this.#split.onclick = () => this.#splitLines();
    this.#showNotes();
  }

  get text() {
    return this.control.value;
  }

  /** The value or the list of values, or undefined if there is none. */
  read() {
    const typed = lines(this.text);
    if (!this.#many && typed.length > 1) throw new FieldError(this.control, "This takes only one value.");
    // Whoever has typed several lines knows that a line is a value.
    if (this.#many && typed.length === 1 && isText(this.#type) && looksLikeSeveral(typed[0])) {
      const advice = "Put each value on a line of its own. If it is one value, put it in double quotes.";
      throw new FieldError(this.control, `${quote(typed[0].trim())} could be one value or several. ${advice}`);
    }
    const values = typed.map((line) => readValue(line, this.#type, this.control));
    return this.#many && values.length ? values : values[0];
  }

  /** An error for a value that the service will probably refuse, or undefined. */
  get doubt() {
    const odd = /^uuid$/i.test(this.#type) && lines(this.text).find((line) => !UUID.test(line.trim()));
    return odd ? new Doubt(this.control, `${quote(odd.trim())} must be a UUID.`) : undefined;
  }

  #showNotes() {
    const typed = lines(this.text);
    // Once shown, this hint stays. Otherwise it would come and go with each word that is typed.
    if (isText(this.#type) && typed.some((line) => line !== line.trim())) this.#spaces.hidden = false;
    if (!this.#many) return;
    const joined = typed.length > 1 && isText(this.#type) && typed.find(looksLikeSeveral);
    const warning = joined ? ` ${quote(joined.trim())} is one of them.` : "";
    say(this.#tally, typed.length > 1 && `${count(typed.length, "value")}.${warning}`);
    // In a number, a comma may as well be a decimal mark or group the digits.
    this.#split.hidden = !typed.some(looksLikeSeveral) || /^(int|float|decimal)/.test(this.#type);
  }

  #splitLines() {
    const values = lines(this.text).flatMap((line) => (looksLikeSeveral(line) ? line.split(SEPARATOR) : line));
    this.control.value = lines(values.map((value) => value.trim()).join("\n")).join("\n");
    this.control.focus();
    this.control.dispatchEvent(new Event("input", { bubbles: true }));
  }
}

/** Text that was typed for another column is no choice here, so the control is then blank. */
function booleanChoice(text) {
  const choice = make("select", {}, ...options(BOOLEANS));
  choice.value = BOOLEANS.includes(text) ? text : "";
  return choice;
}

function textBox(type, value, many) {
  const properties = { spellcheck: false, autocapitalize: "off", value };
  if (!many && !value.includes("\n")) return make("input", { placeholder: placeholderFor(type) ?? "", ...properties });
  return make("textarea", { rows: 3, placeholder: "One value on each line", ...properties });
}

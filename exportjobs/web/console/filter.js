// One filter of the form: a column, a test and a value.

import { columnChoice } from "./columns.js";
import { isTimestamp } from "./dates.js";
import { make, say } from "./dom.js";
import { BlankField, FieldError } from "./field-errors.js";
import { ValueInput, isText } from "./inputs.js";
import { lines } from "./typed.js";

const SAME = { eq: "is", ne: "is not" };
const TEXTUAL = { contains: "contains", starts_with: "starts with" };
const LISTS = { in: "is one of", not_in: "is none of" };
const ORDERED = { gte: "is at least", lte: "is at most", gt: "is more than", lt: "is less than" };
const IN_TIME = { gte: "is from", lte: "is up to", gt: "is after", lt: "is before" };
const NULLS = { null: "has no value", notNull: "has a value" };
const NEGATIVE = ["ne", "not_in"]; // People expect these to keep the rows that have no value, which SQL does not.

/** The words for every test, as they read with a column of this type. */
export const testWords = (type) => ({
  ...SAME,
  ...TEXTUAL,
  ...LISTS,
  ...(/^(date|time)/.test(type) ? IN_TIME : ORDERED),
  ...NULLS,
});

function suits(test, type) {
  if (test in NULLS) return true;
  if (test in TEXTUAL) return isText(type);
  return type === "boolean" ? test in SAME || test in LISTS : type !== "json";
}

/** The tests in a request's `where`, in the form's terms. */
export function testsIn(where) {
  return Object.entries(where ?? {}).flatMap(([column, { or_null: orNull = false, ...tests }]) =>
    Object.entries(tests).flatMap(([test, value]) => {
      if (test !== "null") return { column, test, value, orNull };
      return value || !orNull ? { column, test: value ? "null" : "notNull" } : []; // Every row has a value or has none.
    }),
  );
}

export class Filter {
  #columns;
  #chosenTest; // A test that the person chose is never changed for them, whatever the column.
  #chosenOrNull;
  #typed; // It comes back after a boolean column, whose control cannot show it.
  #orNull = make("input", { type: "checkbox" });
  #orNullLabel = make("label", { className: "check" }, this.#orNull, "Include rows with no value");
  #hint = make("p", { className: "hint" });

  constructor(columns, draft, onRemove) {
    [this.column, this.#columns] = columnChoice(columns, draft.column, "Column");
    this.test = make("select", { ariaLabel: "Test" });
    const remove = make("button", { type: "button", className: "quiet", ariaLabel: "Remove filter" }, "×");
    const parts = [this.column, this.test, remove, this.#orNullLabel, this.#hint];
    this.element = make("div", { className: "filter" }, ...parts);
    [this.#chosenTest, this.#chosenOrNull, this.#typed] = [draft.test, draft.orNull, draft.text ?? ""];
    this.#rebuild();

    this.column.oninput = () => this.#rebuild();
    this.test.oninput = () => {
      this.#chosenTest = this.test.value;
      this.#rebuild();
    };
    this.#orNull.oninput = () => (this.#chosenOrNull = this.#orNull.checked);
    this.element.onpaste = (event) => this.#pasteLines(event);
    remove.onclick = onRemove;
  }

  get type() {
    return this.#columns[this.column.selectedIndex].type;
  }

  get label() {
    return this.column.selectedOptions[0].text;
  }

  get draft() {
    return { column: this.column.value, test: this.#chosenTest, orNull: this.#chosenOrNull, text: this.#typed };
  }

  get operator() {
    return this.takesValue ? this.test.value : "null";
  }

  get takesValue() {
    return !(this.test.value in NULLS);
  }

  /** Whether a row with no value passes this filter. */
  get keepsNulls() {
    return this.takesValue ? this.#orNull.checked : this.test.value === "null";
  }

  showHint(zone) {
    const days = "With no time, a date means the whole day.";
    const zoned = this.type === "timestamptz" ? ` The time zone is ${zone}; see More options.` : "";
    const forText = this.test.value in TEXTUAL && "Letter case is ignored.";
    say(this.#hint, this.takesValue && (isTimestamp(this.type) ? days + zoned : forText));
  }

  /** The API's operand. */
  read() {
    if (!suits(this.test.value, this.type)) {
      const words = this.test.selectedOptions[0].text;
      throw new FieldError(this.test, `“${words}” does not apply to ${this.label}. Choose another test or column.`);
    }
    const operand = this.takesValue ? this.value.read() : this.test.value === "null";
    if (operand === undefined) throw new BlankField(this.value.control, "Enter a value, or remove this filter.");
    return operand;
  }

  #rebuild() {
    const chosen = this.#chosenTest;
    const words = testWords(this.type);
    const tests = Object.keys(words).filter((test) => suits(test, this.type) || test === chosen);
    if (chosen && !tests.includes(chosen)) tests.push(chosen); // It is from a link, and the service will judge it.
    this.test.replaceChildren(...tests.map((test) => new Option(words[test] ?? test, test, false, test === chosen)));
    this.value?.element.remove();
    this.value = new ValueInput(this.type, this.test.value in LISTS, "Value", this.#typed);
    this.value.element.oninput = () => (this.#typed = this.value.text);
    this.value.element.hidden = this.#orNullLabel.hidden = !this.takesValue;
    this.#orNullLabel.before(this.value.element);
    this.#orNull.checked = this.#chosenOrNull ?? NEGATIVE.includes(this.test.value);
  }

  /** A box of one line would join pasted lines into one value, which no row has. */
  #pasteLines(event) {
    const text = event.clipboardData.getData("text");
    if (event.target.type !== "text" || lines(text).length < 2) return;
    event.preventDefault();
    this.#chosenTest = { eq: "in", ne: "not_in" }[this.test.value] ?? this.test.value;
    this.#typed = text;
    this.#rebuild();
    this.value.control.focus();
    this.value.element.dispatchEvent(new Event("input", { bubbles: true }));
  }
}

// One filter of the form: a column, a test and a value.

import { labelOf } from "./columns.js";
import { make, say } from "./dom.js";
import { ValueInput, isTimestamp } from "./inputs.js";
import { FieldError, lines } from "./typed.js";

const SAME = { eq: "is", ne: "is not" };
const LISTS = { in: "is one of", not_in: "is none of" };
const ORDERED = { gte: "is at least", lte: "is at most", gt: "is more than", lt: "is less than" };
const IN_TIME = { gte: "is from", lte: "is up to", gt: "is after", lt: "is before" };
const NULLS = { null: "has no value", notNull: "has a value" };

/** The words for every test of a type. */
export const testWords = (type) => ({
  ...SAME,
  ...LISTS,
  ...(/^(date|time)/.test(type) ? IN_TIME : ORDERED),
  ...NULLS,
});

/** The tests in a request's `where`, in the form's terms. */
export function testsIn(where) {
  return Object.entries(where ?? {}).flatMap(([column, tests]) =>
    Object.entries(tests).map(([test, value]) =>
      test === "null" ? { column, test: value ? "null" : "notNull" } : { column, test, value },
    ),
  );
}

export class Filter {
  #columns;
  #typed; // It comes back after a column whose picker could not show it.
  #hint = make("p", { className: "hint" });

  /** A draft's column is offered even if the dataset does not list it now, so that no filter is dropped unseen. */
  constructor(columns, draft, onRemove) {
    const { column = columns[0].name, test = "eq", text = "" } = draft;
    this.#columns = columns.some(({ name }) => name === column) ? columns : [...columns, { name: column }];
    const choices = this.#columns.map((each) => new Option(labelOf(each), each.name, false, each.name === column));
    this.column = make("select", { ariaLabel: "Column" }, ...choices);
    this.test = make("select", { ariaLabel: "Test" });
    const remove = make("button", { type: "button", className: "quiet", ariaLabel: "Remove filter" }, "×");
    this.element = make("div", { className: "filter" }, this.column, this.test, remove, this.#hint);
    this.#offerTests(test, true);
    this.#offerValue((this.#typed = text));

    this.column.oninput = () => {
      this.#offerTests(this.test.value);
      this.#offerValue(this.#typed);
      if (!this.value.fits && !(this.test.value in LISTS)) this.#offerValue("");
    };
    this.test.oninput = () => this.#offerValue(this.value.text);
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
    return { column: this.column.value, test: this.test.value, text: this.value.text };
  }

  get operator() {
    return this.takesValue ? this.test.value : "null";
  }

  get takesValue() {
    return !(this.test.value in NULLS);
  }

  showZone(zone) {
    const days = "With no time, a date means the whole day.";
    const hint = this.type === "timestamptz" ? `${days} The time zone is ${zone}; see More options.` : days;
    say(this.#hint, this.takesValue && isTimestamp(this.type) && hint);
  }

  /** The API's operand. */
  read() {
    const operand = this.takesValue ? this.value.read() : this.test.value === "null";
    if (operand === undefined) throw new FieldError(this.value.control, "Enter a value, or remove this filter.");
    return operand;
  }

  #offerTests(chosen, keep = false) {
    const only = { json: Object.keys(NULLS), boolean: ["eq", ...Object.keys(NULLS)] }[this.type];
    const isOffered = ([test]) => !only || only.includes(test) || (keep && test === chosen);
    const tests = Object.entries(testWords(this.type)).filter(isOffered);
    this.test.replaceChildren(...tests.map(([test, words]) => new Option(words, test, false, test === chosen)));
  }

  #offerValue(text) {
    this.value?.element.remove();
    this.value = new ValueInput(this.type, this.test.value in LISTS, "Value", text);
    this.value.element.hidden = !this.takesValue;
    this.value.element.oninput = () => (this.#typed = this.value.text);
    this.#hint.before(this.value.element);
  }

  /** A box of one line would join pasted lines into one value, which no row has. */
  #pasteLines(event) {
    const text = event.clipboardData.getData("text");
    if (event.target.type !== "text" || lines(text).length < 2) return;
    event.preventDefault();
    this.test.value = { eq: "in", ne: "not_in" }[this.test.value] ?? this.test.value;
    this.#offerValue(text);
    this.value.control.focus();
    this.value.element.dispatchEvent(new Event("input", { bubbles: true }));
  }
}

// The form's filters: each is a column, a test and a value.

import { $, make } from "./dom.js";
import { inputFor, options, valueOf } from "./inputs.js";

const SAME = { eq: "is", ne: "is not" };
const ORDERED = { gte: "is at least", lte: "is at most", gt: "is more than", lt: "is less than" };
const IN_TIME = { gte: "is from", lte: "is up to", gt: "is after", lt: "is before" };
const NULLS = { null: "has no value", notNull: "has a value" };

function testsFor(type) {
  if (type === "json") return NULLS;
  if (type === "boolean") return { eq: "is", ...NULLS };
  return { ...SAME, in: "is one of", ...(/^(date|time)/.test(type) ? IN_TIME : ORDERED), ...NULLS };
}

export class Filter {
  constructor(columns, onRemove) {
    this.columns = columns;
    this.column = make("select", { ariaLabel: "Column" }, ...options(columns.map(({ name }) => name)));
    this.test = make("select", { ariaLabel: "Test" });
    this.value = make("input");
    this.hint = make("p", { className: "hint" }, "In UTC, or the time zone under More options.");
    const remove = make("button", { type: "button", className: "quiet", ariaLabel: "Remove filter" }, "×");
    this.element = make("div", { className: "filter" }, this.column, this.test, remove, this.value, this.hint);
    this.column.onchange = () => this.offerTests();
    this.test.onchange = () => this.offerValue();
    remove.onclick = () => {
      this.element.remove();
      $("add-filter").focus();
      onRemove();
    };
    this.offerTests();
  }

  get type() {
    return this.columns[this.column.selectedIndex].type;
  }

  offerTests() {
    const tests = Object.entries(testsFor(this.type));
    this.test.replaceChildren(
      ...tests.map(([test, words]) => new Option(words, test, false, test === this.test.value)),
    );
    this.offerValue();
  }

  offerValue() {
    const unused = this.test.value in NULLS;
    const properties = { ariaLabel: "Value", className: "value", required: !unused, hidden: unused };
    const input = inputFor(this.test.value === "in" ? "list" : this.type, properties);
    if (!unused && input.type === this.value.type) input.value = this.value.value;
    this.value.replaceWith(input);
    this.value = input;
    this.hint.hidden = unused || this.type !== "timestamptz";
  }

  /** The API's operator and operand. */
  read() {
    const test = this.test.value;
    return test in NULLS ? ["null", test === "null"] : [test, valueOf(this.value)];
  }
}

/** The request's `where`. It has room for each test once a column, so a repeat is refused and not dropped. */
export function where(filters) {
  const columns = new Map();
  for (const filter of filters) {
    const name = filter.column.value;
    const tests = columns.get(name) ?? {};
    const [operator, operand] = filter.read();
    if (operator in tests) {
      const advice = operator === "eq" ? "To match several values, use “is one of”." : "Remove one of them.";
      throw new Error(`Two filters make the same test of ${name}. ${advice}`);
    }
    columns.set(name, { ...tests, [operator]: operand });
  }
  return Object.fromEntries(columns);
}

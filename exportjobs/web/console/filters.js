// The form's list of filters, which becomes the request's `where`.

import { $, settle } from "./dom.js";
import { FieldError, collect } from "./field-errors.js";
import { Filter, testsIn } from "./filter.js";
import { asTyped } from "./typed.js";

const ADVICE = {
  eq: "To match several values, use “is one of”.",
  ne: "To leave out several values, use “is none of”.",
};

/** The filters that show a request's `where`. */
export const filterDrafts = (where) =>
  testsIn(where).map(({ value = [], ...rest }) => ({ ...rest, text: asTyped(value) }));

export class Filters {
  #columns = [];
  #filters = [];

  constructor() {
    $("add-filter").onclick = () => {
      this.#add({}).column.focus();
      this.#changed();
    };
  }

  /** `draft` holds the filters that were there before. */
  show({ columns, defaults }, draft) {
    this.#columns = columns ?? [];
    this.#filters = [];
    $("filters").replaceChildren();
    for (const each of draft ?? filterDrafts(defaults?.where)) this.#add(each);
  }

  get draft() {
    return this.#filters.map((filter) => filter.draft);
  }

  get fields() {
    return this.#filters.flatMap(({ column, operator, takesValue, test, value }) => [
      [`where.${column.value}.${operator}`, takesValue ? value.control : test],
      [`where.${column.value}`, column],
    ]);
  }

  /** The types of the columns that are compared with a value. */
  get types() {
    return this.#filters.filter((filter) => filter.takesValue).map((filter) => filter.type);
  }

  update(zone) {
    $("add-filter").hidden = !this.#columns.length;
    $("filter-choice").hidden = !this.#columns.length && !this.#filters.length;
    $("no-filters").hidden = this.#filters.length > 0;
    for (const filter of this.#filters) filter.showHint(zone);
  }

  /** `where` has room for each test once in a column, so a repeat is refused and not dropped. */
  read(errors) {
    const columns = new Map();
    for (const filter of this.#filters) {
      const { column, operator, label, value, takesValue } = filter;
      const tests = columns.get(column.value) ?? {};
      if (operator in tests) {
        const advice = ADVICE[operator] ?? "Remove one of them.";
        errors.push(new FieldError(filter.test, `Two filters make the same test of ${label}. ${advice}`));
      }
      columns.set(column.value, { ...tests, [operator]: collect(errors, () => filter.read()) });
      if (takesValue && value.doubt) errors.push(value.doubt);
    }
    // A row must pass every filter, and `or_null` holds for all of a column's tests.
    for (const [name, tests] of columns) {
      const filters = this.#filters.filter(({ column }) => column.value === name);
      if (filters.every((each) => each.keepsNulls) && filters.some((each) => each.takesValue)) tests.or_null = true;
    }
    return Object.fromEntries(columns);
  }

  #add(draft) {
    const filter = new Filter(this.#columns, draft, () => {
      this.#filters = this.#filters.filter((other) => other !== filter);
      filter.element.remove();
      $("add-filter").focus({ preventScroll: true });
      settle($("export")); // The next filter's button, or Start, has moved under the pointer.
      this.#changed();
    });
    this.#filters.push(filter);
    $("filters").append(filter.element);
    return filter;
  }

  #changed() {
    $("filters").dispatchEvent(new Event("input", { bubbles: true }));
  }
}

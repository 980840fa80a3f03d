// The form's sort order, which becomes the request's `order_by`.

import { columnChoice } from "./columns.js";
import { $, make, settle } from "./dom.js";
import { FieldError } from "./field-errors.js";

export const DIRECTIONS = { asc: "ascending", desc: "descending" };

/** The keys in a request's `order_by`, in the form's terms. */
export function sortsIn(orderBy) {
  return [orderBy ?? []].flat().map((key) => {
    const [, column, direction = "asc"] = String(key).match(/^(.*?)(?: (asc|desc))?$/is);
    return { column, direction: direction.toLowerCase() };
  });
}

export class Sorts {
  #columns = [];
  #hasDefault = false;
  #rows = [];

  constructor() {
    $("add-sort").onclick = () => {
      const unused = this.#columns.find(({ name }) => !this.draft.some(({ column }) => column === name));
      this.#add({ column: unused?.name }).column.focus();
      this.#changed();
    };
  }

  /** `draft` holds the keys that were there before. */
  show({ columns, defaults, sortable = true }, draft = sortsIn(defaults?.order_by)) {
    this.#columns = (sortable && columns?.filter(({ type }) => type !== "json")) || [];
    this.#hasDefault = Boolean(defaults?.order_by);
    this.#rows = [];
    $("sorts").replaceChildren();
    for (const each of draft) this.#add(each);
  }

  get draft() {
    return this.#rows.map(({ column, direction }) => ({ column: column.value, direction: direction.value }));
  }

  get fields() {
    const byIndex = this.#rows.map(({ column }, index) => [`order_by[${index}]`, column]);
    return [...byIndex, ...this.#rows.slice(0, 1).map(({ column }) => ["order_by", column])];
  }

  update() {
    $("add-sort").hidden = !this.#columns.length;
    $("sort-choice").hidden = !this.#columns.length && !this.#rows.length;
    $("no-sorts").hidden = this.#rows.length > 0;
    $("nulls-last").hidden = !this.#rows.length;
  }

  /** A null turns the dataset's default off. */
  read(errors) {
    const keys = this.draft;
    keys.forEach(({ column }, index) => {
      const isRepeat = keys.findIndex((key) => key.column === column) < index;
      if (isRepeat)
        errors.push(new FieldError(this.#rows[index].column, "The rows are sorted by this column already."));
    });
    if (!keys.length) return this.#hasDefault ? null : undefined;
    return keys.map(({ column, direction }) => `${column} ${direction}`);
  }

  #add(draft) {
    const [column] = columnChoice(this.#columns, draft.column, "Sort by");
    const choices = Object.entries(DIRECTIONS).map(
      ([key, words]) => new Option(words, key, false, key === draft.direction),
    );
    const direction = make("select", { ariaLabel: "Direction" }, ...choices);
    const remove = make("button", { type: "button", className: "quiet", ariaLabel: "Remove sort column" }, "×");
    const row = { column, direction, element: make("div", { className: "sort" }, column, direction, remove) };
    remove.onclick = () => {
      this.#rows = this.#rows.filter((other) => other !== row);
      row.element.remove();
      $("add-sort").focus({ preventScroll: true });
      settle($("export")); // Another control has moved under the pointer.
      this.#changed();
    };
    this.#rows.push(row);
    $("sorts").append(row.element);
    return row;
  }

  #changed() {
    $("sorts").dispatchEvent(new Event("input", { bubbles: true }));
  }
}

// The form's choice of columns.

import { $, make, say } from "./dom.js";
import { FieldError } from "./typed.js";
import { number } from "./words.js";

const SEARCH_FROM = 13; // columns

export const labelOf = (column) => column.label ?? column.name;

export class Columns {
  #columns = [];
  #boxes = [];
  #defaults = null;
  #unlisted = null; // the choice, while the dataset's columns are not known

  constructor() {
    $("column-search").oninput = () => this.update();
    $("all-columns").onclick = () => {
      const checked = !this.#matches.every((box) => box.checked);
      for (const box of this.#matches) box.checked = checked;
      $("columns").dispatchEvent(new Event("input", { bubbles: true }));
    };
  }

  /** `draft` holds the names that were chosen before, or null for all. */
  show({ columns, defaults }, draft = defaults?.columns ?? null) {
    const chosen = draft && new Set(draft);
    this.#columns = columns ?? [];
    this.#defaults = defaults?.columns;
    this.#unlisted = columns ? null : draft;
    this.#boxes = this.#columns.map(({ name }) =>
      make("input", { type: "checkbox", checked: chosen?.has(name) ?? true }),
    );
    $("columns").replaceChildren(...this.#columns.map((column, index) => chip(column, this.#boxes[index])));
    $("column-choice").hidden = !columns;
    $("column-search").value = "";
    $("column-search").hidden = this.#columns.length < SEARCH_FROM;
  }

  get chosen() {
    return this.#columns.filter((_, index) => this.#boxes[index].checked);
  }

  get draft() {
    return this.chosen.length < this.#columns.length ? this.chosen.map(({ name }) => name) : this.#unlisted;
  }

  get fields() {
    return this.#boxes.length ? [["columns", this.#matches[0] ?? $("column-search")]] : [];
  }

  get #matches() {
    return this.#boxes.filter((box) => !box.parentElement.hidden);
  }

  update() {
    const wanted = $("column-search").value.trim().toLowerCase();
    this.#columns.forEach((column, index) => {
      this.#boxes[index].parentElement.hidden = !`${labelOf(column)} ${column.name}`.toLowerCase().includes(wanted);
    });
    const all = this.#matches.every((box) => box.checked);
    const words = wanted ? ["Select matches", "Clear matches"] : ["Select all", "Select none"];
    say($("all-columns"), this.#matches.length ? words[Number(all)] : "");
    say($("column-count"), `${number(this.chosen.length)} of ${number(this.#columns.length)}`);
    $("no-matches").hidden = this.#matches.length > 0;
  }

  read() {
    const names = this.#columns.length ? this.chosen.map(({ name }) => name) : this.#unlisted;
    if (this.#columns.length && !names.length) throw new FieldError(this.fields[0][1], "Choose at least one column.");
    // The dataset's default choice has an order of its own.
    const isDefault = this.#defaults?.length === names?.length && names?.every((name) => this.#defaults.includes(name));
    return isDefault ? this.#defaults : this.draft;
  }
}

function chip(column, box) {
  const title = [column.label && column.name, column.type].filter(Boolean).join(": ");
  return make("label", { title }, box, labelOf(column));
}

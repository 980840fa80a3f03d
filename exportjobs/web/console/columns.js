// The form's choice of columns.

import { $, make, say } from "./dom.js";
import { BlankField } from "./field-errors.js";
import { number } from "./words.js";

const SEARCH_FROM = 13; // columns

export const labelOf = (column) => column.label ?? column.name;

/**
 * A list to choose one column from, and the columns that are in it. The chosen one is there even if the dataset does not
 * list it now, so that no filter or sort is changed unseen.
 */
export function columnChoice(columns, chosen = columns[0].name, label = "") {
  const offered = columns.some(({ name }) => name === chosen) ? columns : [...columns, { name: chosen }];
  const choices = offered.map((column) => new Option(labelOf(column), column.name, false, column.name === chosen));
  return [make("select", { ariaLabel: label }, ...choices), offered];
}

export class Columns {
  #columns = [];
  #boxes = [];
  #order = []; // A default or a link may give the columns an order of their own.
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
    this.#order = draft ?? [];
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

  /** The chosen names, or null for all in the dataset's order. They keep their own order until another is added. */
  get draft() {
    if (!this.#columns.length) return this.#unlisted;
    const names = this.chosen.map(({ name }) => name);
    const isChosen = new Set(names);
    const ordered = this.#order.filter((name) => isChosen.has(name));
    if (ordered.length === names.length && ordered.some((name, index) => name !== names[index])) return ordered;
    return names.length < this.#columns.length ? names : null;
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
    const { chosen, draft } = this;
    const labels = new Map(chosen.map((column) => [column.name, labelOf(column)]));
    const hasOwnOrder = chosen.some(({ name }, index) => draft && draft[index] !== name);
    say($("column-order"), hasOwnOrder && `In this order: ${draft.map((name) => labels.get(name)).join(", ")}.`);
  }

  read(errors) {
    const isEmpty = this.#columns.length && !this.chosen.length;
    if (isEmpty) errors.push(new BlankField(this.fields[0][1], "Choose at least one column."));
    return this.draft;
  }
}

function chip(column, box) {
  const title = [column.label && column.name, column.type].filter(Boolean).join(": ");
  return make("label", { title }, box, labelOf(column));
}

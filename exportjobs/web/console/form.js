// The form for a new export, made from `GET /v1/datasets`.

import { $, act, announce, make, say } from "./dom.js";
import { Filter, where } from "./filters.js";
import { inputFor, options, valueOf } from "./inputs.js";
import { api, submit } from "./session.js";

export class Form {
  #loading = null;
  #datasets = [];
  #filters = new Set();

  constructor(onStart) {
    $("zones").append(...options(Intl.supportedValuesOf("timeZone")));
    $("dataset").onchange = () => this.#showDataset();
    $("export").onchange = () => this.#showChoices();
    $("add-filter").onclick = () => this.#addFilter();
    $("all-columns").onclick = () => {
      const checked = !this.#boxes.every((box) => box.checked);
      for (const box of this.#boxes) box.checked = checked;
      this.#showChoices();
    };
    $("export").onsubmit = (event) => {
      event.preventDefault();
      act($("start"), (error) => say($("export-error"), error?.message), async () => {
        const job = await submit("v1/exports", this.#read());
        announce(`The export of ${job.task} has started.`);
        await onStart();
        $("jobs").firstElementChild?.scrollIntoView({ block: "nearest" });
      });
    };
  }

  /** After a failure, the next call tries again. */
  loadOnce() {
    this.#loading ??= this.#load().catch((error) => {
      this.#loading = null;
      throw error;
    });
    return this.#loading;
  }

  async #load() {
    this.#datasets = (await api.request("GET", "v1/datasets")).datasets;
    $("dataset").replaceChildren(...options(this.#datasets.map(({ name }) => name)));
    $("export").hidden = !this.#dataset;
    $("no-datasets").hidden = !$("export").hidden;
    if (this.#dataset) this.#showDataset();
  }

  get #dataset() {
    return this.#datasets[$("dataset").selectedIndex];
  }

  get #boxes() {
    return [...$("columns").querySelectorAll("input")];
  }

  get #format() {
    return $("export").elements.format.value;
  }

  #showDataset() {
    const { params, columns, max_rows } = this.#dataset;
    $("params").replaceChildren(...params.map(paramField));
    $("columns").replaceChildren(...(columns ?? []).map(columnChip));
    $("filters").replaceChildren();
    this.#filters.clear();
    $("column-choice").hidden = $("filter-choice").hidden = !columns;
    $("no-columns").hidden = Boolean(columns);
    $("rows").max = Math.min(max_rows ?? Infinity, Number.MAX_SAFE_INTEGER);
    say($("export-error"), "");
    this.#showChoices();
  }

  #showChoices() {
    $("all-columns").textContent = this.#boxes.every((box) => box.checked) ? "Select none" : "Select all";
    $("no-filters").hidden = this.#filters.size > 0;
    for (const field of $("export").querySelectorAll("[data-for]")) {
      field.hidden = !field.dataset.for.split(" ").includes(this.#format);
    }
  }

  #addFilter() {
    const filter = new Filter(this.#dataset.columns, () => {
      this.#filters.delete(filter);
      this.#showChoices();
    });
    this.#filters.add(filter);
    $("filters").append(filter.element);
    filter.column.focus();
    this.#showChoices();
  }

  #read() {
    const given = (input) => input.value !== "" && !input.closest("[hidden]");
    const params = [...$("params").children].map((label) => label.control).filter(given);
    const columns = this.#boxes.filter((box) => box.checked).map((box) => box.value);
    const settings = [...$("export").querySelectorAll("[data-option]")].filter(given);
    if (this.#boxes.length && !columns.length) throw new Error("Choose at least one column.");
    return {
      dataset: this.#dataset.name,
      format: this.#format,
      compression: given($("compression")) ? $("compression").value : null,
      rows: given($("rows")) ? $("rows").valueAsNumber : null,
      params: Object.fromEntries(params.map((input) => [input.dataset.param, valueOf(input)])),
      columns: columns.length < this.#boxes.length ? columns : null,
      where: where(this.#filters),
      options: Object.fromEntries(
        settings.map((input) => [input.dataset.option, input.type === "checkbox" ? input.checked : input.value.trim()]),
      ),
    };
  }
}

/** A param that is left blank is not sent, so that its default is the server's own. */
function paramField({ name, type, required, default: fallback }) {
  const hint = [fallback ?? []].flat().join(", ");
  const note = required ? "" : make("small", {}, hint ? ` optional, default ${hint}` : " optional");
  const input = inputFor(type, { required });
  input.dataset.param = name;
  return make("label", { className: "field" }, make("span", {}, name, note), input);
}

function columnChip({ name, type }) {
  return make("label", { title: type ?? "" }, make("input", { type: "checkbox", value: name, checked: true }), name);
}

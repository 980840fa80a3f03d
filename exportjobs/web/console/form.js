// The form for a new export. What is typed is kept for each dataset, through reloads, until the tab is closed.

import { Columns } from "./columns.js";
import { allDatasets, findDataset, loadDatasets } from "./datasets.js";
import { $, act, announce, ignoreSecondClicks, say } from "./dom.js";
import { clearFieldError, inField, showFieldError } from "./field-errors.js";
import { Filters } from "./filters.js";
import { options } from "./inputs.js";
import { Notice } from "./notice.js";
import { Params } from "./params.js";
import { showPreview } from "./preview.js";
import { submit } from "./session.js";
import { Settings } from "./settings.js";
import { recall, remember } from "./storage.js";
import { FieldError } from "./typed.js";

const BUNDLES = "Each is a sheet in Excel, or else a file in a ZIP. A row limit applies to each.";

export class Form {
  #params = new Params();
  #columns = new Columns();
  #filters = new Filters();
  #settings = new Settings();
  #notice = new Notice($("export-error"));
  #drafts = new Map(); // by the dataset's name
  #dataset = null;

  constructor(onStart) {
    $("dataset").oninput = () => this.#show(findDataset($("dataset").value));
    $("export").oninput = () => this.#changed();
    $("export").onkeydown = keepEnterLocal;
    ignoreSecondClicks($("start"));
    $("show-preview").onclick = () => this.#send($("show-preview"), showPreview);
    $("export").onsubmit = (event) => {
      event.preventDefault();
      this.#send($("start"), async (request) => {
        const job = await submit("v1/exports", request);
        announce(`The export of ${job.task} has started.`);
        await onStart(job);
      });
    };
  }

  async load() {
    await loadDatasets(this.#dataset);
    this.#notice.serviceAnswered();
    if (!this.#dataset) return this.#restore();
    const latest = findDataset(this.#dataset.name);
    if (latest?.columns && !this.#dataset.columns) this.#show(latest);
  }

  #restore() {
    const saved = recall("form");
    const dataset = findDataset(saved?.dataset) ?? allDatasets()[0];
    $("export").hidden = !dataset;
    $("no-datasets").hidden = Boolean(dataset);
    if (!dataset) return;
    $("dataset").replaceChildren(...options(allDatasets().map(({ name }) => name)));
    $("dataset").value = dataset.name;
    this.#drafts = new Map(saved?.drafts);
    this.#settings.draft = saved?.settings ?? {};
    this.#show(dataset);
  }

  #show(dataset) {
    const draft = this.#drafts.get(dataset.name);
    if (dataset.name !== this.#dataset?.name) this.#params.show(dataset, draft?.params);
    this.#dataset = dataset;
    this.#columns.show(dataset, draft?.columns);
    this.#filters.show(dataset, draft?.filters);
    this.#settings.show(dataset);
    this.#update();
  }

  #changed() {
    const { name } = this.#dataset;
    this.#drafts.set(name, { params: this.#params.draft, columns: this.#columns.draft, filters: this.#filters.draft });
    remember("form", { dataset: name, drafts: [...this.#drafts], settings: this.#settings.draft });
    this.#showError();
    this.#update();
  }

  #update() {
    const { columns, members } = this.#dataset;
    const exported = columns ? this.#columns.chosen.map(({ type }) => type) : [undefined];
    this.#columns.update();
    this.#filters.update(this.#settings.zone);
    this.#settings.update(exported, this.#filters.types);
    say($("no-columns"), !columns && contents(members, this.#columns.draft));
  }

  #send(button, action) {
    const parts = [this.#params, this.#columns, this.#filters, this.#settings];
    const showError = (error) =>
      this.#showError(
        error &&
          inField(
            error,
            parts.flatMap((part) => part.fields),
          ),
      );
    act(button, showError, () =>
      action({
        dataset: this.#dataset.name,
        params: this.#params.read(),
        columns: this.#columns.read(),
        where: this.#filters.read(),
        ...this.#settings.read(),
      }),
    );
  }

  #showError(error) {
    clearFieldError();
    if (error instanceof FieldError) showFieldError(error);
    else this.#notice.show(error);
    if (error && !error.control) $("export-error").scrollIntoView({ block: "nearest" });
  }
}

/** What an export holds, where there are no columns to choose from. */
function contents(members, chosen) {
  if (members) return `This bundle holds ${members.join(", ")}. ${BUNDLES}`;
  const exported = chosen ? `these are exported: ${chosen.join(", ")}` : "all are exported";
  return `This dataset’s columns are not known, so ${exported}. If its database is away, they will appear when it is back.`;
}

/** A browser submits a form on Enter in almost any control. Here that is only for a box in which a value is typed. */
function keepEnterLocal(event) {
  const { key, target } = event;
  if (key !== "Enter" || !(target.matches("select, [type=checkbox], [type=radio], [type=search]") || target.list))
    return;
  event.preventDefault();
  if (target.type === "checkbox") target.click();
}

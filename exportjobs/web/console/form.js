// The form for a new export. What is typed is kept for each dataset, through reloads, until the tab is closed.

import { Columns } from "./columns.js";
import { allDatasets, findDataset, loadDatasets } from "./datasets.js";
import { $, act, announce, ignoreSecondClicks, say } from "./dom.js";
import { inField } from "./field-errors.js";
import { Filters } from "./filters.js";
import { options } from "./inputs.js";
import { Mistakes } from "./mistakes.js";
import { Params } from "./params.js";
import { showPreview } from "./preview.js";
import { draftOf, linkTo, parseRequest, partsLeftOut, takeLinkedRequest } from "./request-link.js";
import { submit } from "./session.js";
import { Settings } from "./settings.js";
import { Sorts } from "./sorts.js";
import { recall, remember } from "./storage.js";

const BUNDLES = "Each is a sheet in Excel, or else a file in a ZIP. A row limit applies to each.";

export class Form {
  #params = new Params();
  #columns = new Columns();
  #filters = new Filters();
  #sorts = new Sorts();
  #settings = new Settings();
  #mistakes = new Mistakes();
  #drafts = new Map(); // by the dataset's name
  #dataset = null;

  constructor(onStart) {
    $("dataset").oninput = () => this.#show(findDataset($("dataset").value));
    $("export").oninput = ({ target }) => this.#changed(target.matches("select"));
    $("export").onkeydown = keepEnterLocal;
    ignoreSecondClicks($("start"));
    $("show-preview").onclick = () => this.#send($("show-preview"), showPreview);
    $("copy-link").onclick = () => this.#send($("copy-link"), copyLink);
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
    const latest = findDataset(this.#dataset?.name);
    if (!this.#dataset) this.#restore();
    else if (latest?.columns && !this.#dataset.columns) this.#show(latest);
    const linked = takeLinkedRequest();
    if (linked !== null) this.#openLink(linked);
  }

  #restore() {
    const saved = recall("form");
    const dataset = findDataset(saved?.dataset) ?? allDatasets()[0];
    $("export").hidden = !dataset;
    $("no-datasets").hidden = Boolean(dataset);
    if (!dataset) return;
    $("dataset").replaceChildren(...options(allDatasets().map(({ name }) => name)));
    this.#drafts = new Map(saved?.drafts);
    this.#settings.draft = saved?.settings ?? {};
    this.#show(dataset);
  }

  #openLink(linked) {
    let warning;
    try {
      warning = this.#fill(parseRequest(linked));
    } catch {
      warning = "The link is damaged or cut short, so the form has not been filled in from it.";
    }
    say($("link-note"), warning);
    $("new-title").focus();
  }

  /** Put a request in place of what was typed. Returns a warning if the form does not now hold all of it. */
  #fill(request) {
    const isOnlyOne = request.dataset === undefined && allDatasets().length === 1;
    const dataset = isOnlyOne ? allDatasets()[0] : findDataset(request.dataset);
    if (!dataset) return "The link’s dataset is not open to you, so the form has not been filled in from it.";
    const [{ settings, ...draft }, leftOut] = [draftOf(request), partsLeftOut(request, dataset)];
    this.#drafts.set(dataset.name, { ...draft, leftOut });
    this.#settings.draft = settings;
    this.#dataset = null;
    this.#show(dataset);
    this.#save();
    return leftOutWarning(leftOut);
  }

  #show(dataset) {
    const draft = this.#drafts.get(dataset.name);
    if (dataset.name !== this.#dataset?.name) this.#params.show(dataset, draft?.params);
    this.#dataset = dataset;
    $("dataset").value = dataset.name;
    $("show-preview").hidden = dataset.preview === false;
    say($("link-note"), leftOutWarning(draft?.leftOut));
    say($("export-error"), "");
    this.#columns.show(dataset, draft?.columns);
    this.#filters.show(dataset, draft?.filters);
    this.#sorts.show(dataset, draft?.sorts);
    this.#settings.show(dataset);
    this.#update(true);
  }

  #changed(isChoice) {
    this.#save();
    this.#update(isChoice);
  }

  #save() {
    const { name } = this.#dataset;
    this.#drafts.set(name, {
      ...this.#drafts.get(name),
      params: this.#params.draft,
      columns: this.#columns.draft,
      filters: this.#filters.draft,
      sorts: this.#sorts.draft,
    });
    remember("form", { dataset: name, drafts: [...this.#drafts], settings: this.#settings.draft });
  }

  /** `hasStoppedTyping` is true after a load or a choice from a list, when a half-typed value is a mistake. */
  #update(hasStoppedTyping) {
    const { columns, members } = this.#dataset;
    const exported = columns ? this.#columns.chosen.map(({ type }) => type) : [undefined];
    this.#columns.update();
    this.#filters.update(this.#settings.zone);
    this.#sorts.update();
    this.#settings.update(exported, this.#filters.types);
    say($("no-columns"), !columns && contents(members, this.#columns.draft));
    $("link-field").hidden = true;
    this.#mistakes.update(this.#read().errors, hasStoppedTyping);
  }

  /** The request that the form shows, and every mistake in it. */
  #read() {
    const errors = [];
    const request = {
      dataset: this.#dataset.name,
      params: this.#params.read(errors),
      columns: this.#columns.read(errors),
      where: this.#filters.read(errors),
      order_by: this.#sorts.read(errors),
      ...this.#settings.read(errors),
    };
    return { request, errors };
  }

  #send(button, action) {
    const { request, errors } = this.#read();
    if (button.ariaDisabled || this.#mistakes.refuse(errors)) return;
    act(
      button,
      (error) => this.#showRefusal(error),
      () => action(request),
    );
  }

  /** An error that belongs to no field, such as a lost connection, stays until the next try. */
  #showRefusal(refusal) {
    const fields = [this.#params, this.#columns, this.#filters, this.#sorts, this.#settings].flatMap(
      (part) => part.fields,
    );
    const error = refusal && inField(refusal, fields);
    say($("export-error"), !error?.control && error?.message);
    if (error?.control) this.#mistakes.showRefusal(error);
    else if (error) $("export-error").scrollIntoView({ block: "nearest" });
  }
}

/** The link is shown too, since only a page on HTTPS or localhost may write to the clipboard. */
async function copyLink(request) {
  $("link").value = new URL(linkTo(request), location.href);
  $("link-field").hidden = false;
  $("link").select();
  const isCopied = await navigator.clipboard?.writeText($("link").value).then(
    () => true,
    () => false,
  );
  say(
    $("link-label"),
    isCopied ? "Copied. This link opens the form as it is now" : "This link opens the form as it is now",
  );
}

const leftOutWarning = (parts) =>
  parts?.length ? `This form cannot hold all of the original request. It leaves out: ${parts.join("; ")}.` : "";

/** What an export holds, where there are no columns to choose from. */
function contents(members, chosen) {
  if (members) return `This bundle holds ${members.join(", ")}. ${BUNDLES}`;
  const exported = chosen ? `these are exported: ${chosen.join(", ")}` : "all are exported";
  return `This dataset’s columns are not known, so ${exported}. If its database is away, they will appear when it is back.`;
}

/** A browser submits a form on Enter in almost any control. Here that is only for a box in which a value is typed. */
function keepEnterLocal(event) {
  const { key, target } = event;
  const isLocal = target.matches("select, [type=checkbox], [type=radio], [type=search], [readonly]") || target.list;
  if (key !== "Enter" || !isLocal) return;
  event.preventDefault();
  if (target.type === "checkbox" && !event.repeat) target.click();
}

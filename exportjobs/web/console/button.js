// <export-button>: starts an export from a host's own page, follows it, and downloads its file.

import { Api, jobPath, newIdempotencyKey } from "./api.js";
import { ButtonView } from "./button-view.js";
import { act, pause } from "./dom.js";
import { download, filesOf } from "./download.js";
import { forget, recall, remember } from "./storage.js";

const TEXT_FIELDS = ["dataset", "format", "compression"];
const JSON_FIELDS = ["params", "where", "columns", "options", "rows", "part-mb"];
const PROPERTIES = [...TEXT_FIELDS, ...JSON_FIELDS, "job"];
const FIRST_POLL = 200;
const SLOWEST_POLL = 2000;

const save = (pending) => pending.names.forEach((name) => remember(name, pending));

class ExportButton extends HTMLElement {
  static observedAttributes = ["job", "dataset"];

  #api = new Api(() => (typeof this.token === "function" ? this.token() : this.token));
  #view = null;
  #firstName = null;
  #following = null; // an object that stands for the present call of #follow; an earlier call stops when it sees this
  #job = null;
  #unanswered = null;

  connectedCallback() {
    if (!this.#view) this.#setUp();
    this.#resume();
  }

  disconnectedCallback() {
    this.#following = null;
  }

  attributeChangedCallback(name, before, after) {
    if (!this.#view || !this.isConnected || before === after) return;
    if (name === "job" || !this.#following) this.#resume();
  }

  #setUp() {
    // A property that was set before this script loaded hides the class's own.
    for (const name of PROPERTIES.filter((name) => Object.hasOwn(this, name))) {
      const value = this[name];
      delete this[name];
      this[name] = value;
    }
    this.#view = new ButtonView(this, (link, job, index) =>
      act(link, this.#view.notice.show, () => download(this.#api, job.id, index)),
    );
    this.#view.start.addEventListener("click", () => this.#start());
    const { cancel, notice } = this.#view;
    cancel.onclick = () => act(cancel, notice.show, () => this.#api.request("DELETE", jobPath(this.#job.id)));
    this.#firstName = this.#name;
  }

  /** What the unfinished export is remembered under. */
  get #name() {
    const attributes = [...TEXT_FIELDS, ...JSON_FIELDS].map((name) => this.getAttribute(name));
    return `button ${location.pathname} ${this.id || JSON.stringify(attributes)}`;
  }

  #resume() {
    const id = this.getAttribute("job");
    const pending = recall(this.#name) ?? (id && { id, names: [] });
    this.#following = null;
    this.#show(null);
    if (pending) this.#follow(pending);
  }

  #start() {
    if (this.#following) return;
    try {
      const body = this.#body();
      const key = this.#unanswered?.body === body ? this.#unanswered.key : newIdempotencyKey();
      this.#unanswered = null;
      // After a reload the attributes may be those of the page's HTML again, or those that a script has set since.
      this.#follow({ body, key, names: [this.#firstName, this.#name] });
    } catch (error) {
      this.#fail(error);
    }
  }

  /** The request. JSON attributes go in as they were written, so that a long number loses no digit. */
  #body() {
    const given = [...TEXT_FIELDS, ...JSON_FIELDS].filter((name) => this.getAttribute(name));
    const members = given.map((name) => {
      const text = this.getAttribute(name);
      const json = TEXT_FIELDS.includes(name) ? JSON.stringify(text) : text;
      try {
        JSON.parse(json);
      } catch {
        throw new Error(`This button’s ${name} attribute is not valid JSON.`);
      }
      return `"${name.replace("-", "_")}": ${json}`;
    });
    return `{${members.join(", ")}}`;
  }

  /**
   * Follow a job to its end. `pending` has the job's `id`, or the `body` and idempotency `key` that make it, and the
   * `names` to remember it under.
   */
  async #follow(pending) {
    const call = (this.#following = {});
    save(pending);
    this.#show(null);
    for (let delay = FIRST_POLL; call === this.#following; delay = Math.min(delay * 1.3, SLOWEST_POLL)) {
      try {
        const job = await this.#ask(pending);
        if (call !== this.#following) return;
        if (job.finished_at) return this.#finish(pending, job);
        save((pending = { id: job.id, names: pending.names }));
        this.#show(job);
      } catch (error) {
        if (call !== this.#following) return;
        if (!(pending.id && error.transient)) return this.#giveUp(pending, error);
        this.#view.showError(`${error.message} Still trying.`);
      }
      await pause(delay);
    }
  }

  #ask({ id, body, key }) {
    return id ? this.#api.request("GET", jobPath(id)) : this.#api.post("v1/exports", body, key);
  }

  #giveUp(pending, error) {
    const wasRemembered = pending.id && pending.names.length && !this.#job;
    this.#following = null;
    if (error.transient) this.#unanswered = pending;
    // A job is still there for its owner after they have signed in again.
    if (!(error.signedOut && pending.id)) pending.names.forEach(forget);
    // A remembered job may have expired, or be that of whoever used this tab before.
    if (wasRemembered && error.status === 404) this.#show(null);
    else this.#fail(error);
  }

  async #finish(pending, job) {
    const files = filesOf(job);
    this.#following = null;
    pending.names.forEach(forget);
    this.#show(job);
    // Browsers block a run of downloads that nobody clicked for, so several parts are left as links.
    if (files.length !== 1 || !files[0].result || recall(`downloaded ${job.id}`)) return;
    remember(`downloaded ${job.id}`, true);
    await download(this.#api, job.id, 0).catch(this.#view.notice.show);
  }

  #show(job) {
    this.#job = job;
    this.#view.show(job, Boolean(this.#following));
    if (job) this.dispatchEvent(new CustomEvent("export-update", { detail: job, bubbles: true }));
  }

  #fail(error) {
    this.#show(null);
    this.#view.showError(error.message);
    this.dispatchEvent(new CustomEvent("export-error", { detail: error, bubbles: true }));
  }
}

// Each attribute can be set as a property too, which is how React and Vue set them.
for (const name of PROPERTIES) {
  Object.defineProperty(ExportButton.prototype, name, {
    get() {
      // Every element has a `dataset` already, for its `data-` attributes.
      return name === "dataset" ? Reflect.get(HTMLElement.prototype, name, this) : this.getAttribute(name);
    },
    set(value) {
      if (value === null || value === undefined) this.removeAttribute(name);
      else this.setAttribute(name, typeof value === "string" ? value : JSON.stringify(value));
    },
  });
}

if (!customElements.get("export-button")) customElements.define("export-button", ExportButton);

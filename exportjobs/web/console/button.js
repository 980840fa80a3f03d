// <export-button>: starts an export from a host's own page, follows it, and downloads its file.

import { Api, jobPath, newIdempotencyKey } from "./api.js";
import { ButtonView } from "./button-view.js";
import { act, pause } from "./dom.js";
import { download, filesOf } from "./download.js";
import { configure, hasKeys, t } from "./host.js";
import { hasExpired } from "./status.js";
import { forget, recall, remember } from "./storage.js";

configure({}); // The service fills this in as it sends the script.

const TEXT_FIELDS = ["dataset", "format", "compression"];
const JSON_FIELDS = ["params", "where", "columns", "order-by", "options", "rows", "part-mb"];
const PROPERTIES = [...TEXT_FIELDS, ...JSON_FIELDS, "job"];
const FIRST_POLL = 200;
const SLOWEST_POLL = 2000;
const SIGNED_OUT_POLL = 3000;

const save = (pending) => pending.names.forEach((name) => remember(name, pending));

class ExportButton extends HTMLElement {
  static observedAttributes = ["job", "dataset"];

  #api = new Api(() => this.#token());
  #view = null;
  #firstName = null; // the value of #name before any script changed an attribute
  #following = null; // Each call of #follow puts a new object here, and stops once that has been replaced.
  #job = null;
  #unanswered = null; // a request whose reply was lost, and whose idempotency key the next click must use again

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
    this.#view = new ButtonView(this, (link, job, name) => this.#act(link, () => download(this.#api, job.id, name)));
    const { start, cancel, email, retry, erase } = this.#view;
    start.addEventListener("click", () => this.#start());
    cancel.onclick = () => this.#act(cancel, () => this.#api.request("DELETE", jobPath(this.#job.id)));
    email.onclick = () => this.#act(email, () => this.#api.request("POST", `${jobPath(this.#job.id)}/notify`));
    retry.onclick = () => this.#submit(`${jobPath(this.#job.id)}/retry`, "{}");
    erase.onclick = () => this.#act(erase, () => this.#erase());
    this.#firstName = this.#name;
  }

  /** Where the service has API keys and the page gives no token, this is the key that was typed into the console. */
  #token() {
    return typeof this.token === "function" ? this.token() : (this.token ?? (hasKeys() && recall("key")));
  }

  #act(button, action) {
    return act(button, (error) => this.#showNotice(error), action);
  }

  #showNotice(error) {
    this.#view.notice.show(error);
    this.#view.offerSignIn(error);
  }

  /** The name under which the tab remembers this button's job. */
  get #name() {
    const attributes = [...TEXT_FIELDS, ...JSON_FIELDS].map((name) => this.getAttribute(name));
    return `button ${location.pathname} ${this.id || JSON.stringify(attributes)} ${this.getAttribute("job")}`;
  }

  #resume() {
    const id = this.getAttribute("job");
    const remembered = recall(this.#name);
    // Under another query the page may show other rows, and a link to the old file would pass for theirs.
    const belongsHere = remembered && !(remembered.finished && remembered.query !== location.search);
    const pending = belongsHere ? remembered : id && { id, names: [] };
    this.#following = null;
    this.#show(null);
    if (pending) this.#follow(pending);
  }

  #start() {
    try {
      this.#submit("v1/exports", this.#body());
    } catch (error) {
      this.#fail(error);
    }
  }

  #submit(path, body) {
    if (this.#following) return;
    const key = this.#unanswered?.body === body ? this.#unanswered.key : newIdempotencyKey();
    this.#unanswered = null;
    // After a reload the attributes may be those of the page's HTML again, or those that a script has set since.
    this.#follow({ path, body, key, names: [this.#firstName, this.#name], query: location.search });
  }

  async #erase() {
    const path = jobPath(this.#job.id);
    if (!confirm(t("Erase this file? This cannot be undone."))) return;
    await this.#api.request("DELETE", `${path}/file`);
    this.#show(await this.#api.request("GET", path));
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
   * Follow a job to its end. `pending` has the job's `id`, or the `path`, `body` and idempotency `key` that make it.
   * It also has the `names` to remember it under, the `query` of the page that started it, and whether it has `finished`.
   */
  async #follow(pending) {
    const call = (this.#following = { isNew: !pending.id });
    save(pending);
    this.#show(null);
    for (let delay = FIRST_POLL; call === this.#following; delay = Math.min(delay * 1.3, SLOWEST_POLL)) {
      try {
        const job = await this.#ask(pending);
        if (call !== this.#following) return;
        const { names, query, finished } = pending;
        save((pending = { id: job.retried_as ?? job.id, names, query, finished }));
        if (job.retried_as) continue;
        if (job.finished_at) return this.#finish(pending, job);
        this.#show(job);
      } catch (error) {
        if (call !== this.#following) return;
        // The job outlasts an outage and a login, and its owner may sign in again in another tab.
        if (!(pending.id && (error.transient || error.signedOut))) return this.#giveUp(pending, error);
        this.#view.showError(error.signedOut ? error.message : `${error.message} ${t("Still trying.")}`, error);
        if (error.signedOut) delay = SIGNED_OUT_POLL;
      }
      await pause(delay);
    }
  }

  #ask({ id, path, body, key }) {
    return id ? this.#api.request("GET", jobPath(id)) : this.#api.post(path, body, key);
  }

  #giveUp(pending, error) {
    const isGone = pending.id && error.status === 404;
    this.#following = null;
    if (error.transient) this.#unanswered = pending;
    if (isGone || !pending.id) pending.names.forEach(forget);
    // A remembered job may have expired, or be that of whoever used this tab before.
    if (isGone && pending.names.length && !this.#job) return this.#resume();
    if (isGone) error.message = t("This export has expired, or it belongs to someone else.");
    this.#fail(error);
  }

  /** A job that has a file stays remembered, so that its link is still there after a reload. */
  async #finish(pending, job) {
    const files = hasExpired(job) ? [] : filesOf(job);
    this.#following = null;
    if (files.length) save({ ...pending, finished: true });
    else pending.names.forEach(forget);
    // A page hears of the end only once. Otherwise one that reloads itself at that event would never stop.
    this.#show(job, !pending.finished);
    this.#followDeliveries(job);
    const hasLink = files.length && (job.result ?? job.zip);
    if (!hasLink || this.hasAttribute("manual") || recall(`downloaded ${job.id}`)) return;
    try {
      await download(this.#api, job.id);
      remember(`downloaded ${job.id}`, true);
    } catch (error) {
      this.#showNotice(error);
    }
  }

  /** Deliveries go on after the job has ended. The button is free for another job meanwhile. */
  async #followDeliveries(job) {
    for (let delay = SLOWEST_POLL; job.deliveries?.some(({ status }) => status === "pending"); delay *= 1.3) {
      await pause(delay);
      if (this.#job !== job || !this.isConnected) return;
      const latest = await this.#api.request("GET", jobPath(job.id)).catch(() => job);
      if (this.#job === job) this.#show((job = latest), false);
    }
  }

  #show(job, isNews = true) {
    this.#job = job;
    this.#view.show(job, Boolean(this.#following), this.#following?.isNew);
    if (job && isNews) this.dispatchEvent(new CustomEvent("export-update", { detail: job, bubbles: true }));
  }

  #fail(error) {
    this.#show(null);
    this.#view.showError(error.message, error);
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
